// Kernels that are bound by the arithmetic pipes, by divergence or by local memory.
#include "common.cuh"

KERNEL bodies(const float4* at, float4* forces, int n) {
  __shared__ float4 others[128];
  float4 me = at[global_thread()], force = {};
  for (int first = 0; first < n; first += 128) {
    __syncthreads();
    others[threadIdx.x] = at[first + threadIdx.x];
    __syncthreads();
    for (float4 other : others) {
      float x = other.x - me.x, y = other.y - me.y, z = other.z - me.z, near = rsqrtf(x * x + y * y + z * z + .01f);
      float pull = other.w * near * near * near;
      force.x += x * pull, force.y += y * pull, force.z += z * pull;
    }
  }
  forces[global_thread()] = force;
}

KERNEL mandelbrot(int* out, int n) {
  int i = global_thread(), steps = 0;
  float a = 3.f * (i % n) / n - 2, b = 3.f * (i / n) / n - 1.5f;
  for (float x = 0, y = 0; steps < 64 && x * x + y * y < 4; steps++) {
    float next = x * x - y * y + a;
    y = 2 * x * y + b, x = next;
  }
  out[i] = steps;
}

KERNEL random_points(int* out, int rounds) {
  unsigned long long state = global_thread() * 0x9e3779b97f4a7c15ull + 1;
  int inside = 0;
  for (int round = 0; round < rounds; round++) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    float x = unsigned(state >> 40) * 0x1p-24f, y = (unsigned(state >> 16) & 0xffffff) * 0x1p-24f;
    inside += x * x + y * y < 1;
  }
  out[global_thread()] = inside;
}

KERNEL pendulums(const float* start, double* out, int steps) {
  double angle = start[global_thread()], speed = 0;
  for (int step = 0; step < steps; step++) {
    speed -= .01 * angle * (1 - angle * angle / 6) / (1 + .1 * speed * speed);
    angle += .01 * speed;
  }
  out[global_thread()] = angle;
}

KERNEL smallest_eight(const float* in, float* out, int n) {
  float best[8];
  for (float& each : best) each = INFINITY;
  for (int i = 0; i < n; i++) {
    float x = in[i * gridDim.x * blockDim.x + global_thread()];
    int place = 7;
    if (x >= best[7]) continue;
#pragma unroll 1
    for (; place > 0 && best[place - 1] > x; place--) best[place] = best[place - 1];
    best[place] = x;
  }
  for (int i = 0; i < 8; i++) out[global_thread() * 8 + i] = best[i];
}

KERNEL fourier(const float2* in, float2* out) {
  __shared__ float2 points[512];
  int t = threadIdx.x;
  for (int i = t; i < 512; i += 256) points[__brev(i) >> 23] = in[blockIdx.x * 512 + i];
  for (int half = 1; half < 512; half *= 2) {
    __syncthreads();
    int k = t & half - 1, i = 2 * t - k;
    float sine, cosine;
    __sincosf(-3.14159265f * k / half, &sine, &cosine);
    float2 a = points[i], b = points[i + half], turned = {b.x * cosine - b.y * sine, b.x * sine + b.y * cosine};
    points[i] = {a.x + turned.x, a.y + turned.y};
    points[i + half] = {a.x - turned.x, a.y - turned.y};
  }
  __syncthreads();
  for (int i = t; i < 512; i += 256) out[blockIdx.x * 512 + i] = points[i];
}

KERNEL nearest_centre(const float* points, const float* centres, int* out, int count) {
  float own[16], least = INFINITY;
  for (int i = 0; i < 16; i++) own[i] = points[i * gridDim.x * blockDim.x + global_thread()];
  for (int centre = 0; centre < count; centre++) {
    float distance = 0;
    for (int i = 0; i < 16; i++) distance += (own[i] - centres[centre * 16 + i]) * (own[i] - centres[centre * 16 + i]);
    if (distance < least) least = distance, out[global_thread()] = centre;
  }
}
