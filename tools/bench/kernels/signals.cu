// Kernels on signals, images and graphs.
#include "common.cuh"

KERNEL long_filter(const float* __restrict__ in, const float* __restrict__ taps, float* __restrict__ out, int count) {
  float sum = 0;
  for (int tap = 0; tap < count; tap++) sum += taps[tap] * in[global_thread() + tap];
  out[global_thread()] = sum;
}

KERNEL edges(const unsigned char* in, unsigned char* out, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  auto at = [=](int down, int right) { return int(in[min(max(y + down, 0), n - 1) * n + min(max(x + right, 0), n - 1)]); };
  int across = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1);
  int down = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1);
  out[y * n + x] = min(abs(across) + abs(down), 255);
}

KERNEL complex_products(const float2* a, const float2* b, float2* out) {
  float2 x = a[global_thread()], y = b[global_thread()];
  out[global_thread()] = {x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x};
}

KERNEL hadamard(const float4* in, float4* out) {
  float4 x = in[global_thread()];
  float values[4] = {x.x + x.y + x.z + x.w, x.x - x.y + x.z - x.w, x.x + x.y - x.z - x.w, x.x - x.y - x.z + x.w};
  for (int distance = 1; distance < 32; distance *= 2) {
    for (float& value : values) value = __shfl_xor_sync(~0u, value, distance) + (threadIdx.x & distance ? -value : value);
  }
  out[global_thread()] = {values[0], values[1], values[2], values[3]};
}

KERNEL page_rank(const float* ranks, float* out, int nodes) {
  float sum = 0;
  for (int edge = 0; edge < 4 + scramble(global_thread()) % 8; edge++) sum += ranks[scramble(global_thread() * 16 + edge) % nodes];
  out[global_thread()] = .15f + .85f * sum;
}

KERNEL pair_distances(const float* points, float* out, int n, int depth) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int i = 0; i < depth; i++) sum += fabsf(points[i * n + x] - points[i * n + y]);
  out[y * n + x] = sum;
}

KERNEL newton_roots(const float* in, float* out) {
  float target = 4 + fabsf(in[global_thread()]), x = target;
  for (int step = 0; step < 24; step++) x -= (x * x * x - target) / (3 * x * x);
  out[global_thread()] = x;
}

KERNEL extremes(const float4* in, int* out, int n) {
  float top = 0;
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) {
    float4 x = in[i];
    top = fmaxf(fmaxf(top, fmaxf(x.x, x.y)), fmaxf(x.z, x.w));
  }
  int highest = __reduce_max_sync(~0u, __float_as_int(top));
  if (threadIdx.x % 32 == 0) atomicMax(out, highest);
}

KERNEL edit_distances(const float* texts, float* out, int length) {
  __shared__ float diagonals[3][129];
  int t = threadIdx.x;
  float own = texts[global_thread()];
  for (int i = 0; i < 3; i++) diagonals[i][t + 1] = diagonals[i][0] = 0;
  for (int step = 2; step < length; step++) {
    __syncthreads();
    float *last = diagonals[(step - 1) % 3], *before = diagonals[(step - 2) % 3];
    diagonals[step % 3][t + 1] = fminf(fminf(last[t], last[t + 1]) + 1, before[t] + fabsf(own - texts[step + t]));
  }
  out[global_thread()] = diagonals[(length - 1) % 3][t + 1];
}

KERNEL padded_transpose(const float* in, float* out, int n) {
  __shared__ float tile[32][33];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = in[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) out[(blockIdx.x * 32 + y) * n + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][y];
}
