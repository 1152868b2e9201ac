// Layers on tensor cores that keep their sums or their weights in a narrower type than usual.
#include "fragments.cuh"

__device__ inline void mma_halves(uint2& c, uint4 a, unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
               : "+r"(c.x), "+r"(c.y) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// C += A·B with sums in halves, where B is [k,n]. A warp has 64×64 sums, which leave through the memory of the stages.
KERNEL __launch_bounds__(128) residual_mma(const half* __restrict__ a, const half* __restrict__ b, half* c, int n, int k) {
  __shared__ uint4 stages[3][1024];
  int t = threadIdx.x, lane = t % 32, y = t / 64 * 64, x = t / 32 % 2 * 64, steps = k / 32;
  auto left = [&](int stage, int row, int chunk) { return &stages[stage][4 * row + (chunk ^ row / 2 % 4)]; };
  auto right = [&](int stage, int row, int chunk) { return &stages[stage][512 + 16 * row + (chunk ^ row % 8)]; };
  a += (blockIdx.y * 128 + t / 4) * k + t % 4 * 8;
  b += t / 16 * n + blockIdx.x * 128 + t % 16 * 8;
  auto fetch = [&](int stage) {
    for (int i = 0; i < 4; i++) copy_async(left(stage, 32 * i + t / 4, t % 4), a + 32 * i * k);
    for (int i = 0; i < 4; i++) copy_async(right(stage, 8 * i + t / 16, t % 16), b + 8 * i * n);
    a += 32;
    b += 32 * n;
  };
  uint2 sums[4][8] = {};
  for (int stage = 0; stage < 2; stage++) fetch(stage), commit_copies();
  for (int step = 0; step < steps; step++) {
    wait_for_copies<1>();
    __syncthreads();
    uint4 rows[2][4], columns[2][4];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      rows[i / 4][i % 4] = load_matrices(left(step % 3, y + i % 4 * 16 + lane % 16, i / 4 * 2 + lane / 16));
      columns[i / 4][i % 4] = load_transposed(right(step % 3, i / 4 * 16 + lane % 16, x / 8 + i % 4 * 2 + lane / 16));
    }
    if (step + 2 < steps) fetch((step + 2) % 3);
    commit_copies();
#pragma unroll
    for (int i = 0; i < 32; i++) {
      uint4 row = rows[i / 16][i / 4 % 4], pair = columns[i / 16][i % 4];
      mma_halves(sums[i / 4 % 4][i % 4 * 2], row, pair.x, pair.y);
      mma_halves(sums[i / 4 % 4][i % 4 * 2 + 1], row, pair.z, pair.w);
    }
  }
  __syncthreads();
  auto* staged = (unsigned(*)[68])stages;
#pragma unroll
  for (int i = 0; i < 32; i++) {
    int row = y + i / 8 * 16 + lane / 4, pair = x / 2 + i % 8 * 4 + lane % 4;
    staged[row][pair] = sums[i / 8][i % 8].x;
    staged[row + 8][pair] = sums[i / 8][i % 8].y;
  }
  __syncthreads();
#pragma unroll 4
  for (int row = t / 16; row < 128; row += 8) {
    auto* to = (Vector<half2>*)&c[(blockIdx.y * 128 + row) * n + blockIdx.x * 128 + t % 16 * 8];
    Vector<half2> residual = *to, update = *(Vector<half2>*)&staged[row][t % 16 * 4];
    for (int i = 0; i < 4; i++) residual.elements[i] += update.elements[i];
    *to = residual;
  }
}

// 32 tokens times 128 rows of 8-bit weights, whose depth is stored in the order of fragments. Blocks split the depth.
KERNEL byte_weights_mma(const half* __restrict__ a, const uint4* __restrict__ codes, const float2* __restrict__ scales, half2* c, int n, int k) {
  __shared__ __align__(16) half tokens[3][32][72];
  __shared__ uint4 weights[3][128][4];
  int t = threadIdx.x, lane = t % 32, x = t / 32 * 32, steps = k / 64 / gridDim.y;
  auto fetch = [&](int step) {
    int first = (blockIdx.y * steps + step) * 64;
    if (step < steps) {
      for (int i = 0; i < 32; i += 16) copy_async(&tokens[step % 3][i + t / 8][t % 8 * 8], a + (i + t / 8) * k + first + t % 8 * 8);
      for (int i = 0; i < 128; i += 32) copy_async(&weights[step % 3][i + t / 4][t % 4], codes + ((blockIdx.x * 128 + i + t / 4) * k + first) / 16 + t % 4);
    }
    commit_copies();
  };
  // With the exponent of 1024, the low byte of a half counts in ones. The codes have a bias of 128.
  auto widen = [](unsigned word, unsigned selector) {
    unsigned biased = __byte_perm(word, 0x64646464, selector);
    half2 pair = *(half2*)&biased - __float2half2_rn(1152);
    return *(unsigned*)&pair;
  };
  float sums[2][4][4] = {};
  fetch(0), fetch(1);
  for (int step = 0; step < steps; step++) {
    wait_for_copies<1>();
    __syncthreads();
    fetch(step + 2);
    uint4 words[4];
    for (int j = 0; j < 4; j++) words[j] = weights[step % 3][x + 8 * j + lane / 4][lane % 4];
#pragma unroll
    for (int depth = 0; depth < 4; depth++) {
      uint4 rows[2];
      for (int i = 0; i < 2; i++) rows[i] = load_matrices(&tokens[step % 3][16 * i + lane % 16][16 * depth + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        unsigned low = widen((&words[j].x)[depth], 0x4140), high = widen((&words[j].x)[depth], 0x4342);
        for (int i = 0; i < 2; i++) mma<half>(sums[i][j], rows[i], low, high);
      }
    }
  }
#pragma unroll
  for (int j = 0; j < 4; j++) {
    int pair = (blockIdx.x * 128 + x + 8 * j) / 2 + lane % 4;
    float2 scale = scales[pair];
    for (int i = 0; i < 4; i++) {
      float* own = &sums[i / 2][j][i % 2 * 2];
      atomicAdd(&c[(8 * i + lane / 4) * (n / 2) + pair], __floats2half2_rn(own[0] * scale.x / 128, own[1] * scale.y / 128));
    }
  }
}
