// Right products whose values take unusual paths; one warp to a 16 x 8 tile.
#include "warp.cuh"

// C[b, h] = A[b, :, h] B[b, h]: A is [batch, M, heads, K], B [batch, heads, K, N] and C [batch, heads, M, N].
KERNEL batched(const half* A, const half* B, float* C, int heads, int M, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8, z = blockIdx.z;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 16) {
    uint32_t a[4], b[2];
    load_a(a, A + ((z / heads * M + m0) * heads + z % heads) * K + k, heads * K);
    load_b_kn(b, B + (z * K + k) * N + n0, N);
    mma(acc, a, b[0], b[1]);
  }
  store_c(C + (z * M + m0) * N + n0, N, acc);
}

// C = A B^T by blocks that loop over tiles. Rows past M keep what an earlier step left, and are not stored.
KERNEL persistent(const half* A, const half* B, float* C, int M, int N, int K) {
  __shared__ __align__(16) half sA[16 * 24];
  int lane = lane_id(), across = N / 8;
  ROLLED for (int tile = blockIdx.x; tile < (M + 15) / 16 * across; tile += gridDim.x) {
    int m0 = tile / across * 16, n0 = tile % across * 8, m = m0 + lane / 2;
    float acc[4] = {};
    ROLLED for (int k = 0; k < K; k += 16) {
      if (m < M) *(uint4*)(sA + lane / 2 * 24 + lane % 2 * 8) = *(const uint4*)(A + m * K + k + lane % 2 * 8);
      __syncwarp();
      uint32_t a[4], b[2];
      ldmatrix(a, sA + lane % 16 * 24 + lane / 16 * 8);
      load_b(b, B + n0 * K + k, K);
      mma(acc, a, b[0], b[1]);
      __syncwarp();
    }
    UNROLLED for (int e = 0; e < 4; e++)
      if (m0 + c_row(e) < M) C[(m0 + c_row(e)) * N + n0 + c_col(e)] = acc[e];
  }
}

// C = A (B - 3)^T as A B^T less three times A's row sums, which a second mma takes against an operand of ones.
KERNEL zero_point(const half* A, const half* B, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  float acc[4] = {}, sums[4] = {};
  ROLLED for (int k = 0; k < K; k += 16) {
    uint32_t a[4], b[2];
    load_a(a, A + m0 * K + k, K);
    load_b(b, B + n0 * K + k, K);
    mma(acc, a, b[0], b[1]);
    mma(sums, a, 0x3c003c00, 0x3c003c00);
  }
  UNROLLED for (int e = 0; e < 4; e++) acc[e] -= 3 * sums[e];
  store_c(C + m0 * N + n0, N, acc);
}

// y = A x. Every column of the second operand is x, and one column of the result is stored.
KERNEL matrix_vector(const half* A, const half* x, float* y, int K) {
  int m0 = blockIdx.x * 16;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 16) {
    uint32_t a[4], b[2];
    load_a(a, A + m0 * K + k, K);
    load_b(b, x + k, 0);
    mma(acc, a, b[0], b[1]);
  }
  if (in_quad() == 0) y[m0 + quad()] = acc[0], y[m0 + quad() + 8] = acc[2];
}

// C = silu(A G^T) * (A U^T), where the rows of G and U alternate in W, so neighbouring registers make one result.
KERNEL interleaved_gate(const half* A, const half* W, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  float acc[4] = {};
  product(acc, A + m0 * K, W + n0 * K, K, 0, K);
  UNROLLED for (int e = 0; e < 4; e += 2)
    C[((m0 + c_row(e)) * N + n0 + c_col(e)) / 2] = acc[e] / (1 + __expf(-acc[e])) * acc[e + 1];
}
