// C = A B^T, one warp to a 16 x 8 tile, with fragments loaded straight from global memory.
#include "warp.cuh"

KERNEL gemm(const half* A, const half* B, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 16) {
    uint32_t a[4], b[2];
#ifdef WRONG_STRIDE
    load_a(a, A + m0 * N + k, N);  // fault: wrong-stride
#else
    load_a(a, A + m0 * K + k, K);
#endif
    UNROLLED for (int r = 0; r < 2; r++) {
#ifdef LANE_FORMULA
      b[r] = word(B + (n0 + lane_id() % 8) * K + k + r * 8 + lane_id() / 8 * 2);  // fault: lane-formula
#else
      b[r] = word(B + (n0 + lane_id() / 4) * K + k + r * 8 + lane_id() % 4 * 2);
#endif
    }
    mma(acc, a, b[0], b[1]);
  }
  store_c(C + m0 * N + n0, N, acc);
}
