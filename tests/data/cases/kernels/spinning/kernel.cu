// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// A lock that lanes, warps and blocks contend for, and a sum that each block takes over from the one before.
extern "C" __global__ void spinning(const unsigned* bits, volatile unsigned* out) {
  unsigned* lock = (unsigned*)out;
  const unsigned x = bits[blockIdx.x * blockDim.x + threadIdx.x];
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  out[1] = out[1] + x;
  __threadfence();
  atomicExch(lock, 0);

  // Against the order of the grid, whose twelve blocks are all resident.
  __shared__ unsigned carried;
  volatile unsigned *flags = out + 16, *sums = out + 32;
  if (threadIdx.x == 0) {
    while (blockIdx.x + 1 < gridDim.x && flags[blockIdx.x + 1] == 0) __nanosleep(20);
    __threadfence();
    carried = sums[blockIdx.x + 1];
  }
  __syncthreads();
  if (threadIdx.x == 33) {
    sums[blockIdx.x] = 3 * carried + x;
    __threadfence();
    flags[blockIdx.x] = 1;
  }
}
