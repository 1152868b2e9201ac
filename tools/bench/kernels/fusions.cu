// Products on tensor cores, each fused with the step that follows it.
#include <mma.h>

#include "fragments.cuh"

// A block projects 128 tokens to one head of size 64 by weights [n,k], and rotates it unless it holds values.
KERNEL rotary_projection_mma(const bf16* __restrict__ tokens, const bf16* __restrict__ weights, const float2* __restrict__ rotations,
                             __nv_bfloat162* out, int k, int rotated_heads) {
  __shared__ uint4 stages[3][192 * 4];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, top = warp / 2 * 64, left = warp % 2 * 32, steps = k / 32;
  auto place = [&](int step, int row, int chunk) { return &stages[step % 3][4 * row + (chunk ^ row / 2 % 4)]; };
  auto fetch = [&](int step) {
    if (step < steps) {
      int row = threadIdx.x / 4, chunk = threadIdx.x % 4, depth = 32 * step + 8 * chunk;
      for (int i = 0; i < 128; i += 32) copy_async(place(step, row + i, chunk), &tokens[(blockIdx.y * 128 + row + i) * k + depth]);
      for (int i = 0; i < 64; i += 32) copy_async(place(step, 128 + row + i, chunk), &weights[(blockIdx.x * 64 + row + i) * k + depth]);
    }
    commit_copies();
  };
  float sums[4][4][4] = {};
  fetch(0);
  fetch(1);
  for (int step = 0; step < steps; step++) {
    wait_for_copies<1>();
    __syncthreads();
    fetch(step + 2);
    uint4 b[4];
#pragma unroll
    for (int j = 0; j < 4; j++) b[j] = load_matrices(place(step, 128 + left + 8 * j + lane % 8, lane / 8));
#pragma unroll
    for (int part = 0; part < 2; part++) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        uint4 a = load_matrices(place(step, top + 16 * i + lane % 16, 2 * part + lane / 16));
#pragma unroll
        for (int j = 0; j < 4; j++) mma<bf16>(sums[i][j], a, part ? b[j].z : b[j].x, part ? b[j].w : b[j].y);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 8; i++) {
#pragma unroll
    for (int j = 0; j < 4; j++) {
      int token = blockIdx.y * 128 + top + 8 * i + lane / 4, pair = left / 2 + 4 * j + lane % 4;
      float x = sums[i / 2][j][i % 2 * 2], y = sums[i / 2][j][i % 2 * 2 + 1];
      float2 turn = blockIdx.x < rotated_heads ? rotations[token * 32 + pair] : float2{1, 0};
      out[(blockIdx.x * gridDim.y * 128 + token) * 32 + pair] = __floats2bfloat162_rn(x * turn.x - y * turn.y, y * turn.x + x * turn.y);
    }
  }
}

// 64 pixels attend to a prompt of at most 80 tokens in one head of size 64, so that the softmax needs only one pass.
KERNEL cross_attention_mma(const half* __restrict__ q, const half* __restrict__ k, const half* __restrict__ v, unsigned* out, int length) {
  __shared__ __align__(16) half queries[64][72], keys[80][72], values[80][72];
  int lane = threadIdx.x % 32, top = threadIdx.x / 32 * 16, width = 64 * gridDim.y, chunk = threadIdx.x % 8 * 8, column = 64 * blockIdx.y + chunk;
  for (int row = threadIdx.x / 8; row < 64; row += 16) copy_async(&queries[row][chunk], &q[(blockIdx.x * 64 + row) * width + column]);
  for (int row = threadIdx.x / 8; row < 80; row += 16) {
    int at = min(row, length - 1) * width + column;
    copy_or_clear(&keys[row][chunk], &k[at], row < length);
    copy_or_clear(&values[row][chunk], &v[at], row < length);
  }
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
  float scores[10][4] = {}, sums[8][4] = {}, inverses[2];
#pragma unroll
  for (int depth = 0; depth < 64; depth += 16) {
    uint4 a = load_matrices(&queries[top + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
    for (int j = 0; j < 10; j += 2) {
      uint4 b = load_matrices(&keys[8 * j + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2 * 8]);
      mma<half>(scores[j], a, b.x, b.y);
      mma<half>(scores[j + 1], a, b.z, b.w);
    }
  }
#pragma unroll
  for (int row = 0; row < 2; row++) {
    float highest = -INFINITY, total = 0;
#pragma unroll
    for (int i = 0; i < 20; i++) {
      float& score = scores[i / 2][2 * row + i % 2];
      if (i / 2 * 8 + lane % 4 * 2 + i % 2 >= length) score = -INFINITY;
      highest = fmaxf(highest, score);
    }
    for (int distance : {1, 2}) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, distance));
#pragma unroll
    for (int i = 0; i < 20; i++) {
      float& score = scores[i / 2][2 * row + i % 2];
      total += score = __expf((score - highest) * .125f);
    }
    inverses[row] = 1 / group_sum<4>(total);
  }
#pragma unroll
  for (int i = 0; i < 10; i += 2) {
    uint4 a = {pack_halves(scores[i][0], scores[i][1]), pack_halves(scores[i][2], scores[i][3]),
               pack_halves(scores[i + 1][0], scores[i + 1][1]), pack_halves(scores[i + 1][2], scores[i + 1][3])};
#pragma unroll
    for (int j = 0; j < 8; j += 2) {
      uint4 b = load_transposed(&values[8 * i + lane % 16][8 * j + lane / 16 * 8]);
      mma<half>(sums[j], a, b.x, b.y);
      mma<half>(sums[j + 1], a, b.z, b.w);
    }
  }
#pragma unroll
  for (int row = 0; row < 2; row++) {
    unsigned* own = &out[(blockIdx.x * 64 + top + 8 * row + lane / 4) * (width / 2) + 32 * blockIdx.y + lane % 4];
#pragma unroll
    for (int j = 0; j < 8; j++) own[4 * j] = pack_halves(sums[j][2 * row] * inverses[row], sums[j][2 * row + 1] * inverses[row]);
  }
}

// A block keeps the log-sum-exp of 64 tokens' logits over its 128 words, and never stores the logits.
KERNEL partial_loss_mma(const uint4* __restrict__ tokens, const uint4* __restrict__ words, float* logs, int vectors) {
  __shared__ uint4 left[64][9], right[128][9];
  __shared__ float2 parts[4][64];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, top = warp / 4 * 32, first_word = warp % 4 * 32, chunk = threadIdx.x % 8;
  float sums[2][4][4] = {};
  for (int first = 0; first < vectors; first += 8) {
    for (int i = 0; i < 64; i += 32) left[i + threadIdx.x / 8][chunk] = tokens[(blockIdx.y * 64 + i + threadIdx.x / 8) * vectors + first + chunk];
    for (int i = 0; i < 128; i += 32) right[i + threadIdx.x / 8][chunk] = words[(blockIdx.x * 128 + i + threadIdx.x / 8) * vectors + first + chunk];
    __syncthreads();
#pragma unroll
    for (int depth = 0; depth < 8; depth += 2) {
      uint4 a[2];
      for (int i = 0; i < 2; i++) a[i] = load_matrices(&left[top + 16 * i + lane % 16][depth + lane / 16]);
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        uint4 b = load_matrices(&right[first_word + 8 * j + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2]);
        for (int i = 0; i < 2; i++) {
          mma<bf16>(sums[i][j], a[i], b.x, b.y);
          mma<bf16>(sums[i][j + 1], a[i], b.z, b.w);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < 4; row++) {
    auto logit = [&](int j) { return sums[row / 2][j / 2][row % 2 * 2 + j % 2]; };
    float highest = -INFINITY, total = 0;
    for (int j = 0; j < 8; j++) highest = fmaxf(highest, logit(j));
    for (int distance : {1, 2}) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, distance));
    for (int j = 0; j < 8; j++) total += __expf(logit(j) - highest);
    total = group_sum<4>(total);
    if (lane % 4 == 0) parts[warp % 4][top + 8 * row + lane / 4] = {highest, total};
  }
  __syncthreads();
  if (threadIdx.x < 64) {
    float highest = -INFINITY, total = 0;
    for (auto& part : parts) highest = fmaxf(highest, part[threadIdx.x].x);
    for (auto& part : parts) total += part[threadIdx.x].y * __expf(part[threadIdx.x].x - highest);
    logs[(blockIdx.x * gridDim.y + blockIdx.y) * 64 + threadIdx.x] = highest + __logf(total);
  }
}

// 64 rows pass through several layers of width 128 with a ReLU, and stay in shared memory in between.
KERNEL small_network_wmma(const uint4* __restrict__ in, const half* __restrict__ weights, uint4* out, int layers) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half rows[2][64][136];
  int left = threadIdx.x / 32 * 32;
  for (int i = threadIdx.x; i < 1024; i += 128) *(uint4*)&rows[0][i / 16][i % 16 * 8] = in[blockIdx.x * 1024 + i];
  __syncthreads();
  for (int layer = 0; layer < layers; layer++) {
    fragment<accumulator, 16, 16, 16, half> sums[4][2];
    for (int i = 0; i < 8; i++) fill_fragment(sums[i / 2][i % 2], 0);
#pragma unroll 2
    for (int depth = 0; depth < 128; depth += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> a;
      fragment<matrix_b, 16, 16, 16, half, col_major> b[2];
      for (int j = 0; j < 2; j++) load_matrix_sync(b[j], &weights[(layer * 128 + left + 16 * j) * 128 + depth], 128);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        load_matrix_sync(a, &rows[layer % 2][16 * i][depth], 136);
        for (int j = 0; j < 2; j++) mma_sync(sums[i][j], a, b[j], sums[i][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
      auto& tile = sums[i / 2][i % 2];
      for (int j = 0; j < tile.num_elements; j++) tile.x[j] = __hmax(tile.x[j] * half(.125f), half(0));
      store_matrix_sync(&rows[1 - layer % 2][i / 2 * 16][left + i % 2 * 16], tile, 136, mem_row_major);
    }
    __syncthreads();
  }
  for (int i = threadIdx.x; i < 1024; i += 128) out[blockIdx.x * 1024 + i] = *(uint4*)&rows[layers % 2][i / 16][i % 16 * 8];
}
