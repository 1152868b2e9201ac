// Attention, and the caches of its keys and values. A table of pages holds random bits, which are taken modulo the pages.
#include <mma.h>

#include "fragments.cuh"

// A warp's sixteen queries with their online softmax. Rows in shared memory are padded by eight halves.
template <int D, int KEYS>
struct Queries {
  uint4 fragments[D / 16];
  float scores[KEYS / 8][4], sums[D / 8][4] = {}, tops[2] = {-1e30f, -1e30f}, totals[2] = {};
  int lane = threadIdx.x % 32;

  __device__ Queries(const half* q) {
    const unsigned* own = (const unsigned*)(q + lane / 4 * D) + lane % 4;
    for (int i = 0; i < D / 16; i++) fragments[i] = {own[8 * i], own[8 * i + 4 * D], own[8 * i + 4], own[8 * i + 4 * D + 4]};
  }

  __device__ void score(const half (*keys)[D + 8]) {
    for (int j = 0; j < KEYS / 2; j++) scores[j / 4][j % 4] = 0;
#pragma unroll
    for (int i = 0; i < D / 16; i++) {
#pragma unroll
      for (int j = 0; j < KEYS / 8; j += 2) {
        uint4 pair = load_matrices(&keys[8 * j + lane / 16 * 8 + lane % 8][16 * i + lane / 8 % 2 * 8]);
        mma<half>(scores[j], fragments[i], pair.x, pair.y), mma<half>(scores[j + 1], fragments[i], pair.z, pair.w);
      }
    }
  }

  __device__ void accumulate(const half (*values)[D + 8]) {
    float scale = 1.442695f * rsqrtf(D);
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float top = tops[row];
      for (auto& tile : scores) top = fmaxf(top, fmaxf(tile[2 * row], tile[2 * row + 1]));
      for (int distance : {1, 2}) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
      float shrink = exp2f((tops[row] - top) * scale);
      tops[row] = top;
      totals[row] *= shrink;
#pragma unroll
      for (int i = 2 * row; i < 2 * row + 2; i++) {
        for (auto& tile : scores) totals[row] += tile[i] = exp2f(tile[i] * scale - top * scale);
        for (auto& tile : sums) tile[i] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < KEYS / 16; i++) {
      float *low = scores[2 * i], *high = scores[2 * i + 1];
      uint4 weights = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]), pack_halves(high[0], high[1]), pack_halves(high[2], high[3])};
#pragma unroll
      for (int j = 0; j < D / 8; j += 2) {
        uint4 pair = load_transposed(&values[16 * i + lane % 16][8 * j + lane / 16 * 8]);
        mma<half>(sums[j], weights, pair.x, pair.y), mma<half>(sums[j + 1], weights, pair.z, pair.w);
      }
    }
  }

  __device__ void store(half* out, float* logs) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float total = group_sum<4>(totals[row]), inverse = 1 / total;
      unsigned* own = (unsigned*)(out + (8 * row + lane / 4) * D) + lane % 4;
      for (int j = 0; j < D / 8; j++) own[4 * j] = pack_halves(sums[j][2 * row] * inverse, sums[j][2 * row + 1] * inverse);
      if (lane % 4 == 0) logs[8 * row + lane / 4] = tops[row] * rsqrtf(D) + __logf(total);
    }
  }
};

// The values arrive during the first product, and the next keys during the second. The attention is causal.
KERNEL mma_attention(const half* q, const half* k, const half* v, half* out, float* logs, int length) {
  __shared__ __align__(16) half keys[64][72], values[64][72];
  int t = threadIdx.x, head = blockIdx.y * length, row = blockIdx.x * 64 + t / 32 * 16;
  auto fetch = [&](half(*to)[72], const half* from, int first) {
    for (int i = 0; i < 64; i += 16) copy_async(&to[i + t / 8][t % 8 * 8], from + (head + first + i + t / 8) * 64 + t % 8 * 8);
    commit_copies();
  };
  fetch(keys, k, 0);
  Queries<64, 64> queries(q + (head + row) * 64);
  for (int step = 0; step <= blockIdx.x; step++) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(values, v, 64 * step);
    queries.score(keys);
    wait_for_copies<0>();
    __syncthreads();
    if (step < blockIdx.x) {
      fetch(keys, k, 64 * step + 64);
    } else {
#pragma unroll
      for (int i = 0; i < 32; i++) {
        if (64 * step + i / 4 * 8 + t % 4 * 2 + i % 2 > row + t % 32 / 4 + i / 2 % 2 * 8) queries.scores[i / 4][i % 4] = -INFINITY;
      }
    }
    queries.accumulate(values);
  }
  queries.store(out + (head + row) * 64, logs + head + row);
}

// Sixteen heads share their keys. Each warp takes its own pages of sixteen tokens, and stores a partial result.
KERNEL grouped_decode(const half* q, const half* cache, const unsigned* table, half* out, float* logs, int steps, int pages) {
  __shared__ __align__(16) half tiles[4][32][136];
  int lane = threadIdx.x % 32, split = global_thread() / 32;
  auto* tile = tiles[threadIdx.x / 32];
  Queries<128, 16> queries(q + blockIdx.x * 16 * 128);
  for (int step = 0; step < steps; step++) {
    const half* page = cache + table[split * steps + step] % pages * 32 * 128;
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      copy_async(&tile[i + lane / 16][lane % 16 * 8], page + i * 128 + lane * 8);
      if (i % 16 == 14) commit_copies();
    }
    wait_for_copies<1>();
    __syncwarp();
    queries.score(tile);
    wait_for_copies<0>();
    __syncwarp();
    queries.accumulate(tile + 16);
    __syncwarp();
  }
  queries.store(out + split * 16 * 128, logs + split * 16);
}

// The first product of an attention that is not fused, for heads of size 64.
KERNEL batched_scores_wmma(const half* q, const half* k, float* scores, int length) {
  using namespace nvcuda::wmma;
  int row = blockIdx.y * length + blockIdx.x * 64 + threadIdx.x / 32 * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> queries[4];
  fragment<matrix_b, 16, 16, 16, half, col_major> keys;
  fragment<accumulator, 16, 16, 16, float> sums;
  for (int i = 0; i < 4; i++) load_matrix_sync(queries[i], q + row * 64 + 16 * i, 64);
  for (int first = 0; first < length; first += 16) {
    fill_fragment(sums, 0);
    for (int i = 0; i < 4; i++) {
      load_matrix_sync(keys, k + (blockIdx.y * length + first) * 64 + 16 * i, 64);
      mma_sync(sums, queries[i], keys, sums);
    }
    for (float& each : sums.x) each *= .125f;
    store_matrix_sync(scores + row * length + first, sums, length, mem_row_major);
  }
}

// A block has one query of size 64, and eight lanes share a token. A page has sixteen keys and then their values.
KERNEL paged_attention(const Halves* __restrict__ q, const Halves* __restrict__ cache, const unsigned* __restrict__ table, half* out, int pages) {
  __shared__ float scores[256], parts[4][64];
  int t = threadIdx.x, used = 6 + scramble(blockIdx.x / 8) % 11;
  Halves query = q[blockIdx.x * 8 + t % 8];
  float top = -INFINITY, total = 0, sums[8] = {};
  for (int page = 0; page < used; page++) {
    Halves key = cache[table[blockIdx.x * 16 + page] % pages * 256 + t];
    float score = 0;
    for (int i = 0; i < 8; i++) score += query[i] * key[i];
    score = .125f * group_sum<8>(score);
    top = fmaxf(top, score);
    if (t % 8 == 0) scores[16 * page + t / 8] = score;
  }
  top = block_max(top);
  for (int i = t; i < 16 * used; i += 128) total += scores[i] = __expf(scores[i] - top);
  total = block_sum(total);
  for (int page = 0; page < used; page++) {
    Halves value = cache[table[blockIdx.x * 16 + page] % pages * 256 + 128 + t];
    for (int i = 0; i < 8; i++) sums[i] += scores[16 * page + t / 8] * value[i];
  }
  for (int i = 0; i < 8; i++) {
    for (int distance : {8, 16}) sums[i] += __shfl_xor_sync(~0u, sums[i], distance);
    if (t % 32 < 8) parts[t / 32][t % 8 * 8 + i] = sums[i];
  }
  __syncthreads();
  if (t < 64) out[blockIdx.x * 64 + t] = (parts[0][t] + parts[1][t] + parts[2][t] + parts[3][t]) / total;
}

// A token has sixteen heads of queries, four of keys and four of values, each of size 128.
KERNEL rotate_and_cache(bf16* qkv, const float* __restrict__ angles, const unsigned* __restrict__ positions, bf16* cache, int slots) {
  bf16 *token = qkv + blockIdx.x * 24 * 128, *slot = cache + blockIdx.x * 37 % slots * 8 * 128;
  const float* cosines = angles + positions[blockIdx.x] % 1024 * 128;
  for (int i = threadIdx.x; i < 20 * 64; i += blockDim.x) {
    int head = i / 64, at = head * 128 + i % 64;
    float x = token[at], y = token[at + 64], cosine = cosines[i % 64], sine = cosines[64 + i % 64];
    bf16* to = head < 16 ? token + at : slot + at - 16 * 128;
    to[0] = x * cosine - y * sine;
    to[64] = y * cosine + x * sine;
  }
  for (int i = threadIdx.x; i < 4 * 128; i += blockDim.x) slot[4 * 128 + i] = token[20 * 128 + i];
}

KERNEL gather_pages(const Vector<e4m3, 8>* __restrict__ cache, const float* __restrict__ scales, const unsigned* __restrict__ table,
                    Halves* __restrict__ out, int vectors, int pages) {
  int page = table[blockIdx.x] % pages;
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    Vector<e4m3, 8> codes = cache[page * vectors + i];
    Halves values;
    for (int j = 0; j < 8; j++) values.set(j, codes[j] * scales[page]);
    out[blockIdx.x * vectors + i] = values;
  }
}
