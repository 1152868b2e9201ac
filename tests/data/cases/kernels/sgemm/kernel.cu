// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// A GEMM without tensor cores, 64x64x32, whose scalar shared loads ptxas merges.
extern "C" __global__ void sgemm(const float* x, float* out) {
  __shared__ float a[16][64], b[16][64];
  const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
  float sums[4][4] = {};
  for (int first = 0; first < 32; first += 16) {
    for (int i = 0; i < 4; i++) {
      a[threadIdx.x % 4 * 4 + i][threadIdx.x / 4] = x[threadIdx.x / 4 * 32 + first + threadIdx.x % 4 * 4 + i];
      b[threadIdx.x / 16][column + i] = x[2048 + (first + threadIdx.x / 16) * 64 + column + i];
    }
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += a[k][row + i] * b[k][column + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) out[(row + i) * 64 + column + j] = sums[i][j];
}
