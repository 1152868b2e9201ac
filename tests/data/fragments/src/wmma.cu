// D = A B + C through the wmma API, one warp to a 16 x 16 tile. The accumulator starts from C.
#include <mma.h>

#include "warp.cuh"
using namespace nvcuda::wmma;

KERNEL gemm(const half* A, const half* B, const float* C, float* D, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
#ifdef WMMA_MAJOR
  fragment<matrix_b, 16, 16, 16, half, col_major> b;  // fault: wmma-major
#else
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
#endif
  fragment<accumulator, 16, 16, 16, float> acc;
  load_matrix_sync(acc, C + m0 * N + n0, N, mem_row_major);
  ROLLED for (int k = 0; k < K; k += 16) {
    load_matrix_sync(a, A + m0 * K + k, K);
    load_matrix_sync(b, B + k * N + n0, N);
    mma_sync(acc, a, b, acc);
  }
  store_matrix_sync(D + m0 * N + n0, acc, N, mem_row_major);
}
