// Products of matrices, from the naive one to tensor cores. C[n,n] = A[n,k] · B[k,n].
#include <mma.h>

#include "common.cuh"

KERNEL naive_gemm(const float* a, const float* b, float* c, int n, int k) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
  for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
  c[row * n + column] = sum;
}

// A block has a square of TILE outputs, and a thread a square of OWN.
template <typename T, int TILE, int DEPTH, int OWN>
__device__ void tiled_gemm(const float* a, const float* b, T* c, int n, int k) {
  constexpr int ACROSS = TILE / OWN, THREADS = ACROSS * ACROSS;
  __shared__ __align__(16) T left[DEPTH][TILE + 4], right[DEPTH][TILE];
  int x = threadIdx.x % ACROSS * OWN, y = threadIdx.x / ACROSS * OWN;
  T sums[OWN][OWN] = {};
  for (int first = 0; first < k; first += DEPTH) {
    for (int step = 0; step < TILE * DEPTH / THREADS; step++) {
      int i = step * THREADS + threadIdx.x;
      left[i % DEPTH][i / DEPTH] = a[(blockIdx.y * TILE + i / DEPTH) * k + first + i % DEPTH];
      right[i / TILE][i % TILE] = b[(first + i / TILE) * n + blockIdx.x * TILE + i % TILE];
    }
    __syncthreads();
    for (int i = 0; i < DEPTH; i++) {
#pragma unroll
      for (int j = 0; j < OWN * OWN; j++) sums[j / OWN][j % OWN] += left[i][y + j / OWN] * right[i][x + j % OWN];
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < OWN * OWN; j++) c[(blockIdx.y * TILE + y + j / OWN) * n + blockIdx.x * TILE + x + j % OWN] = sums[j / OWN][j % OWN];
}

KERNEL shared_gemm(const float* a, const float* b, float* c, int n, int k) { tiled_gemm<float, 16, 16, 1>(a, b, c, n, k); }
KERNEL gemm_4x4(const float* a, const float* b, float* c, int n, int k) { tiled_gemm<float, 64, 16, 4>(a, b, c, n, k); }
KERNEL gemm_8x8(const float* a, const float* b, float* c, int n, int k) { tiled_gemm<float, 128, 8, 8>(a, b, c, n, k); }
KERNEL double_gemm(const float* a, const float* b, double* c, int n, int k) { tiled_gemm<double, 64, 8, 4>(a, b, c, n, k); }
KERNEL gemm_2x2(const float* a, const float* b, float* c, int n, int k) { tiled_gemm<float, 32, 32, 2>(a, b, c, n, k); }

// The bounds leave too few registers for the sums.
KERNEL __launch_bounds__(256, 4) spilling_gemm(const float* a, const float* b, float* c, int n, int k) {
  tiled_gemm<float, 128, 8, 8>(a, b, c, n, k);
}

KERNEL gemv(const uint4* matrix, const uint4* vector, float* out, int vectors) {
  int row = global_thread() / 32;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < vectors; i += 32) {
    uint4 a = matrix[row * vectors + i], b = vector[i];
    for (int j = 0; j < 8; j++) sum += float(((half*)&a)[j]) * float(((half*)&b)[j]);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[row] = sum;
}

using namespace nvcuda::wmma;

KERNEL global_wmma(const half* a, const half* b, float* c, int n, int k) {
  int row = (blockIdx.y * 2 + threadIdx.x / 64) * 16, column = (blockIdx.x * 2 + threadIdx.x / 32 % 2) * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 0);
  for (int i = 0; i < k; i += 16) {
    load_matrix_sync(left, a + row * k + i, k);
    load_matrix_sync(right, b + i * n + column, n);
    mma_sync(sums, left, right, sums);
  }
  store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

KERNEL shared_wmma(const half* a, const half* b, float* c, int n, int k) {
  __shared__ __align__(32) half a_tile[64][40], b_tile[32][72];
  int t = threadIdx.x, y = t / 64 * 32, x = t / 32 % 2 * 32;
  fragment<matrix_a, 16, 16, 16, half, row_major> left[2];
  fragment<matrix_b, 16, 16, 16, half, row_major> right[2];
  fragment<accumulator, 16, 16, 16, float> sums[4];
  for (auto& each : sums) fill_fragment(each, 0);
  for (int first = 0; first < k; first += 32) {
    for (int i : {t, t + 128}) {
      *(uint4*)&a_tile[i / 4][i % 4 * 8] = *(const uint4*)&a[(blockIdx.y * 64 + i / 4) * k + first + i % 4 * 8];
      *(uint4*)&b_tile[i / 8][i % 8 * 8] = *(const uint4*)&b[(first + i / 8) * n + blockIdx.x * 64 + i % 8 * 8];
    }
    __syncthreads();
    for (int i = 0; i < 32; i += 16) {
      for (int j = 0; j < 2; j++) {
        load_matrix_sync(left[j], &a_tile[y + 16 * j][i], 40);
        load_matrix_sync(right[j], &b_tile[i][x + 16 * j], 72);
      }
      for (int j = 0; j < 4; j++) mma_sync(sums[j], left[j / 2], right[j % 2], sums[j]);
    }
    __syncthreads();
  }
  for (int j = 0; j < 4; j++) {
    store_matrix_sync(c + (blockIdx.y * 64 + y + j / 2 * 16) * n + blockIdx.x * 64 + x + j % 2 * 16, sums[j], n, mem_row_major);
  }
}
