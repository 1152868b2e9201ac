// nvcc -arch=sm_80 -std=c++17 -O3 -lineinfo -ptx kernel.cu -o kernel.ptx
//
// Scaled products that leave the range of f32, a repeated wmma fragment whose copies differ, and equal sparse indices.
extern "C" __global__ void corners(const unsigned* bits, unsigned* out) {
  const unsigned lane = threadIdx.x;
  out += 24 * lane;
  const auto moderate = [&](int i) { return bits[32 * i + lane] & 0xbfffbfff | 0x30003000; };
  const auto with_exponent = [&](int i, unsigned e) { return bits[32 * i + lane] & 0x807fffff | (e + lane % 4) << 23; };

  const unsigned small[2] = {with_exponent(0, 60), with_exponent(1, 62)};
  const unsigned large[2] = {with_exponent(2, 189), with_exponent(3, 190)};
#define SCALED(i, a, b, factor) \
  asm("{ .reg .f32 m; mul.f32 m, %1, %2; mul.f32 %0, m, " factor "; }" : "=r"(out[i]) : "r"(a), "r"(b))
  SCALED(0, small[0], small[1], "8.0");
  SCALED(1, small[1], small[1], "0.5");
  SCALED(2, large[0], large[1], "0.125");
  SCALED(3, with_exponent(4, 0), large[0], "0.25");
  SCALED(4, with_exponent(5, 251), small[0], "4.0");
  SCALED(5, large[1], with_exponent(6, 0), "0.25");

  asm("wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7, %8, %9, %10, %11}, "
      "{%11, %10, %9, %8, %7, %6, %5, %4}, {%4, %5, %6, %7};"
      : "=r"(out[8]), "=r"(out[9]), "=r"(out[10]), "=r"(out[11])
      : "r"(moderate(0)), "r"(moderate(1)), "r"(moderate(2)), "r"(moderate(3)), "r"(moderate(4)), "r"(moderate(5)),
        "r"(moderate(6)), "r"(moderate(7)));

  asm("mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4, %5}, {%2, %3}, %6, 1;"
      : "=r"(out[12]), "=r"(out[13])
      : "r"(moderate(0)), "r"(moderate(1)), "r"(moderate(2)), "r"(moderate(3)), "r"(bits[512 + lane]));
  asm("mma.sp.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6, %7}, {%4, %5, %6, %7}, %8, 0;"
      : "=r"(out[16]), "=r"(out[17]), "=r"(out[18]), "=r"(out[19])
      : "r"(moderate(0)), "r"(moderate(1)), "r"(moderate(2)), "r"(moderate(3)), "r"(bits[512 + lane]));
}
