// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// Virtual calls, function pointers, recursion, a jump table, alloca, and initialised globals.
#include <alloca.h>

struct Shape {
  __device__ virtual unsigned area(unsigned scale) const = 0;
};
struct Square : Shape {
  unsigned side;
  __device__ Square(unsigned side) : side(side) {}
  __device__ unsigned area(unsigned scale) const override { return side * side * scale; }
};
struct Strip : Shape {
  __device__ unsigned area(unsigned scale) const override { return 3 * scale + 1; }
};
struct Mixed { char tag; short half; double wide; };

__device__ __noinline__ unsigned twice(unsigned x) { return 2 * x; }
__device__ __noinline__ unsigned flip(unsigned x) { return __brev(x); }
__device__ unsigned (*table[2])(unsigned) = {twice, flip};
__device__ int primes[2][4] = {{2, 3, 5}, {7, 11, 13, 17}};
__device__ int* middle = &primes[1][1];
__constant__ short weights[5] = {-1, 2, -3, 4, -5};
__device__ const char* words[2] = {"lane", "warp"};

__device__ __noinline__ unsigned measure(const Shape* shape, unsigned scale) { return shape->area(scale); }
__device__ __noinline__ Mixed bump(Mixed m, signed char by) { return {char(m.tag + by), short(m.half * by), m.wide + by}; }
__device__ unsigned is_odd(unsigned n);
__device__ __noinline__ unsigned is_even(unsigned n) { return n == 0 ? 1 : n + 3 * is_odd(n - 1); }
__device__ __noinline__ unsigned is_odd(unsigned n) { return n == 0 ? 0 : n ^ is_even(n - 1) * 5; }

__device__ __noinline__ unsigned scratch_sum(unsigned count, unsigned seed) {
  volatile unsigned* scratch = (unsigned*)alloca(4 * count);
  for (unsigned i = 0; i < count; i++) scratch[i] = seed >> i;
  unsigned sum = 0;
  for (unsigned i = 0; i < count; i++) sum = 3 * sum + scratch[(i * 7) % count];
  return sum;
}

__device__ unsigned jump(unsigned index, unsigned x) {
  asm("{ targets: .branchtargets A, B, C;\n brx.idx %1, targets;\n"
      "A: add.u32 %0, %0, 1;\n B: shl.b32 %0, %0, 2; bra END;\n C: not.b32 %0, %0;\n END: }"
      : "+r"(x) : "r"(index));
  return x;
}

extern "C" __global__ void calls(const unsigned* bits, unsigned* out) {
  const unsigned id = blockIdx.x * blockDim.x + threadIdx.x, x = bits[id];
  out += 8 * id;
  Square square(x % 100);
  Strip strip;
  out[0] = measure(x & 4 ? (Shape*)&square : &strip, id);
  out[1] = table[x & 1](x);
  out[2] = is_even(x % 6);
  out[3] = jump(x % 3, x);
  out[4] = primes[x & 1][x >> 30] + middle[int(x % 3) - 1] * weights[x % 5] + words[x >> 31][x & 3];
  const Mixed m = bump({char(x), short(x >> 8), double(x)}, x >> 24);
  out[5] = m.tag + m.half + unsigned(m.wide / 4);
  out[6] = scratch_sum(1 + x % 9, x);
  out[7] = __activemask();
}
