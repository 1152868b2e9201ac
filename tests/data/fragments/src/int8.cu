// C = A B^T from int8 to int32, one warp to a 16 x 16 tile. ldmatrix moves the bytes in pairs, as if they were f16.
#include "warp.cuh"

INLINE int at(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

KERNEL gemm(const int8_t* A, const int8_t* B, int* C, int N, int K) {
  __shared__ __align__(128) int8_t sA[16 * 128], sB[16 * 128];
  int lane = lane_id(), m0 = blockIdx.y * 16, n0 = blockIdx.x * 16, acc[2][4] = {};
  ROLLED for (int k0 = 0; k0 < K; k0 += 128) {
    ROLLED for (int row = lane / 8; row < 16; row += 4) {
      int chunk = lane % 8, k = k0 + chunk * 16;
      cp_async(sA + at(row, chunk), A + (m0 + row) * K + k);
#ifdef INT8_SWIZZLE_ON_READ_ONLY
      cp_async(sB + row * 128 + chunk * 16, B + (n0 + row) * K + k);  // fault: int8-swizzle-on-read-only
#else
      cp_async(sB + at(row, chunk), B + (n0 + row) * K + k);
#endif
    }
    commit();
    wait<0>();
    __syncwarp();
    ROLLED for (int s = 0; s < 4; s++) {
      uint32_t a[4], b[4];
#if defined(INT8_EXTRA_TRANS)
      ldmatrix_trans(a, sA + at(lane % 16, s * 2 + lane / 16));  // fault: int8-extra-trans
#elif defined(INT8_ROWS_MISORDERED)
      ldmatrix(a, sA + at(lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));  // fault: int8-rows-misordered
#else
      ldmatrix(a, sA + at(lane % 16, s * 2 + lane / 16));
#endif
#ifdef INT8_SWIZZLE_ON_READ_ONLY
      ldmatrix(b, sB + at(lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));  // fault: int8-swizzle-on-read-only
#else
      ldmatrix(b, sB + at(lane % 8 + lane / 16 * 8, s * 2 + lane / 8 % 2));
#endif
#ifdef INT8_REGISTERS_EXCHANGED
      UNROLLED for (int h = 0; h < 2; h++) mma_s8(acc[h], a, b[h], b[h + 2]);  // fault: int8-registers-exchanged
#else
      UNROLLED for (int h = 0; h < 2; h++) mma_s8(acc[h], a, b[2 * h], b[2 * h + 1]);
#endif
    }
    __syncwarp();
  }
  UNROLLED for (int h = 0; h < 2; h++) store_c(C + m0 * N + n0 + h * 8, N, acc[h]);
}
