// Inline PTX, and the plain ways to load and store the fragments of an m16n8k16 product.
#pragma once
#include <cuda_fp16.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define ROLLED _Pragma("unroll 1")
#define UNROLLED _Pragma("unroll")

INLINE int lane_id() { return threadIdx.x % 32; }
INLINE int warp_id() { return threadIdx.x / 32; }
INLINE int quad() { return lane_id() / 4; }
INLINE int in_quad() { return lane_id() % 4; }
INLINE uint32_t shared_address(const void* p) { return __cvta_generic_to_shared(p); }
INLINE uint32_t word(const void* p) { return *(const uint32_t*)p; }

// Copies 16 bytes, or writes 16 zeros.
INLINE void cp_async(void* to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
}
INLINE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void wait() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

INLINE void ldmatrix(uint32_t* r, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}
INLINE void ldmatrix_trans(uint32_t* r, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}
INLINE uint32_t movmatrix(uint32_t x) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(x));
  return x;
}

#define MMA(name, form, Sum, sum)                                                                               \
  INLINE void name(Sum* c, const uint32_t* a, uint32_t b0, uint32_t b1) {                                       \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
                 : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                               \
  }
MMA(mma, "m16n8k16.row.col.f32.f16.f16.f32", float, "+f")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32", float, "+f")
MMA(mma_s8, "m16n8k32.row.col.s32.s8.s8.s32", int, "+r")

INLINE void mma_sparse(float* c, const uint32_t* a, const uint32_t* b, uint32_t metadata) {
  asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata));
}

INLINE uint32_t to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
INLINE uint32_t pack(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  return bits;
}

// The place of accumulator register e in its 16 x 8 tile.
INLINE int c_row(int e) { return quad() + e / 2 * 8; }
INLINE int c_col(int e) { return in_quad() * 2 + e % 2; }

INLINE void load_a(uint32_t* a, const half* tile, int pitch) {
  UNROLLED for (int r = 0; r < 4; r++) a[r] = word(tile + (quad() + r % 2 * 8) * pitch + r / 2 * 8 + in_quad() * 2);
}
// From a tile stored [n, k].
INLINE void load_b(uint32_t* b, const half* tile, int pitch) {
  UNROLLED for (int r = 0; r < 2; r++) b[r] = word(tile + quad() * pitch + r * 8 + in_quad() * 2);
}
// From a tile stored [k, n].
INLINE void load_b_kn(uint32_t* b, const half* tile, int pitch) {
  UNROLLED for (int r = 0; r < 2; r++) {
    const uint16_t* p = (const uint16_t*)tile + (r * 8 + in_quad() * 2) * pitch + quad();
    b[r] = p[0] | uint32_t(p[pitch]) << 16;
  }
}
template <class T> INLINE void store_c(T* tile, int pitch, const T* c) {
  UNROLLED for (int e = 0; e < 4; e++) tile[c_row(e) * pitch + c_col(e)] = c[e];
}

// Adds k in begin..end of 16 rows of A times 8 rows of B to c.
INLINE void product(float* c, const half* A, const half* B, int pitch, int begin, int end) {
  ROLLED for (int k = begin; k < end; k += 16) {
    uint32_t a[4], b[2];
    load_a(a, A + k, pitch);
    load_b(b, B + k, pitch);
    mma(c, a, b[0], b[1]);
  }
}
