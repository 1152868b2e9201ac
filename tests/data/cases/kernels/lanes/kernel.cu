// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// Lanes that meet across branches, a partial warp, special registers, and what the hardware does where PTX is silent.
#define SPECIAL(name) ({ unsigned value; asm volatile("mov.u32 %0, %%" name ";" : "=r"(value)); value; })

__constant__ unsigned zero;

extern "C" __global__ void lanes(const unsigned* bits, unsigned* out) {
  __shared__ volatile unsigned word, small[3];
  const unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, lane = t % 32;
  const unsigned id = (blockIdx.y * gridDim.x + blockIdx.x) * 45 + t, x = bits[id];
  out += 12 * id;
  out[0] = SPECIAL("laneid") | SPECIAL("nwarpid") << 8 | SPECIAL("dynamic_smem_size") << 16;
  out[1] = SPECIAL("lanemask_lt") + 3 * SPECIAL("lanemask_ge") + 5 * SPECIAL("lanemask_eq");
  out[2] = SPECIAL("total_smem_size") | __cvta_generic_to_shared((void*)small) << 16;

  // The second warp has 13 lanes.
  out[3] = __ballot_sync(~0u, x & 1);
  out[4] = __shfl_down_sync(~0u, x, 4);
  if (x & 2) {
    asm volatile("shfl.sync.idx.b32 %0, %1, 3, 31, -1;" : "=r"(out[5]) : "r"(x + 1));
  } else {
    asm volatile("{ shfl.sync.idx.b32 %0, %1, 7, 31, -1; }" : "=r"(out[6]) : "r"(x * 3));
  }
  const unsigned peers = __match_any_sync(~0u, x % 3);
  out[7] = __reduce_add_sync(peers, x);

  __syncwarp();
  if (t < 32) word = x;
  small[t % 3] = 0;
  __syncthreads();
  out[8] = word;

  unsigned local[4] = {x, x + 1, x + 2, x + 3};
  const void* pointers[4] = {local + x % 4, (const void*)&word, bits, &zero};
  const void* p = pointers[x >> 30];
  out[9] = __isGlobal(p) | __isShared(p) << 1 | __isLocal(p) << 2 | __isConstant(p) << 3;
  out[10] = *(const unsigned*)p;

  if (lane % 4 == 1) return;
  out[11] = __syncthreads_count(1) + __ballot_sync(~0u, true);
}
