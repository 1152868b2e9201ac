// What the kernels of this folder share.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

__device__ inline int global_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Irregular indices come from a hash, so that the card and the simulator need no common input file.
__device__ inline unsigned scramble(unsigned x) {
  x *= 0x9e3779b1u;
  return (x ^ x >> 15) * 0x85ebca6bu >> 7;
}

__device__ inline float warp_sum(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

__device__ inline float block_sum(float x) {
  __shared__ float sums[32];
  x = warp_sum(x);
  __syncthreads();
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0.f);
}

__device__ inline float warp_max(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, distance));
  return x;
}

__device__ inline float block_max(float x) {
  __shared__ float tops[32];
  x = warp_max(x);
  __syncthreads();
  if (threadIdx.x % 32 == 0) tops[threadIdx.x / 32] = x;
  __syncthreads();
  return warp_max(threadIdx.x % 32 < blockDim.x / 32 ? tops[threadIdx.x % 32] : -INFINITY);
}

// The wait gives up in the end, so that no kernel can hang a card.
__device__ inline void wait_until(const volatile int* flag, int least) {
  for (int tries = 0; tries < 20000 && *flag < least; tries++) {
  }
  __threadfence();
}
