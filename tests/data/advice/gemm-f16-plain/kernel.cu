// nvcc -arch=sm_80 -ptx -lineinfo kernel.cu; with -DADVISED for advised.ptx
// C[M,N] (f32) = A[M,K] (f16) * B[N,K]^T (f16). 128x128x64 tiles, 2x4 warps, three cp.async stages.
// Tiles are plain row-major, so the eight rows of an ldmatrix share four banks.
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int BM = 128, BN = 128, BK = 64, STAGES = 3, THREADS = 256;
constexpr int PITCH = BK * 2;  // bytes from one tile row to the next
constexpr int TILE = BM * PITCH;

#ifdef ADVISED
__device__ __forceinline__ int place(int i) { return i ^ ((i >> 3) & 0x38); }
#else
__device__ __forceinline__ int place(int i) { return i; }
#endif

// Byte offset of a 16-byte chunk of a tile row.
__device__ __forceinline__ uint32_t tile_offset(int row, int chunk) {
  return place(row * BK + chunk * 8) * 2;
}

__device__ __forceinline__ void cp_async16(uint32_t dst, const void* src) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;\n" ::"r"(dst), "l"(src));
}
__device__ __forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;\n" ::); }
template <int N> __device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;\n" ::"n"(N) : "memory");
}
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&r)[4], uint32_t addr) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];\n"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(addr));
}
__device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\n"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm(const half* __restrict__ A, const half* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
  extern __shared__ __align__(128) char smem[];
  const uint32_t sA = (uint32_t)__cvta_generic_to_shared(smem);
  const uint32_t sB = sA + STAGES * TILE;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int wm = warp / 4 * 64, wn = warp % 4 * 32;
  A += (size_t)blockIdx.y * BM * K;
  B += (size_t)blockIdx.x * BN * K;

  auto load = [&](int kt) {
    const int stage = kt % STAGES;
#pragma unroll
    for (int i = 0; i < BM * 8 / THREADS; i++) {
      const int row = threadIdx.x / 8 + i * (THREADS / 8), chunk = threadIdx.x % 8;
      const int from = row * K + kt * BK + chunk * 8;
      cp_async16(sA + stage * TILE + tile_offset(row, chunk), A + from);
      cp_async16(sB + stage * TILE + tile_offset(row, chunk), B + from);
    }
  };

  float acc[4][4][4] = {};
  const int tiles = K / BK;
  for (int kt = 0; kt < STAGES - 1; kt++) {
    if (kt < tiles) load(kt);
    cp_async_commit();
  }
  for (int kt = 0; kt < tiles; kt++) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    if (kt + STAGES - 1 < tiles) load(kt + STAGES - 1);
    cp_async_commit();
    const int stage = kt % STAGES;
#pragma unroll
    for (int k = 0; k < BK / 16; k++) {
      uint32_t a[4][4], b[2][4];
#pragma unroll
      for (int m = 0; m < 4; m++)
        ldmatrix_x4(a[m], sA + stage * TILE + tile_offset(wm + m * 16 + lane % 16, k * 2 + lane / 16));
#pragma unroll
      for (int n = 0; n < 2; n++)
        ldmatrix_x4(b[n], sB + stage * TILE + tile_offset(wn + n * 16 + lane / 16 * 8 + lane % 8, k * 2 + lane / 8 % 2));
#pragma unroll
      for (int m = 0; m < 4; m++)
#pragma unroll
        for (int n = 0; n < 4; n++)
          mma(acc[m][n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
    }
  }

#pragma unroll
  for (int m = 0; m < 4; m++)
#pragma unroll
    for (int n = 0; n < 4; n++) {
      const int row = blockIdx.y * BM + wm + m * 16 + lane / 4;
      const int col = blockIdx.x * BN + wn + n * 8 + lane % 4 * 2;
      *(float2*)&C[(size_t)row * N + col] = make_float2(acc[m][n][0], acc[m][n][1]);
      *(float2*)&C[(size_t)(row + 8) * N + col] = make_float2(acc[m][n][2], acc[m][n][3]);
    }
}
