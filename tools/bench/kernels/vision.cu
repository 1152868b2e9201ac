// Layers of models for images and video.
#include <mma.h>

#include "fragments.cuh"

// Queries and keys have eight bits, with a scale for each tile. A block has 64 queries of size 64.
KERNEL __launch_bounds__(128) byte_attention(const unsigned* __restrict__ q, const uint4* __restrict__ k, const uint4* __restrict__ v,
                                             const float* __restrict__ query_scales, const float* __restrict__ key_scales, unsigned* out, int length) {
  __shared__ uint4 keys[2][64][5], values[2][64][9];
  int t = threadIdx.x, lane = t % 32, head = blockIdx.y * length, row = head + blockIdx.x * 64 + t / 32 * 16 + lane / 4;
  auto fetch = [&](int side, int first) {
    for (int i = 0; i < 64; i += 32) copy_async(&keys[side][i + t / 4][t % 4], k + (head + first + i) * 4 + t);
    for (int i = 0; i < 64; i += 16) copy_async(&values[side][i + t / 8][t % 8], v + (head + first + i) * 8 + t);
    commit_copies();
  };
  fetch(0, 0);
  const unsigned* own = q + row * 16 + lane % 4;
  uint4 queries[2] = {{own[0], own[128], own[4], own[132]}, {own[8], own[136], own[12], own[140]}};
  float query_scale = 3e-5f * query_scales[row / 64], sums[8][4] = {}, tops[2] = {-1e30f, -1e30f}, totals[2] = {};
  for (int first = 0, side = 0; first < length; first += 64, side ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    if (first + 64 < length) fetch(side ^ 1, first + 64);
    float scale = query_scale * key_scales[(head + first) / 64], scores[8][4];
#pragma unroll
    for (int j = 0; j < 8; j++) {
      uint4 key = load_matrices(&keys[side][8 * j + lane % 8][lane / 8]);
      int dots[4] = {};
      mma<signed char>(dots, queries[0], key.x, key.y), mma<signed char>(dots, queries[1], key.z, key.w);
      for (int i = 0; i < 4; i++) scores[j][i] = dots[i] * scale;
    }
    unsigned weights[8][2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      float top = tops[i];
      for (auto& tile : scores) top = fmaxf(top, fmaxf(tile[2 * i], tile[2 * i + 1]));
      for (int distance : {1, 2}) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
      float shrink = exp2f(tops[i] - top);
      tops[i] = top;
      totals[i] *= shrink;
#pragma unroll
      for (int j = 0; j < 8; j++) {
        float low = exp2f(scores[j][2 * i] - top), high = exp2f(scores[j][2 * i + 1] - top);
        totals[i] += low + high;
        weights[j][i] = pack_halves(low, high);
        sums[j][2 * i] *= shrink, sums[j][2 * i + 1] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      uint4 left = {weights[i][0], weights[i][1], weights[i + 1][0], weights[i + 1][1]};
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        uint4 pair = load_transposed(&values[side][8 * i + lane % 16][j + lane / 16]);
        mma<half>(sums[j], left, pair.x, pair.y), mma<half>(sums[j + 1], left, pair.z, pair.w);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2; i++) {
    float inverse = __fdividef(1, group_sum<4>(totals[i]));
    for (int j = 0; j < 8; j++) out[(row + 8 * i) * 32 + 4 * j + lane % 4] = pack_halves(sums[j][2 * i] * inverse, sums[j][2 * i + 1] * inverse);
  }
}

// A block has one head of size 32 in a window of 8×8 tokens. The bias depends on the offset between two tokens.
KERNEL window_attention_wmma(const Halves* __restrict__ qkv, const float* __restrict__ bias, half* out) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half tiles[3][64][40], weights[64][72];
  __shared__ __align__(32) float scores[64][68];
  int t = threadIdx.x, lane = t % 32, y = t / 32 * 16, head = blockIdx.x, heads = gridDim.x;
  for (int i = 0; i < 6; i++) {
    int token = i % 2 * 32 + t / 4;
    *(Halves*)&tiles[i / 2][token][t % 4 * 8] = qkv[(((blockIdx.y * 64 + token) * 3 + i / 2) * heads + head) * 4 + t % 4];
  }
  __syncthreads();
  fragment<matrix_a, 16, 16, 16, half, row_major> left[4];
  fragment<matrix_b, 16, 16, 16, half, col_major> keys;
  fragment<matrix_b, 16, 16, 16, half, row_major> values;
  fragment<accumulator, 16, 16, 16, float> sums;
  for (int i = 0; i < 2; i++) load_matrix_sync(left[i], &tiles[0][y][16 * i], 40);
  for (int x = 0; x < 64; x += 16) {
    fill_fragment(sums, 0);
    for (int i = 0; i < 2; i++) load_matrix_sync(keys, &tiles[1][x][16 * i], 40), mma_sync(sums, left[i], keys, sums);
    store_matrix_sync(&scores[y][x], sums, 68, mem_row_major);
  }
  __syncwarp();
  for (int row = y; row < y + 16; row++) {
    const float* own = bias + head * 225 + (row / 8 - lane / 8 + 7) * 15 + row % 8 - lane % 8 + 7;
    float low = .1768f * scores[row][lane] + own[0], high = .1768f * scores[row][lane + 32] + own[-60];
    float top = warp_max(fmaxf(low, high));
    low = __expf(low - top), high = __expf(high - top);
    float inverse = 1 / warp_sum(low + high);
    weights[row][lane] = low * inverse, weights[row][lane + 32] = high * inverse;
  }
  __syncwarp();
  for (int i = 0; i < 4; i++) load_matrix_sync(left[i], &weights[y][16 * i], 72);
  for (int x = 0; x < 32; x += 16) {
    fill_fragment(sums, 0);
    for (int i = 0; i < 4; i++) load_matrix_sync(values, &tiles[2][16 * i][x], 40), mma_sync(sums, left[i], values, sums);
    store_matrix_sync(&scores[y][x], sums, 68, mem_row_major);
  }
  __syncwarp();
  for (int row = y; row < y + 16; row++) out[((blockIdx.y * 64 + row) * heads + head) * 32 + lane] = scores[row][lane];
}

// A 3×3 convolution with a stride of two, from three planes to 32. A block has 16×16 pixels of sixteen planes.
KERNEL stem_convolution(const float* __restrict__ image, const float* __restrict__ filters, const float* __restrict__ bias, half* out, int n) {
  __shared__ float patch[3][33][33];
  __shared__ __align__(16) float taps[27][16];
  int t = threadIdx.y * 16 + threadIdx.x, first = blockIdx.z * 16;
  for (int i = t; i < 3 * 33 * 33; i += 256) {
    int plane = i / (33 * 33), down = i / 33 % 33, right = i % 33;
    unsigned y = blockIdx.y * 32 + down - 1, x = blockIdx.x * 32 + right - 1;
    patch[plane][down][right] = y < n && x < n ? image[(plane * n + y) * n + x] : 0;
  }
  for (int i = t; i < 27 * 16; i += 256) taps[i % 27][i / 27] = filters[first * 27 + i];
  __syncthreads();
  float sums[16];
  for (int j = 0; j < 16; j++) sums[j] = bias[first + j];
  for (int plane = 0; plane < 3; plane++) {
#pragma unroll
    for (int i = 0; i < 9; i++) {
      float x = patch[plane][2 * threadIdx.y + i / 3][2 * threadIdx.x + i % 3];
      for (int j = 0; j < 16; j++) sums[j] += x * taps[9 * plane + i][j];
    }
  }
  int side = n / 2, pixel = (blockIdx.y * 16 + threadIdx.y) * side + blockIdx.x * 16 + threadIdx.x;
  for (int j = 0; j < 16; j++) out[(first + j) * side * side + pixel] = silu(sums[j]);
}

// A warp has one of a query's eight heads, and mixes bilinear samples around the query's place in a map of n×n pixels.
KERNEL deformable_samples(const float* __restrict__ map, const float2* __restrict__ offsets, const float* __restrict__ weights, float* out, int n, int points) {
  int query = blockIdx.x, first = global_thread() / 32 * points;
  auto pixel = [&](int y, int x) { return y >= 0 && y < n && x >= 0 && x < n ? map[(y * n + x) * 256 + threadIdx.x] : 0; };
  float sum = 0;
  for (int point = first; point < first + points; point++) {
    float2 offset = offsets[point];
    float y = query / n + 3 * offset.y, x = query % n + 3 * offset.x;
    if (y > -1 && x > -1 && y < n && x < n) {
      int top = floorf(y), left = floorf(x);
      float down = y - top, right = x - left;
      float upper = (1 - right) * pixel(top, left) + right * pixel(top, left + 1);
      float lower = (1 - right) * pixel(top + 1, left) + right * pixel(top + 1, left + 1);
      sum += weights[point] * ((1 - down) * upper + down * lower);
    }
  }
  out[global_thread()] = sum;
}
