// Kernels that choose experts for tokens, or move rows by index. Indices are random bits, taken modulo their range.
#include "vectors.cuh"

// A lane has eight of a token's 256 experts. The best eight are chosen from the best four of eight groups.
KERNEL choose_in_groups(const Bfloats* __restrict__ logits, const float* __restrict__ bias, int* experts, float* gates) {
  int lane = threadIdx.x % 32, token = global_thread() / 32;
  Bfloats own = logits[global_thread()];
  float scores[8], best = -INFINITY;
  for (int i = 0; i < 8; i++) best = fmaxf(best, scores[i] = 1 / (1 + __expf(-own[i])) + .01f * bias[8 * lane + i]);
  for (int distance : {1, 2}) best = fmaxf(best, __shfl_xor_sync(~0u, best, distance));
  int rank = 0, chosen = 0;
  for (int group = 0; group < 8; group++) rank += __shfl_sync(~0u, best, 4 * group) > best;
  for (float& each : scores) each = rank < 4 ? each : -INFINITY;
  float gate = 0;
  for (int choice = 0; choice < 8; choice++) {
    float top = -INFINITY;
    int expert = 0;
    for (int i = 0; i < 8; i++) {
      if (scores[i] > top) top = scores[i], expert = 8 * lane + i;
    }
    for (int distance = 16; distance > 0; distance /= 2) {
      float other = __shfl_xor_sync(~0u, top, distance);
      int its = __shfl_xor_sync(~0u, expert, distance);
      if (other > top || other == top && its < expert) top = other, expert = its;
    }
    for (int i = 0; i < 8; i++) scores[i] = expert == 8 * lane + i ? -INFINITY : scores[i];
    if (lane == choice) gate = top, chosen = expert;
  }
  float total = warp_sum(gate);
  if (lane < 8) experts[8 * token + lane] = chosen, gates[8 * token + lane] = gate / total;
}

// A block sorts its choices by their 64 experts, and pads each expert's list to whole tiles of sixteen.
KERNEL sort_by_expert(const unsigned* __restrict__ choices, int* sorted, int* tile_experts, int count) {
  __shared__ int counts[64], starts[65];
  int t = threadIdx.x, room = count + 64 * 16;
  choices += blockIdx.x * count;
  if (t < 64) counts[t] = 0;
  __syncthreads();
  for (int i = t; i < count; i += blockDim.x) atomicAdd(&counts[choices[i] % 64], 1);
  __syncthreads();
  if (t == 0) {
    starts[0] = 0;
    for (int i = 0; i < 64; i++) starts[i + 1] = starts[i] + (counts[i] + 15) / 16 * 16;
  }
  __syncthreads();
  if (t < 64) {
    for (int i = starts[t]; i < starts[t + 1]; i += 16) tile_experts[(blockIdx.x * room + i) / 16] = t;
    counts[t] = starts[t];
  }
  __syncthreads();
  for (int i = t; i < count; i += blockDim.x) sorted[blockIdx.x * room + atomicAdd(&counts[choices[i] % 64], 1)] = i;
}

KERNEL embedding_gradient(const half2* __restrict__ slopes, const unsigned* __restrict__ words, half2* table, int pairs, int rows) {
  int token = blockIdx.x * blockDim.y + threadIdx.y, row = words[token] % rows;
  for (int i = threadIdx.x; i < pairs; i += blockDim.x) atomicAdd(&table[row * pairs + i], slopes[token * pairs + i]);
}
