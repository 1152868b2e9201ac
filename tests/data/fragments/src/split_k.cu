// C = A B^T in 16 x 8 tiles, with K shared out in three ways.
#include "warp.cuh"

// Four warps take every fourth step of k, and add their tiles in shared memory.
KERNEL through_shared(const half* A, const half* B, float* C, int N, int K) {
  __shared__ float parts[4][128];
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8, i = threadIdx.x;
  float acc[4] = {};
  ROLLED for (int k = warp_id() * 16; k < K; k += 64) product(acc, A + m0 * K, B + n0 * K, K, k, k + 16);
  store_c(parts[warp_id()], 8, acc);
  __syncthreads();
  C[(m0 + i / 8) * N + n0 + i % 8] = (parts[0][i] + parts[1][i]) + (parts[2][i] + parts[3][i]);
}

// Each block along z adds its part to C with atomics.
KERNEL through_atomics(const half* A, const half* B, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8, part = K / gridDim.z;
  float acc[4] = {};
  product(acc, A + m0 * K, B + n0 * K, K, blockIdx.z * part, (blockIdx.z + 1) * part);
  UNROLLED for (int e = 0; e < 4; e++) atomicAdd(C + (m0 + c_row(e)) * N + n0 + c_col(e), acc[e]);
}

// Each block along z leaves its registers in `parts`, [tiles, splits, 32, 4], and the last to finish adds them.
KERNEL through_workspace(const half* A, const half* B, float* C, float4* parts, int* done, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8, part = K / gridDim.z, tile = blockIdx.y * gridDim.x + blockIdx.x;
  float acc[4] = {}, sum[4] = {};
  product(acc, A + m0 * K, B + n0 * K, K, blockIdx.z * part, (blockIdx.z + 1) * part);
  parts += tile * gridDim.z * 32 + lane_id();
  parts[blockIdx.z * 32] = {acc[0], acc[1], acc[2], acc[3]};
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(done + tile, 1) == gridDim.z - 1)) return;
  __threadfence();
  __syncthreads();
  ROLLED for (int z = 0; z < gridDim.z; z++) {
    float4 x = __ldcg(parts + z * 32);
    sum[0] += x.x, sum[1] += x.y, sum[2] += x.z, sum[3] += x.w;
  }
  store_c(C + m0 * N + n0, N, sum);
}
