// The instructions of hand-written tensor-core kernels: cp.async, ldmatrix and mma.
#include <type_traits>

#include "vectors.cuh"

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

__device__ inline void copy_or_clear(void* to, const void* from, bool is_inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

__device__ inline uint4 load_matrices(const void* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(shared_address(row)) : "memory");
  return m;
}

__device__ inline uint4 load_transposed(const void* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(shared_address(row)) : "memory");
  return m;
}

#define MMA(form, sum)                                                                                  \
  asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

// A tile of 16×8 sums, over 32 bytes of depth.
template <typename T, typename Sum>
__device__ void mma(Sum (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  if constexpr (std::is_same_v<T, half>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  else if constexpr (std::is_same_v<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
}

__device__ inline unsigned pack_halves(float low, float high) {
  half2 pair = __floats2half2_rn(low, high);
  return *(unsigned*)&pair;
}
