// The steps of a mixture of experts around its large products.
#include "vectors.cuh"

// The router's logits, for sizes that need not fill the tiles. B is [k,n], and a thread has eight rows of one column.
KERNEL router_gemm(const float* __restrict__ a, const float* __restrict__ b, const float* __restrict__ bias, float* c, int m, int n, int k) {
  __shared__ float left[32][16], right[16][32];
  int t = threadIdx.x, y = t / 32 * 8, top = blockIdx.y * 32, column = blockIdx.x * 32 + t % 32;
  float sums[8] = {};
  for (int first = 0; first < k; first += 16) {
    for (int i = t; i < 512; i += 128) {
      left[i / 16][i % 16] = top + i / 16 < m && first + i % 16 < k ? a[(top + i / 16) * k + first + i % 16] : 0;
      right[i / 32][i % 32] = first + i / 32 < k && column < n ? b[(first + i / 32) * n + column] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int depth = 0; depth < 16; depth++) {
      float weight = right[depth][t % 32];
      for (int i = 0; i < 8; i++) sums[i] += left[y + i][depth] * weight;
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; i++) {
    if (top + y + i < m && column < n) c[(top + y + i) * n + column] = sums[i] + bias[column];
  }
}

// A block claims a row from each of its token's four experts out of 32, and copies the token there unless the expert is full.
KERNEL dispatch_tokens(const uint4* __restrict__ tokens, const unsigned* __restrict__ choices, int* counts, int* places, uint4* __restrict__ out,
                       int vectors, int capacity) {
  __shared__ int rows[4];
  if (threadIdx.x < 4) {
    int choice = 4 * blockIdx.x + threadIdx.x, expert = choices[choice] % 32, place = atomicAdd(&counts[expert], 1);
    places[choice] = rows[threadIdx.x] = place < capacity ? expert * capacity + place : -1;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    uint4 x = tokens[blockIdx.x * vectors + i];
    for (int row : rows) {
      if (row >= 0) out[row * vectors + i] = x;
    }
  }
}

// A row has its gates before its values. Each 128 products share a scale, and the scales are stored by columns.
KERNEL activate_to_fp8(const Bfloats* __restrict__ in, Vector<e4m3, 8>* codes, float* scales) {
  Bfloats gate = in[2 * blockIdx.x * blockDim.x + threadIdx.x], value = in[(2 * blockIdx.x + 1) * blockDim.x + threadIdx.x];
  float products[8], top = 1e-10f;
  for (int i = 0; i < 8; i++) top = fmaxf(top, fabsf(products[i] = silu(gate[i]) * value[i]));
  for (int distance = 8; distance > 0; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
  float inverse = 448 / top;
  Vector<__nv_fp8x2_e4m3, 4> result;
  for (int i = 0; i < 4; i++) result.elements[i] = __nv_fp8x2_e4m3(float2{products[2 * i] * inverse, products[2 * i + 1] * inverse});
  *(decltype(result)*)&codes[global_thread()] = result;
  if (threadIdx.x % 16 == 0) scales[threadIdx.x / 16 * gridDim.x + blockIdx.x] = top * (1 / 448.f);
}
