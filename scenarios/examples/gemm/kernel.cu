// nvcc -arch=sm_80 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
// nvcc -arch=sm_80 -O3 -lineinfo -ptx -DSWIZZLE kernel.cu -o swizzled.ptx
//
// C[M,N] = A[M,K] * B[N,K]^T, from f16 to f32. A block computes 64x64 of C, and each of its four warps 16 rows.

// The address of a 16-byte chunk of a tile's row. Rows are 128 bytes, so without the swizzle a column of chunks lies
// in the same four banks.
__device__ unsigned chunk_address(const uint4* tile, int row, int chunk) {
#ifdef SWIZZLE
  chunk ^= row % 8;
#endif
  return __cvta_generic_to_shared(tile + 8 * row + chunk);
}

__device__ void copy_async(unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
}

__device__ void ldmatrix(unsigned (&r)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

__device__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

extern "C" __global__ void gemm(const short* A, const short* B, float* C, int N, int K) {
  __shared__ uint4 tileA[64 * 8], tileB[64 * 8];
  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sums[8][4] = {};

  for (int first = 0; first < K; first += 64) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const unsigned row = 16 * i + threadIdx.x / 8, chunk = threadIdx.x % 8;
      copy_async(chunk_address(tileA, row, chunk), A + (64 * blockIdx.y + row) * K + first + 8 * chunk);
      copy_async(chunk_address(tileB, row, chunk), B + (64 * blockIdx.x + row) * K + first + 8 * chunk);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    for (int k = 0; k < 4; k++) {
      unsigned a[4], b[4];
      ldmatrix(a, chunk_address(tileA, 16 * warp + lane % 16, 2 * k + lane / 16));
      for (int n = 0; n < 4; n++) {
        ldmatrix(b, chunk_address(tileB, 16 * n + lane % 16, 2 * k + lane / 16));
        mma(sums[2 * n], a, b[0], b[2]);
        mma(sums[2 * n + 1], a, b[1], b[3]);
      }
    }
    __syncthreads();
  }

  C += (64 * blockIdx.y + 16 * warp + lane / 4) * N + 64 * blockIdx.x + 2 * (lane % 4);
  for (int n = 0; n < 8; n++) {
    *(float2*)(C + 8 * n) = {sums[n][0], sums[n][1]};
    *(float2*)(C + 8 * N + 8 * n) = {sums[n][2], sums[n][3]};
  }
}
