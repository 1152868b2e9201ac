// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// Named barriers between a producer and a consumer, reducing barriers, and an mbarrier behind cp.async.
__device__ unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

extern "C" __global__ void barriers(const unsigned* bits, unsigned* out) {
  __shared__ unsigned slot[64], stage[2][128];
  __shared__ unsigned long long landed;
  const unsigned t = threadIdx.x, x = bits[blockIdx.x * 128 + t], at = shared_address(&landed);
  out += 4 * (blockIdx.x * 128 + t);

  unsigned sum = 0;
  for (int round = 0; round < 5; round++) {
    if (t < 64) {
      slot[t] = x >> round;
      asm volatile("bar.arrive 1, 128; bar.sync 2, 128;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 128;" ::: "memory");
      sum = 3 * sum + slot[127 - t];
      asm volatile("bar.arrive 2, 128;" ::: "memory");
    }
  }
  out[0] = sum;
  out[1] = __syncthreads_count(x & 1) | __syncthreads_and(x != 0) << 8 | __syncthreads_or(x < 1 << 25) << 9;

  if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 128;" ::"r"(at) : "memory");
  __syncthreads();
  sum = 0;
  for (int round = 0; round < 4; round++) {
    unsigned long long state;
    unsigned done;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;\n cp.async.mbarrier.arrive.shared.b64 [%2];"
                 ::"r"(shared_address(&stage[round % 2][t])), "l"(bits + 256 * round + t), "r"(at) : "memory");
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(at) : "memory");
    do {
      if (round % 2) {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(at), "l"(state) : "memory");
      } else {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(at) : "memory");
      }
    } while (!done);
    sum = 5 * sum + stage[round % 2][127 - t];
  }
  out[2] = sum;

  __syncthreads();
  if (t == 0) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.noComplete.shared.b64 state, [%1], 28;\n"
                 "mbarrier.arrive_drop.noComplete.shared.b64 state, [%1], 3;\n"
                 "mbarrier.pending_count.b64 %0, state; mbarrier.inval.shared.b64 [%1]; }"
                 : "=r"(out[3]) : "r"(at) : "memory");
  }
}
