// A 32×32 transpose whose lanes read down a column of shared memory.
// nvcc -arch=sm_80 -ptx -lineinfo kernel.cu, and keep the path in the PTX's `.file` line relative.
extern "C" __global__ void transpose(const float* in, float* out) {
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y;
  tile[y][x] = in[y * 32 + x];
  __syncthreads();
  out[y * 32 + x] = tile[x][y];
}
