// Building blocks of recent networks on tensor cores.
#include <mma.h>

#include "fragments.cuh"

// A block has 128×32 outputs of a SwiGLU layer, whose two sets of weights [n,k] come through three stages with the tokens.
KERNEL __launch_bounds__(128) swiglu_mma(const bf16* __restrict__ tokens, const bf16* __restrict__ gates, const bf16* __restrict__ values,
                                         __nv_bfloat162* out, int n, int k) {
  __shared__ __align__(16) bf16 left[3][128][40], right[3][2][32][40];
  int t = threadIdx.x, lane = t % 32, warp = t / 32, steps = k / 32;
  auto fetch = [&](int step) {
    if (step < steps) {
      int stage = step % 3, row = t / 4, part = t % 4 * 8, depth = 32 * step + part;
      for (int i = 0; i < 128; i += 32) copy_async(&left[stage][row + i][part], &tokens[(blockIdx.y * 128 + row + i) * k + depth]);
      copy_async(&right[stage][0][row][part], &gates[(blockIdx.x * 32 + row) * k + depth]);
      copy_async(&right[stage][1][row][part], &values[(blockIdx.x * 32 + row) * k + depth]);
    }
    commit_copies();
  };
  float sums[2][2][4][4] = {};
  fetch(0);
  fetch(1);
  for (int step = 0; step < steps; step++) {
    wait_for_copies<1>();
    __syncthreads();
    fetch(step + 2);
    uint4 a[2][2];
    for (int i = 0; i < 4; i++) a[i / 2][i % 2] = load_matrices(&left[step % 3][32 * warp + i / 2 * 16 + lane % 16][i % 2 * 16 + lane / 16 * 8]);
#pragma unroll
    for (int j = 0; j < 8; j++) {
      uint4 b = load_matrices(&right[step % 3][j / 4][j % 4 * 8 + lane % 8][lane / 8 * 8]);
      for (int i = 0; i < 2; i++) mma<bf16>(sums[j / 4][i][j % 4], a[i][0], b.x, b.y);
      for (int i = 0; i < 2; i++) mma<bf16>(sums[j / 4][i][j % 4], a[i][1], b.z, b.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int row = blockIdx.y * 128 + 32 * warp + 8 * i + lane / 4;
    for (int j = 0; j < 4; j++) {
      const float *gate = &sums[0][i / 2][j][i % 2 * 2], *value = &sums[1][i / 2][j][i % 2 * 2];
      out[(row * n + blockIdx.x * 32 + 8 * j) / 2 + lane % 4] = __floats2bfloat162_rn(silu(gate[0]) * value[0], silu(gate[1]) * value[1]);
    }
  }
}

// Four drafted tokens of four heads of size 256 attend to one span of the cache that they share.
KERNEL __launch_bounds__(128) draft_attention_mma(const unsigned* __restrict__ q, const half* __restrict__ k, const half* __restrict__ v,
                                                  unsigned* out, float* logs, int span) {
  __shared__ __align__(16) half keys[32][264], values[32][264];
  __shared__ float2 scores[16][20];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, head = lane / 4, split = blockIdx.y * gridDim.x + blockIdx.x;
  uint4 queries[16];
#pragma unroll
  for (int i = 0; i < 16; i++) {
    const unsigned* own = &q[(blockIdx.y * 16 + head) * 128 + 8 * i + lane % 4];
    queries[i] = {own[0], own[8 * 128], own[4], own[8 * 128 + 4]};
  }
  float tops[2] = {-1e30f, -1e30f}, totals[2] = {}, sums[8][4] = {};
  for (int first = split * span; first < (split + 1) * span; first += 32) {
    for (int i = threadIdx.x; i < 1024; i += 128) copy_async(&keys[i / 32][i % 32 * 8], &k[first * 256 + 8 * i]);
    commit_copies();
    for (int i = threadIdx.x; i < 1024; i += 128) copy_async(&values[i / 32][i % 32 * 8], &v[first * 256 + 8 * i]);
    commit_copies();
    wait_for_copies<1>();
    __syncthreads();
    // Each warp has a quarter of the keys, and later a quarter of the columns of the result.
    float products[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
      uint4 b = load_matrices(&keys[8 * warp + lane % 8][32 * i + lane / 8 * 8]);
      mma<half>(products, queries[2 * i], b.x, b.y);
      mma<half>(products, queries[2 * i + 1], b.z, b.w);
    }
    for (int row = 0; row < 2; row++) scores[head + 8 * row][4 * warp + lane % 4] = {products[2 * row], products[2 * row + 1]};
    wait_for_copies<0>();
    __syncthreads();
    unsigned weights[2][4];
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float x[8], top = tops[row];
      for (int i = 0; i < 4; i++) {
        float2 pair = scores[head + 8 * row][4 * i + lane % 4];
        x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
      }
      for (float& each : x) top = fmaxf(top, each *= .09f);
      for (int distance = 1; distance < 4; distance *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
      float shrink = exp2f(tops[row] - top);
      tops[row] = top;
      totals[row] *= shrink;
      for (float& each : x) totals[row] += each = exp2f(each - top);
      for (int i = 0; i < 4; i++) weights[row][i] = pack_halves(x[2 * i], x[2 * i + 1]);
      for (auto& sum : sums) sum[2 * row] *= shrink, sum[2 * row + 1] *= shrink;
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
      uint4 a = {weights[0][2 * i], weights[1][2 * i], weights[0][2 * i + 1], weights[1][2 * i + 1]};
#pragma unroll
      for (int j = 0; j < 4; j++) {
        uint4 b = load_transposed(&values[16 * i + lane % 16][64 * warp + 16 * j + lane / 16 * 8]);
        mma<half>(sums[2 * j], a, b.x, b.y);
        mma<half>(sums[2 * j + 1], a, b.z, b.w);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < 2; row++) {
    int own = split * 16 + head + 8 * row;
    float total = group_sum<4>(totals[row]), inverse = 1 / total;
    for (int j = 0; j < 8; j++) out[own * 128 + 32 * warp + 4 * j + lane % 4] = pack_halves(sums[j][2 * row] * inverse, sums[j][2 * row + 1] * inverse);
    if (warp == 0 && lane % 4 == 0) logs[own] = tops[row] + log2f(total);
  }
}

__device__ inline unsigned to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

__device__ inline void mma_tf32(float (&c)[4], uint4 a, unsigned b0, unsigned b1) { MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f"); }

// A block takes 64×128 gradients back through weights [k,n] in tf32, and then through the ReLU before them.
KERNEL __launch_bounds__(256) input_gradient_mma(const float* __restrict__ slopes, const float* __restrict__ weights,
                                                 const float2* __restrict__ activations, float2* out, int n, int k) {
  __shared__ __align__(16) float left[2][64][20], right[2][16][136];
  int t = threadIdx.x, y = t / 128 * 32, x = t / 32 % 4 * 32, group = t % 32 / 4, member = t % 4;
  auto fetch = [&](int first, int side) {
    copy_async(&left[side][t / 4][4 * member], &slopes[(blockIdx.y * 64 + t / 4) * k + first + 4 * member]);
    for (int row = t / 32; row < 16; row += 8) copy_async(&right[side][row][t % 32 * 4], &weights[(first + row) * n + blockIdx.x * 128 + t % 32 * 4]);
    commit_copies();
  };
  float sums[2][4][4] = {};
  fetch(0, 0);
  for (int first = 0, side = 0; first < k; first += 16, side ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    if (first + 16 < k) fetch(first + 16, side ^ 1);
#pragma unroll
    for (int depth = 0; depth < 16; depth += 8) {
      uint4 a[2];
      for (int i = 0; i < 8; i++) (&a[i / 4].x)[i % 4] = to_tf32(left[side][y + i / 4 * 16 + i % 2 * 8 + group][depth + i / 2 % 2 * 4 + member]);
      for (int j = 0; j < 4; j++) {
        unsigned low = to_tf32(right[side][depth + member][x + 8 * j + group]), high = to_tf32(right[side][depth + member + 4][x + 8 * j + group]);
        for (int i = 0; i < 2; i++) mma_tf32(sums[i][j], a[i], low, high);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    for (int j = 0; j < 4; j++) {
      int at = ((blockIdx.y * 64 + y + 8 * i + group) * n + blockIdx.x * 128 + x + 8 * j) / 2 + member;
      float2 active = activations[at];
      out[at] = {active.x > 0 ? sums[i / 2][j][i % 2 * 2] : 0, active.y > 0 ? sums[i / 2][j][i % 2 * 2 + 1] : 0};
    }
  }
}

// Pruned weights keep one square of 64×64 in each four along the depth, which random bits in `choices` pick.
KERNEL block_sparse_wmma(const Halves* __restrict__ tokens, const Halves* __restrict__ squares, const unsigned* __restrict__ choices, half* out,
                         int n, int kept) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half left[128][72], right[64][72];
  int y = threadIdx.x / 64 * 32, x = threadIdx.x / 32 % 2 * 32;
  fragment<accumulator, 16, 16, 16, float> sums[2][2];
  for (int i = 0; i < 4; i++) fill_fragment(sums[i / 2][i % 2], 0);
  for (int step = 0; step < kept; step++) {
    int square = blockIdx.x * kept + step, first = (4 * step + choices[square] % 4) * 8;
    for (int i = threadIdx.x; i < 1024; i += 256) *(Halves*)&left[i / 8][i % 8 * 8] = tokens[(blockIdx.y * 128 + i / 8) * 32 * kept + first + i % 8];
    for (int i = threadIdx.x; i < 512; i += 256) *(Halves*)&right[i / 8][i % 8 * 8] = squares[square * 512 + i];
    __syncthreads();
#pragma unroll
    for (int depth = 0; depth < 64; depth += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> a[2];
      fragment<matrix_b, 16, 16, 16, half, col_major> b[2];
      for (int i = 0; i < 2; i++) {
        load_matrix_sync(a[i], &left[y + 16 * i][depth], 72);
        load_matrix_sync(b[i], &right[x + 16 * i][depth], 72);
      }
      for (int i = 0; i < 4; i++) mma_sync(sums[i / 2][i % 2], a[i / 2], b[i % 2], sums[i / 2][i % 2]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    fragment<accumulator, 16, 16, 16, half> result;
    for (int j = 0; j < result.num_elements; j++) result.x[j] = sums[i / 2][i % 2].x[j];
    store_matrix_sync(&out[(blockIdx.y * 128 + y + i / 2 * 16) * n + blockIdx.x * 64 + x + i % 2 * 16], result, n, mem_row_major);
  }
}
