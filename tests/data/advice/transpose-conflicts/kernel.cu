// nvcc -arch=sm_80 -ptx -lineinfo kernel.cu; with -DADVISED for advised.ptx
// out[cols,rows] = in[rows,cols]^T through a 32x32 tile, with blocks of 32x8 threads.
// A column of the tile lies in one bank.
#ifdef ADVISED
__device__ __forceinline__ int place(int i) { return i ^ ((i >> 5) & 0x1f); }
#else
__device__ __forceinline__ int place(int i) { return i; }
#endif

extern "C" __global__ void transpose(const float* in, float* out, int rows, int cols) {
  __shared__ float tile[32 * 32];
  const int r0 = blockIdx.y * 32, c0 = blockIdx.x * 32;
  const int x = threadIdx.x;
#pragma unroll
  for (int i = 0; i < 32; i += 8) {
    const int y = threadIdx.y + i;
    if (r0 + y < rows && c0 + x < cols) tile[place(y * 32 + x)] = in[(r0 + y) * cols + c0 + x];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 32; i += 8) {
    const int y = threadIdx.y + i;
    if (c0 + y < cols && r0 + x < rows) out[(c0 + y) * rows + r0 + x] = tile[place(x * 32 + y)];
  }
}
