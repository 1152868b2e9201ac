// Kernels whose blocks wait for each other. All blocks of each launch are resident at once.
#include <cooperative_groups.h>

#include "common.cuh"

// Each block sums a part of k, and the blocks of a tile then add to it in turn.
KERNEL serial_split_k(const float* a, const float* b, float* c, int* turns, int n, int k) {
  int column = blockIdx.x * 32 + threadIdx.x % 32, row = blockIdx.y * 8 + threadIdx.x / 32, part = k / gridDim.z;
  int* turn = &turns[blockIdx.y * gridDim.x + blockIdx.x];
  float sum = 0;
  for (int i = blockIdx.z * part; i < (blockIdx.z + 1) * part; i++) sum += a[row * k + i] * b[i * n + column];
  if (threadIdx.x == 0) wait_until(turn, blockIdx.z);
  __syncthreads();
  __stcg(&c[row * n + column], __ldcg(&c[row * n + column]) + sum);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(turn, blockIdx.z + 1);
}

KERNEL chained_sums(const float* in, volatile float* sums, int* ready) {
  float sum = block_sum(in[global_thread()]);
  if (threadIdx.x > 0) return;
  if (blockIdx.x > 0) {
    wait_until(&ready[blockIdx.x - 1], 1);
    sum += sums[blockIdx.x - 1];
  }
  sums[blockIdx.x] = sum;
  __threadfence();
  *(volatile int*)&ready[blockIdx.x] = 1;
}

KERNEL grid_barriers(float* values, int* arrivals, int steps) {
  int i = global_thread(), n = gridDim.x * blockDim.x;
  for (int step = 0; step < steps; step++) {
    const float* from = values + step % 2 * n;
    values[(step + 1) % 2 * n + i] = .5f * (__ldcg(&from[i]) + __ldcg(&from[(i + 300) % n]));
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(arrivals, 1);
      wait_until(arrivals, (step + 1) * gridDim.x);
    }
    __syncthreads();
  }
}

KERNEL last_block_sums(const float* in, volatile float* sums, int* tickets, int n) {
  __shared__ bool is_last;
  float sum = 0;
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) sum += in[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicAdd(tickets, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sum = block_sum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0.f);
  if (threadIdx.x == 0) sums[0] = sum;
}

// A block starts each stretch of its row when the block above has finished the same stretch.
KERNEL wavefront(float* grid, int* progress, int stretches) {
  float* row = grid + (blockIdx.x + 1) * stretches * blockDim.x;
  for (int stretch = 0; stretch < stretches; stretch++) {
    if (threadIdx.x == 0 && blockIdx.x > 0) wait_until(&progress[blockIdx.x - 1], stretch + 1);
    __syncthreads();
    int i = stretch * blockDim.x + threadIdx.x;
    row[i] += .5f * __ldcg(row - stretches * blockDim.x + i);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(&progress[blockIdx.x], 1);
  }
}

KERNEL __cluster_dims__(4) cluster_norm(const float4* in, float4* out) {
  __shared__ float own;
  auto cluster = cooperative_groups::this_cluster();
  float4 x = in[global_thread()];
  float squares = block_sum(x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w), total = 0;
  if (threadIdx.x == 0) own = squares;
  cluster.sync();
  for (int rank = 0; rank < 4; rank++) total += *cluster.map_shared_rank(&own, rank);
  float scale = rsqrtf(total);
  out[global_thread()] = {x.x * scale, x.y * scale, x.z * scale, x.w * scale};
  cluster.sync();
}

KERNEL __cluster_dims__(2) cluster_halos(const float* in, float* out, int steps) {
  __shared__ float cells[2][256];
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x;
  cells[0][t] = in[global_thread()];
  for (int step = 0; step < steps; step++) {
    cluster.sync();
    float* now = cells[step % 2];
    float right = t < 255 ? now[t + 1] : *cluster.map_shared_rank(now, cluster.block_rank() ^ 1);
    cells[step % 2 ^ 1][t] = .5f * (now[t] + right);
  }
  cluster.sync();
  out[global_thread()] = cells[steps % 2][t];
}
