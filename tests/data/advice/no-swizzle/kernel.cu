// nvcc -arch=sm_80 -ptx -lineinfo kernel.cu; with -DADVISED for advised.ptx
// C[M, N] = A[M, K] * B[K, N] in f16. Four warps make a 32 x 64 tile of C, 16 x 32 each.
#include "warp_ops.cuh"

constexpr int BM = 32, BN = 64, BK = 64, STAGES = 3;
constexpr int A_TILE = BM * BK, B_TILE = BK * BN;

#ifdef ADVISED
__device__ __forceinline__ int place(int i) { return i ^ ((i >> 3) & 0x38); }
#else
__device__ __forceinline__ int place(int i) { return i; }
#endif

// Where the 16-byte chunk `chunk` of row `row` lies in a tile of A, and in a tile of B or C.
DEVICE int a_offset(int row, int chunk) { return place(row * BK + chunk * 8); }
DEVICE int b_offset(int row, int chunk) { return place(row * BN + chunk * 8); }

extern "C" __global__ void gemm(const half* A, const half* B, half* C, int M, int N, int K) {
  extern __shared__ __align__(128) half smem[];
  half* sA = smem;
  half* sB = smem + STAGES * A_TILE;
  const int tid = threadIdx.x, lane = tid % 32, warp = tid / 32;
  const int m0 = blockIdx.y * BM, n0 = blockIdx.x * BN;
  const int wm = warp / 2 * 16, wn = warp % 2 * 32;
  const int tiles = (K + BK - 1) / BK;

  auto load_tile = [&](int t) {
    half* toA = sA + t % STAGES * A_TILE;
    half* toB = sB + t % STAGES * B_TILE;
    for (int i = 0; i < BM / 16; i++) {
      const int row = i * 16 + tid / 8, m = m0 + row, ka = t * BK + tid % 8 * 8;
      cp_async16(toA + a_offset(row, tid % 8), A + m * K + ka);
    }
    for (int i = 0; i < BK / 16; i++) {
      const int row = i * 16 + tid / 8, kb = t * BK + row;
      cp_async16(toB + b_offset(row, tid % 8), B + kb * N + n0 + tid % 8 * 8);
    }
  };

#pragma unroll 1
  for (int t = 0; t < STAGES - 1; t++) {
    load_tile(t);
    cp_async_commit();
  }

  float acc[4][4] = {};
#pragma unroll 1
  for (int t = 0; t < tiles; t++) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    if (t + STAGES - 1 < tiles) load_tile(t + STAGES - 1);
    cp_async_commit();

    const half* tileA = sA + t % STAGES * A_TILE;
    const half* tileB = sB + t % STAGES * B_TILE;
#pragma unroll 1
    for (int kk = 0; kk < BK / 16; kk++) {
      uint32_t a[4], b[4];
      ldmatrix_x4(a, tileA + a_offset(wm + lane % 16, kk * 2 + lane / 16));
      for (int j = 0; j < 2; j++) {
        ldmatrix_x4_trans(b, tileB + b_offset(kk * 16 + lane % 16, wn / 8 + j * 2 + lane / 16));
        mma(acc[2 * j], a, b[0], b[1]);
        mma(acc[2 * j + 1], a, b[2], b[3]);
      }
    }
  }

  // The tile of C goes through shared memory, so that each thread stores 16 bytes at a time.
  half* sC = smem;
  __syncthreads();
  for (int j = 0; j < 4; j++) {
    const int row = wm + lane / 4, chunk = wn / 8 + j, col = lane % 4 * 2;
    *(uint32_t*)(sC + b_offset(row, chunk) + col) = pack(acc[j][0], acc[j][1]);
    *(uint32_t*)(sC + b_offset(row + 8, chunk) + col) = pack(acc[j][2], acc[j][3]);
  }
  __syncthreads();
  for (int i = 0; i < 2; i++) {
    const int row = i * 16 + tid / 8, chunk = tid % 8;
    *(uint4*)(C + (m0 + row) * N + n0 + chunk * 8) = *(const uint4*)(sC + b_offset(row, chunk));
  }
}
