// Stencils, convolutions and gathers, whose loads hit in the caches.
#include "common.cuh"

KERNEL jacobi(const float* in, float* out, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * n + x;
  if (x > 0 && y > 0 && x < n - 1 && y < n - 1) out[i] = .25f * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

KERNEL heat_3d(const float* __restrict__ in, float* __restrict__ out, int n, int depth) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x == 0 || y == 0 || x == n - 1 || y == n - 1) return;
  for (int z = 1; z < depth - 1; z++) {
    int i = (z * n + y) * n + x;
    out[i] = .4f * in[i] + .1f * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n]);
  }
}

KERNEL blur(const float* in, const float* weights, float* out, int n) {
  __shared__ float tile[20][20], taps[25];
  int t = threadIdx.y * 16 + threadIdx.x;
  if (t < 25) taps[t] = weights[t];
  for (int i = t; i < 400; i += 256) {
    int y = blockIdx.y * 16 + i / 20 - 2, x = blockIdx.x * 16 + i % 20 - 2;
    tile[i / 20][i % 20] = x >= 0 && y >= 0 && x < n && y < n ? in[y * n + x] : 0;
  }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 25; i++) sum += taps[i] * tile[threadIdx.y + i / 5][threadIdx.x + i % 5];
  out[(blockIdx.y * 16 + threadIdx.y) * n + blockIdx.x * 16 + threadIdx.x] = sum;
}

KERNEL direct_convolution(const float* in, const float* weights, float* out, int channels) {
  int x = threadIdx.x, y = blockIdx.x * blockDim.y + threadIdx.y, filter = blockIdx.y;
  float sum = 0;
  for (int channel = 0; channel < channels; channel++) {
    for (int i = 0; i < 9; i++) sum += weights[(filter * channels + channel) * 9 + i] * in[(channel * 34 + y + i / 3) * 34 + x + i % 3];
  }
  out[(filter * 32 + y) * 32 + x] = sum;
}

KERNEL max_pool(const float* in, float* out, int width) {
  int i = global_thread(), at = i / (width / 2) * 2 * width + i % (width / 2) * 2;
  out[i] = fmaxf(fmaxf(in[at], in[at + 1]), fmaxf(in[at + width], in[at + width + 1]));
}

KERNEL embedding(const float4* table, float4* out, int rows) {
  out[global_thread()] = table[scramble(blockIdx.x) % rows * blockDim.x + threadIdx.x];
}

KERNEL sparse_rows(const float* values, const float* x, float* y, int columns) {
  int row = global_thread() / 32, length = 16 + scramble(row) % 112;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < length; i += 32) sum += values[row * 128 + i] * x[scramble(row * 128 + i) % columns];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) y[row] = sum;
}

KERNEL scatter_add(const float* in, float* out, int rows) {
  atomicAdd(&out[scramble(blockIdx.x) % rows * blockDim.x + threadIdx.x], in[global_thread()]);
}

KERNEL search(const float* zeros, int* out, int n) {
  int key = scramble(global_thread()) % n, low = 0, high = n;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    (middle + int(zeros[middle]) <= key ? low : high) = middle;
  }
  out[global_thread()] = low;
}
