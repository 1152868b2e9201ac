// The backward pass of a layer norm.
#include "vectors.cuh"

// The gradients of a layer norm's weights and bias, summed over a block's rows. A thread has two columns.
KERNEL norm_weight_gradient(const __nv_bfloat162* __restrict__ in, const __nv_bfloat162* __restrict__ slopes, const float* __restrict__ means,
                            const float* __restrict__ scales, float4* parts, int rows) {
  __shared__ float4 partial[8][32];
  int pairs = gridDim.x * 32, pair = blockIdx.x * 32 + threadIdx.x;
  float4 sums = {};
  for (int row = blockIdx.y * rows + threadIdx.y; row < (blockIdx.y + 1) * rows; row += 8) {
    float2 x = __bfloat1622float2(in[row * pairs + pair]), slope = __bfloat1622float2(slopes[row * pairs + pair]);
    sums.x += slope.x * (x.x - means[row]) * scales[row];
    sums.y += slope.y * (x.y - means[row]) * scales[row];
    sums.z += slope.x;
    sums.w += slope.y;
  }
  for (int distance = 4; distance > 0; distance /= 2) {
    if (threadIdx.y >= distance && threadIdx.y < 2 * distance) partial[threadIdx.y][threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.y < distance) {
      float4 other = partial[threadIdx.y + distance][threadIdx.x];
      sums = {sums.x + other.x, sums.y + other.y, sums.z + other.z, sums.w + other.w};
    }
  }
  if (threadIdx.y == 0) parts[blockIdx.y * pairs + pair] = sums;
}
