// Sums, scans and sorts.
#include "common.cuh"

KERNEL tree_sum(const float* in, float* out) {
  __shared__ float sums[256];
  sums[threadIdx.x] = in[global_thread()];
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL dot(const float* a, const float* b, float* out, int n) {
  float sum = 0;
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) sum += a[i] * b[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) atomicAdd(out, sum);
}

KERNEL column_sums(const float* in, float* out, int rows, int columns) {
  float sum = 0;
  for (int row = 0; row < rows; row++) sum += in[row * columns + global_thread()];
  out[global_thread()] = sum;
}

KERNEL rms_norm(const half* in, const half* weights, half* out, int width) {
  in += blockIdx.x * width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += float(in[i]) * float(in[i]);
  float scale = rsqrtf(block_sum(squares) / width + 1e-6f);
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[blockIdx.x * width + i] = float(in[i]) * scale * float(weights[i]);
}

KERNEL warp_softmax(const float* in, float* out, int width) {
  int start = global_thread() / 32 * width, lane = threadIdx.x % 32;
  float top = -INFINITY, sum = 0;
  for (int i = lane; i < width; i += 32) top = fmaxf(top, in[start + i]);
  for (int distance = 16; distance > 0; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
  for (int i = lane; i < width; i += 32) sum += expf(in[start + i] - top);
  sum = warp_sum(sum);
  for (int i = lane; i < width; i += 32) out[start + i] = expf(in[start + i] - top) / sum;
}

KERNEL block_scan(const float* in, float* out) {
  __shared__ float sums[2][512];
  int t = threadIdx.x, side = 0;
  sums[0][t] = in[global_thread()];
  for (int distance = 1; distance < 512; distance *= 2, side ^= 1) {
    __syncthreads();
    sums[side ^ 1][t] = sums[side][t] + (t >= distance ? sums[side][t - distance] : 0);
  }
  out[global_thread()] = sums[side][t];
}

KERNEL bitonic_sort(const float* in, float* out) {
  __shared__ float keys[1024];
  int t = threadIdx.x;
  for (int i = t; i < 1024; i += 512) keys[i] = in[blockIdx.x * 1024 + i];
  for (int size = 2; size <= 1024; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      int i = 2 * t - (t & distance - 1);
      float a = keys[i], b = keys[i + distance];
      if ((a > b) == !(i & size)) keys[i] = b, keys[i + distance] = a;
    }
  }
  __syncthreads();
  for (int i = t; i < 1024; i += 512) out[blockIdx.x * 1024 + i] = keys[i];
}

KERNEL histogram(const float* in, int* bins, int n) {
  __shared__ int counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) atomicAdd(&counts[int(in[i] * 30 + 128) & 255], 1);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
}

KERNEL recurrence(const float* gates, const float* in, float* out, int steps) {
  float state = 0;
  for (int step = 0, i = global_thread(); step < steps; step++, i += gridDim.x * blockDim.x) {
    out[i] = state = state * __expf(-fabsf(gates[i])) + in[i];
  }
}
