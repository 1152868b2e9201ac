// C = A B in tf32, one warp to a 16 x 8 tile, with plain loads from shared memory. With THREE_PRODUCTS each value is
// split into a high and a low part, and each k is added three times.
#include "warp.cuh"

KERNEL gemm(const float* A, const float* B, float* C, int N, int K) {
  __shared__ float tiles[16 * 16 + 16 * 8];
  float *sA = tiles, *sB = tiles + 16 * 16, acc[4] = {};
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  ROLLED for (int k0 = 0; k0 < K; k0 += 16) {
    ROLLED for (int i = lane_id(); i < 16 * 16; i += 32) sA[i] = A[(m0 + i / 16) * K + k0 + i % 16];
    ROLLED for (int i = lane_id(); i < 16 * 8; i += 32) sB[i] = B[(k0 + i / 8) * N + n0 + i % 8];
    __syncwarp();
    ROLLED for (int k = 0; k < 16; k += 8) {
      float x[4], y[2];
      UNROLLED for (int r = 0; r < 4; r++) {
#if defined(TF32_REGISTERS_EXCHANGED)
        x[r] = sA[(quad() + r / 2 * 8) * 16 + k + in_quad() + r % 2 * 4];  // fault: tf32-registers-exchanged
#elif defined(TF32_PADDING_DIFFERS)
        x[r] = sA[(quad() + r % 2 * 8) * 20 + k + in_quad() + r / 2 * 4];  // fault: tf32-padding-differs
#else
        x[r] = sA[(quad() + r % 2 * 8) * 16 + k + in_quad() + r / 2 * 4];
#endif
      }
      UNROLLED for (int r = 0; r < 2; r++) {
#ifdef TF32_LANE_FORMULA
        y[r] = sB[(k + in_quad() * 2 + r) * 8 + quad()];  // fault: tf32-lane-formula
#else
        y[r] = sB[(k + in_quad() + r * 4) * 8 + quad()];
#endif
      }
      uint32_t a[4], b[2];
      UNROLLED for (int r = 0; r < 4; r++) a[r] = to_tf32(x[r]);
      UNROLLED for (int r = 0; r < 2; r++) b[r] = to_tf32(y[r]);
#ifdef THREE_PRODUCTS
      uint32_t a_low[4], b_low[2];
      UNROLLED for (int r = 0; r < 4; r++) a_low[r] = to_tf32(x[r] - __uint_as_float(a[r]));
      UNROLLED for (int r = 0; r < 2; r++) b_low[r] = to_tf32(y[r] - __uint_as_float(b[r]));
      mma_tf32(acc, a_low, b[0], b[1]);
      mma_tf32(acc, a, b_low[0], b_low[1]);
#endif
      mma_tf32(acc, a, b[0], b[1]);
    }
    __syncwarp();
  }
  store_c(C + m0 * N + n0, N, acc);
}
