// Kernels whose clusters combine partial results through distributed shared memory.
#include <cooperative_groups.h>

#include "vectors.cuh"

// Eight blocks hold a row of logits in their registers.
KERNEL __cluster_dims__(8) cluster_softmax(const Halves* in, Halves* out) {
  __shared__ float2 own;
  auto cluster = cooperative_groups::this_cluster();
  Halves x[2] = {in[2 * global_thread() - threadIdx.x], in[2 * global_thread() - threadIdx.x + blockDim.x]};
  float weights[16], top = -INFINITY, total = 0;
  for (int i = 0; i < 16; i++) top = fmaxf(top, x[i / 8][i % 8]);
  top = block_max(top);
  for (int i = 0; i < 16; i++) total += weights[i] = __expf(x[i / 8][i % 8] - top);
  total = block_sum(total);
  if (threadIdx.x == 0) own = {top, total};
  cluster.sync();
  float2 part = threadIdx.x % 32 < 8 ? *cluster.map_shared_rank(&own, threadIdx.x % 8) : float2{-INFINITY, 0};
  float highest = warp_max(part.x), scale = __expf(top - highest) / warp_sum(part.y * __expf(part.x - highest));
  for (int i = 0; i < 16; i++) x[i / 8].set(i % 8, weights[i] * scale);
  for (int i = 0; i < 2; i++) out[2 * global_thread() - threadIdx.x + i * blockDim.x] = x[i];
  cluster.sync();
}

// Four blocks split the depth of 256 columns of weights [k,n], and send their sums to the first.
KERNEL __cluster_dims__(4) cluster_gemv(const Halves* __restrict__ weights, const half* __restrict__ token, half* out, int n, int k) {
  __shared__ float of_warps[8][256], of_blocks[4][256];
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, rank = cluster.block_rank(), first = blockIdx.x / 4 * 256;
  float sums[8] = {}, sum = 0;
#pragma unroll 4
  for (int i = 8 * rank + t / 32; i < k; i += 32) {
    Halves row = weights[(i * n + first) / 8 + t % 32];
    for (int j = 0; j < 8; j++) sums[j] += float(token[i]) * row[j];
  }
  for (int j = 0; j < 8; j++) of_warps[t / 32][t % 32 * 8 + j] = sums[j];
  // A block's memory may be written only once that block has started.
  cluster.sync();
  for (auto& part : of_warps) sum += part[t];
  *cluster.map_shared_rank(&of_blocks[rank][t], 0) = sum;
  cluster.sync();
  if (rank == 0) out[first + t] = of_blocks[0][t] + of_blocks[1][t] + of_blocks[2][t] + of_blocks[3][t];
}
