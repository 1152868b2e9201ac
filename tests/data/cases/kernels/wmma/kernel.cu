// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// wmma on 4-bit, 1-bit and f64 operands, and every way of ptxas to lower a tile in shared memory.
#include <mma.h>
using namespace nvcuda::wmma;
using experimental::precision::b1;
using experimental::precision::s4;
using experimental::precision::u4;

__shared__ __align__(128) unsigned tile[2048], result[2048];

// Multiplies two tiles of `tile` onto a third, and copies the result out through shared memory.
template <int M, int N, int K, class In, class Stored, class A, class B, class Sum, class Multiply>
__device__ void product(unsigned* out, unsigned pitch, layout_t order, Multiply multiply) {
  fragment<matrix_a, M, N, K, In, A> a;
  fragment<matrix_b, M, N, K, In, B> b;
  fragment<accumulator, M, N, K, Sum> c;
  load_matrix_sync(a, (const Stored*)tile, pitch);
  load_matrix_sync(b, (const Stored*)(tile + 512), pitch);
  load_matrix_sync(c, (const Sum*)(tile + 1024), 32, order);
  multiply(c, a, b);
  store_matrix_sync((Sum*)result, c, 40, order);
  __syncwarp();
  for (int i = threadIdx.x; i < 256; i += 32) {
    unsigned folded = 0;
    for (int j = i; j < 2048; j += 256) folded = 3 * folded + ((volatile unsigned*)result)[j];
    out[i] = folded;
  }
  __syncwarp();
}

extern "C" __global__ void wmma(const unsigned* bits, unsigned* out) {
  // Without the top bit of any exponent, the same words are moderate numbers in every type.
  for (int i = threadIdx.x; i < 2048; i += 32) tile[i] = bits[i] & 0xbfffbfff | 0x30003000, result[i] = 0;
  __syncwarp();
  const auto plain = [](auto& c, auto& a, auto& b) { mma_sync(c, a, b, c); };
  const auto clamped = [](auto& c, auto& a, auto& b) { mma_sync(c, a, b, c, true); };
  const auto with_xor = [](auto& c, auto& a, auto& b) { bmma_sync(c, a, b, c); };
  const auto with_and = [](auto& c, auto& a, auto& b) { bmma_sync(c, a, b, c, experimental::bmmaBitOpAND); };
  product<8, 8, 32, s4, int, row_major, col_major, int>(out, 256, mem_row_major, plain);
  product<8, 8, 32, u4, int, row_major, col_major, int>(out + 256, 96, mem_col_major, clamped);
  product<8, 8, 128, b1, int, row_major, col_major, int>(out + 512, 512, mem_row_major, with_xor);
  product<8, 8, 128, b1, int, row_major, col_major, int>(out + 768, 128, mem_row_major, with_and);
  product<8, 8, 4, double, double, row_major, col_major, double>(out + 1024, 16, mem_row_major, plain);
  product<8, 8, 4, double, double, col_major, row_major, double>(out + 1280, 8, mem_col_major, plain);
  product<16, 16, 16, half, half, col_major, row_major, half>(out + 1536, 32, mem_col_major, plain);
  product<32, 8, 16, half, half, row_major, col_major, float>(out + 1792, 16, mem_col_major, plain);
  product<8, 32, 16, half, half, col_major, row_major, half>(out + 2048, 40, mem_row_major, plain);
  product<16, 16, 16, signed char, signed char, col_major, row_major, int>(out + 2304, 64, mem_row_major, plain);
  product<8, 32, 16, unsigned char, unsigned char, row_major, col_major, int>(out + 2560, 32, mem_row_major, plain);
  product<16, 16, 8, precision::tf32, float, col_major, col_major, float>(out + 2816, 16, mem_row_major, plain);
}
