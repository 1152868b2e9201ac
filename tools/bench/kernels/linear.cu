// Linear layers on tensor cores, each with its own way to fetch operands and to store results.
#include <cuda_pipeline.h>
#include <mma.h>

#include "fragments.cuh"

// The next tiles wait in registers while the present ones are multiplied. B is [k,n].
KERNEL prefetching_mma(const half* __restrict__ a, const half* __restrict__ b, float* c, int n, int k) {
  __shared__ __align__(16) half left[2][64][40], right[2][32][136];
  int t = threadIdx.x, lane = t % 32, y = t / 64 * 32, x = t / 32 % 2 * 64;
  uint4 next_a[2], next_b[4];
  auto fetch = [&](int first) {
    for (int i = 0; i < 2; i++) next_a[i] = *(const uint4*)&a[(blockIdx.y * 64 + 32 * i + t / 4) * k + first + t % 4 * 8];
    for (int i = 0; i < 4; i++) next_b[i] = *(const uint4*)&b[(first + 8 * i + t / 16) * n + blockIdx.x * 128 + t % 16 * 8];
  };
  float sums[2][8][4] = {};
  fetch(0);
  for (int first = 0, side = 0; first < k; first += 32, side ^= 1) {
    for (int i = 0; i < 2; i++) *(uint4*)&left[side][32 * i + t / 4][t % 4 * 8] = next_a[i];
    for (int i = 0; i < 4; i++) *(uint4*)&right[side][8 * i + t / 16][t % 16 * 8] = next_b[i];
    __syncthreads();
    if (first + 32 < k) fetch(first + 32);
#pragma unroll
    for (int depth = 0; depth < 32; depth += 16) {
      uint4 rows[2];
      for (int i = 0; i < 2; i++) rows[i] = load_matrices(&left[side][y + 16 * i + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        uint4 pair = load_transposed(&right[side][depth + lane % 16][x + 8 * j + lane / 16 * 8]);
        for (int i = 0; i < 2; i++) mma<half>(sums[i][j], rows[i], pair.x, pair.y), mma<half>(sums[i][j + 1], rows[i], pair.z, pair.w);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 32; i++) {
    int row = blockIdx.y * 64 + y + i / 8 * 8 + lane / 4, column = blockIdx.x * 128 + x + i % 8 * 8 + lane % 4 * 2;
    float* pair = &sums[i / 16][i % 8][i / 8 % 2 * 2];
    *(float2*)&c[row * n + column] = {pair[0], pair[1]};
  }
}

// Sixteen tokens times 32 columns of 4-bit weights, which are stored in the order of fragments. The warps split the depth.
KERNEL nibble_mma(const unsigned* __restrict__ a, const uint4* __restrict__ codes, const half* __restrict__ scales, half* c, int n, int k) {
  __shared__ float parts[8][16][40];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sums[4][4] = {};
  for (int step = warp; step < k / 32; step += 8) {
    uint4 words = codes[(blockIdx.x * (k / 32) + step) * 32 + lane], rows[2];
    const unsigned* own = a + lane / 4 * (k / 2) + 16 * step + lane % 4;
    for (int i = 0; i < 2; i++) rows[i] = {own[8 * i], own[8 * i + 4 * k], own[8 * i + 4], own[8 * i + 4 * k + 4]};
#pragma unroll
    for (int j = 0; j < 4; j++) {
      half2 scale = __half2half2(scales[step / 4 * n + blockIdx.x * 32 + 8 * j + lane / 4]);
      unsigned weights[4];
      for (int i = 0; i < 4; i++) {
        // With the exponent of 1024, a nibble in the lowest bits of a half counts in ones.
        unsigned biased = (&words.x)[j] >> 4 * i & 0x000f000f | 0x64006400;
        *(half2*)&weights[i] = (*(half2*)&biased - __float2half2_rn(1032)) * scale;
      }
      for (int i = 0; i < 2; i++) mma<half>(sums[j], rows[i], weights[2 * i], weights[2 * i + 1]);
    }
  }
  for (int i = 0; i < 8; i++) {
    *(float2*)&parts[warp][i % 2 * 8 + lane / 4][i / 2 * 8 + lane % 4 * 2] = {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
  }
  __syncthreads();
  for (int row = warp; row < 16; row += 8) {
    float sum = 0;
    for (auto& part : parts) sum += part[row][lane];
    c[row * n + blockIdx.x * 32 + lane] = sum;
  }
}

using namespace nvcuda::wmma;

// The sums pass through shared memory, where a thread finds eight neighbours for the bias and the activation. B is [n,k].
KERNEL bias_gelu_wmma(const bf16* a, const bf16* b, const Bfloats* __restrict__ bias, Bfloats* __restrict__ c, int n, int k) {
  __shared__ __align__(32) bf16 a_tiles[2][128][40], b_tiles[2][64][40];
  __shared__ __align__(32) float staged[8][16][20];
  int t = threadIdx.x, lane = t % 32, y = t / 64 * 32, x = t / 32 % 2 * 32;
  auto fetch = [&](int side, int first) {
    for (int row : {t / 4, t / 4 + 64}) __pipeline_memcpy_async(&a_tiles[side][row][t % 4 * 8], &a[(blockIdx.y * 128 + row) * k + first + t % 4 * 8], 16);
    __pipeline_memcpy_async(&b_tiles[side][t / 4][t % 4 * 8], &b[(blockIdx.x * 64 + t / 4) * k + first + t % 4 * 8], 16);
  };
  fragment<matrix_a, 16, 16, 16, bf16, row_major> left[2];
  fragment<matrix_b, 16, 16, 16, bf16, col_major> right[2];
  fragment<accumulator, 16, 16, 16, float> sums[4];
  for (auto& each : sums) fill_fragment(each, 0);
  fetch(0, 0);
  __pipeline_commit();
  for (int first = 0, side = 0; first < k; first += 32, side ^= 1) {
    if (first + 32 < k) fetch(side ^ 1, first + 32);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    for (int i = 0; i < 32; i += 16) {
      for (int j = 0; j < 2; j++) {
        load_matrix_sync(left[j], &a_tiles[side][y + 16 * j][i], 40);
        load_matrix_sync(right[j], &b_tiles[side][x + 16 * j][i], 40);
      }
      for (int j = 0; j < 4; j++) mma_sync(sums[j], left[j / 2], right[j % 2], sums[j]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < 4; j++) {
    store_matrix_sync(staged[t / 32][0], sums[j], 20, mem_row_major);
    __syncwarp();
    int row = blockIdx.y * 128 + y + j / 2 * 16 + lane / 2, column = blockIdx.x * 64 + x + j % 2 * 16 + lane % 2 * 8;
    Bfloats result = bias[column / 8];
    for (int i = 0; i < 8; i++) {
      float sum = staged[t / 32][lane / 2][lane % 2 * 8 + i] + result[i];
      result.set(i, .5f * sum * (1 + tanhf(.7978846f * (sum + .044715f * sum * sum * sum))));
    }
    c[(row * n + column) / 8] = result;
    __syncwarp();
  }
}

// C += Aᵀ·B, as in the gradient of a layer's weights. A is [k,n], and so is B.
KERNEL weight_gradient_wmma(const float* a, const float* b, float* c, int n, int k) {
  __shared__ __align__(32) float a_tile[32][72], b_tile[32][72];
  int t = threadIdx.x, y = t / 64 * 32, x = t / 32 % 2 * 32;
  fragment<matrix_a, 16, 16, 8, precision::tf32, col_major> left[2];
  fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> right[2];
  fragment<accumulator, 16, 16, 8, float> sums[4];
  float* corner = c + (blockIdx.y * 64 + y) * n + blockIdx.x * 64 + x;
  for (int j = 0; j < 4; j++) load_matrix_sync(sums[j], corner + j / 2 * 16 * n + j % 2 * 16, n, mem_row_major);
  for (int first = 0; first < k; first += 32) {
    for (int i = 0; i < 4; i++) {
      int row = 8 * i + t / 16, column = t % 16 * 4;
      *(float4*)&a_tile[row][column] = *(const float4*)&a[(first + row) * n + blockIdx.y * 64 + column];
      *(float4*)&b_tile[row][column] = *(const float4*)&b[(first + row) * n + blockIdx.x * 64 + column];
    }
    __syncthreads();
    for (int i = 0; i < 32; i += 8) {
      for (int j = 0; j < 2; j++) {
        load_matrix_sync(left[j], &a_tile[i][y + 16 * j], 72);
        load_matrix_sync(right[j], &b_tile[i][x + 16 * j], 72);
        for (float& each : left[j].x) each = __float_to_tf32(each);
        for (float& each : right[j].x) each = __float_to_tf32(each);
      }
      for (int j = 0; j < 4; j++) mma_sync(sums[j], left[j / 2], right[j % 2], sums[j]);
    }
    __syncthreads();
  }
  for (int j = 0; j < 4; j++) store_matrix_sync(corner + j / 2 * 16 * n + j % 2 * 16, sums[j], n, mem_row_major);
}
