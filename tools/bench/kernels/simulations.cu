// Steps of numerical methods.
#include "common.cuh"

KERNEL lattice(const float* __restrict__ in, float* __restrict__ out, int n) {
  int x = global_thread() % n, y = global_thread() / n;
  float flows[9], density = 0;
  for (int i = 0; i < 9; i++) density += flows[i] = in[(i * n + (y + i / 3 + n - 1) % n) * n + (x + i % 3 + n - 1) % n];
  for (int i = 0; i < 9; i++) out[(i * n + y) * n + x] = flows[i] + .6f * (density / 9 - flows[i]);
}

KERNEL shortest_paths(const float* in, float* out) {
  __shared__ float lengths[32][32];
  int x = threadIdx.x, y = threadIdx.y, i = blockIdx.x * 1024 + y * 32 + x;
  lengths[y][x] = fabsf(in[i]);
  for (int via = 0; via < 32; via++) {
    __syncthreads();
    float around = lengths[y][via] + lengths[via][x];
    if (around < lengths[y][x]) lengths[y][x] = around;
  }
  out[i] = lengths[y][x];
}

KERNEL tridiagonal(const float* diagonal, float* right, float* scratch, int n) {
  int stride = gridDim.x * blockDim.x, i = global_thread();
  float factor = 0, value = 0;
  for (int row = 0; row < n; row++, i += stride) {
    factor = 1 / (8 + diagonal[i] - factor);
    scratch[i] = factor;
    right[i] = value = (right[i] - value) * factor;
  }
  for (int row = 0; row < n; row++) i -= stride, right[i] = value = right[i] - scratch[i] * value;
}

KERNEL neighbour_forces(const float4* at, float4* forces, int n) {
  float4 me = at[global_thread()], force = {};
  for (int i = 0; i < 24; i++) {
    float4 other = at[(global_thread() + scramble(global_thread() * 24 + i) % 256) % n];
    float x = other.x - me.x, y = other.y - me.y, z = other.z - me.z, near = 1 / (x * x + y * y + z * z + 1), sixth = near * near * near;
    float pull = near * sixth * (2 * sixth - 1);
    force.x += x * pull, force.y += y * pull, force.z += z * pull;
  }
  forces[global_thread()] = force;
}

KERNEL double_polynomials(const float* in, double* out, int degree) {
  double x = .1 * in[global_thread()], sum = 0;
  for (int i = degree; i > 0; i--) sum = sum * x + i;
  out[global_thread()] = exp(x) * sum;
}

KERNEL digests(const unsigned* in, unsigned* out) {
  unsigned a = in[global_thread()], b = global_thread(), c = 0x6a09e667, d = 0xbb67ae85;
  for (int round = 0; round < 64; round++) {
    a += b, d = __funnelshift_l(d ^ a, d ^ a, 16), c += d, b = __funnelshift_l(b ^ c, b ^ c, 12);
  }
  out[global_thread()] = a ^ b ^ c ^ d;
}

KERNEL small_products(const float* a, const float* b, float* c) {
  __shared__ float left[16][17], right[16][16];
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  left[y][x] = a[global_thread()], right[y][x] = b[global_thread()];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 16; i++) sum += left[y][i] * right[i][x];
  c[global_thread()] = sum;
}

// Each block adds to one row under a lock. It gives up in the end, so that it cannot hang a card.
KERNEL locked_sums(const float* in, float* sums, int* lock) {
  float x = in[global_thread()];
  for (int tries = 0; threadIdx.x == 0 && tries < 20000 && atomicCAS(lock, 0, 1) != 0; tries++) {
  }
  __syncthreads();
  __stcg(&sums[threadIdx.x], __ldcg(&sums[threadIdx.x]) + x);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(lock, 0);
}
