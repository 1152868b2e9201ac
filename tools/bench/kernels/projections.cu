// Products on CUDA cores: tuned ones of matrices, and those of a few tokens with a layer's weights.
#include "vectors.cuh"

// A block has 128×64 outputs, and a thread two squares of 4×4. B is [k,n].
KERNEL __launch_bounds__(256) double_buffered_gemm(const float* __restrict__ a, const float* __restrict__ b, float* c, int n, int k) {
  __shared__ __align__(16) float left[2][16][132], right[2][16][64];
  int t = threadIdx.x, x = t / 32 % 2 * 32 + t % 8 * 4, y = t / 64 * 32 + t % 32 / 8 * 4;
  float4 next_a[2], next_b;
  auto fetch = [&](int first) {
    for (int i = 0; i < 2; i++) next_a[i] = *(const float4*)&a[(blockIdx.y * 128 + 64 * i + t / 4) * k + first + t % 4 * 4];
    next_b = *(const float4*)&b[(first + t / 16) * n + blockIdx.x * 64 + t % 16 * 4];
  };
  Vector<float> sums[8] = {};
  fetch(0);
  for (int first = 0, side = 0; first < k; first += 16, side ^= 1) {
    for (int i = 0; i < 8; i++) left[side][t % 4 * 4 + i % 4][i / 4 * 64 + t / 4] = (&next_a[i / 4].x)[i % 4];
    *(float4*)&right[side][t / 16][t % 16 * 4] = next_b;
    __syncthreads();
    if (first + 16 < k) fetch(first + 16);
#pragma unroll
    for (int depth = 0; depth < 16; depth++) {
      Vector<float> rows[2] = {*(Vector<float>*)&left[side][depth][y], *(Vector<float>*)&left[side][depth][y + 16]};
      Vector<float> columns = *(Vector<float>*)&right[side][depth][x];
#pragma unroll
      for (int i = 0; i < 32; i++) sums[i / 4].elements[i % 4] += rows[i / 16][i / 4 % 4] * columns[i % 4];
    }
  }
  for (int i = 0; i < 8; i++) *(Vector<float>*)&c[(blockIdx.y * 128 + y + i / 4 * 16 + i % 4) * n + blockIdx.x * 64 + x] = sums[i];
}

// Both operands have the depth last, and each sum is a pair of halves until the end.
KERNEL paired_half_gemm(const half2* a, const half2* b, half* c, int n, int k) {
  __shared__ half2 left[64][17], right[64][17];
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  half2 sums[16] = {};
  for (int first = 0; first < k / 2; first += 16) {
    for (int i = 0; i < 64; i += 16) {
      left[y + i][x] = a[(blockIdx.y * 64 + y + i) * (k / 2) + first + x];
      right[y + i][x] = b[(blockIdx.x * 64 + y + i) * (k / 2) + first + x];
    }
    __syncthreads();
    for (int depth = 0; depth < 16; depth++) {
#pragma unroll
      for (int i = 0; i < 16; i++) sums[i] = __hfma2(left[y + i / 4 * 16][depth], right[x + i % 4 * 16][depth], sums[i]);
    }
    __syncthreads();
  }
  for (int i = 0; i < 16; i++) c[(blockIdx.y * 64 + y + i / 4 * 16) * n + blockIdx.x * 64 + x + i % 4 * 16] = sums[i].x + sums[i].y;
}

KERNEL gated_gemv(const Bfloats* __restrict__ gates, const Bfloats* __restrict__ values, const Bfloats* __restrict__ token, bf16* out, int vectors) {
  __shared__ Bfloats cached[512];
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) cached[i] = token[i];
  __syncthreads();
  int row = global_thread() / 32;
  float gate = 0, value = 0;
#pragma unroll 2
  for (int i = threadIdx.x % 32; i < vectors; i += 32) {
    Bfloats x = cached[i], first = gates[row * vectors + i], second = values[row * vectors + i];
    for (int j = 0; j < 8; j++) gate += x[j] * first[j], value += x[j] * second[j];
  }
  float result = silu(warp_sum(gate)) * warp_sum(value);
  if (threadIdx.x % 32 == 0) out[row] = result;
}

// Weights of four bits and activations of eight both have a scale for every 32.
KERNEL grouped_dp4a_gemv(const uint4* __restrict__ codes, const half* __restrict__ scales, const int4* __restrict__ token,
                         const half2* __restrict__ token_scales, float* out, int groups) {
  int row = blockIdx.x * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int group = threadIdx.x; group < groups; group += 32) {
    uint4 words = codes[row * groups + group];
    int4 low = token[2 * group], high = token[2 * group + 1];
    int dot = 0;
    for (int i = 0; i < 4; i++) {
      dot = __dp4a(int((&words.x)[i] & 0x0f0f0f0f), (&low.x)[i], dot);
      dot = __dp4a(int((&words.x)[i] >> 4 & 0x0f0f0f0f), (&high.x)[i], dot);
    }
    float2 scale_and_sum = __half22float2(token_scales[group]);
    sum += float(scales[row * groups + group]) * (dot * scale_and_sum.x - 8 * scale_and_sum.y);
  }
  sum = warp_sum(sum);
  if (threadIdx.x == 0) out[row] = sum;
}

// The weights are [k,n], and blocks split the depth.
KERNEL column_gemv(const Vector<half, 4>* __restrict__ weights, const half* __restrict__ token, float* out, int depth) {
  float sums[4] = {};
#pragma unroll 8
  for (int i = blockIdx.y * depth; i < (blockIdx.y + 1) * depth; i++) {
    Vector<half, 4> row = weights[i * gridDim.x * blockDim.x + global_thread()];
    for (int j = 0; j < 4; j++) sums[j] += float(token[i]) * row[j];
  }
  for (int j = 0; j < 4; j++) atomicAdd(&out[4 * global_thread() + j], sums[j]);
}

KERNEL batched_fp8_gemv(const Vector<e4m3, 8>* __restrict__ weights, const Halves* __restrict__ tokens, const float* scales, half* out, int vectors) {
  int row = global_thread() / 32, rows = gridDim.x * blockDim.x / 32;
  float sums[4] = {};
  for (int i = threadIdx.x % 32; i < vectors; i += 32) {
    Vector<e4m3, 8> codes = weights[row * vectors + i];
#pragma unroll
    for (int token = 0; token < 4; token++) {
      Halves x = tokens[token * vectors + i];
      for (int j = 0; j < 8; j++) sums[token] += codes[j] * x[j];
    }
  }
  for (int token = 0; token < 4; token++) {
    float sum = warp_sum(sums[token]);
    if (threadIdx.x % 32 == 0) out[token * rows + row] = sum * scales[row];
  }
}
