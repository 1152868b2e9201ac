// Elementwise steps after a product, and conversions to and from narrow formats.
#include "vectors.cuh"

KERNEL sum_splits(const Vector<float>* __restrict__ parts, const Vector<float>* __restrict__ bias, Vector<half, 4>* out, int vectors, int splits) {
  Vector<float> sums = bias[global_thread() % vectors];
  for (int split = 0; split < splits; split++) {
    Vector<float> part = parts[split * gridDim.x * blockDim.x + global_thread()];
    for (int i = 0; i < 4; i++) sums.elements[i] += part[i];
  }
  Vector<half, 4> result;
  for (int i = 0; i < 4; i++) result.set(i, sums[i]);
  out[global_thread()] = result;
}

KERNEL swiglu_gradient(Bfloats* gates, Bfloats* values, const Bfloats* __restrict__ slopes, int vectors) {
  for (int i = global_thread(); i < vectors; i += gridDim.x * blockDim.x) {
    Bfloats gate = gates[i], value = values[i], slope = slopes[i];
    for (int j = 0; j < 8; j++) {
      float x = gate[j], sigmoid = 1 / (1 + __expf(-x));
      gate.set(j, slope[j] * value[j] * sigmoid * (1 + x * (1 - sigmoid)));
      value.set(j, slope[j] * x * sigmoid);
    }
    gates[i] = gate;
    values[i] = value;
  }
}

// Philox with seven rounds gives sixteen random bits for each element, and the mask is kept as a bit for each.
KERNEL bias_dropout_add(const Halves* __restrict__ in, const Halves* __restrict__ bias, Halves* residual, unsigned char* masks, int seed) {
  uint4 bits = {unsigned(global_thread())};
  for (unsigned round = 0; round < 7; round++) {
    bits = {__umulhi(0xcd9e8d57, bits.z) ^ bits.y ^ seed + round * 0x9e3779b9, 0xcd9e8d57 * bits.z,
            __umulhi(0xd2511f53, bits.x) ^ bits.w ^ round * 0xbb67ae85, 0xd2511f53 * bits.x};
  }
  Halves x = in[global_thread()], shift = bias[threadIdx.x], sum = residual[global_thread()];
  unsigned mask = 0;
  for (int i = 0; i < 8; i++) {
    bool is_kept = ((&bits.x)[i / 2] >> i % 2 * 16 & 0xffff) > 6553;
    sum.set(i, sum[i] + (is_kept ? (x[i] + shift[i]) * (1 / .9f) : 0));
    mask |= is_kept << i;
  }
  residual[global_thread()] = sum;
  masks[global_thread()] = mask;
}

// A square of 128×128 weights shares a scale.
KERNEL quantize_squares(const Bfloats* __restrict__ in, Vector<e4m3, 8>* codes, float* scales) {
  int vectors = gridDim.x * 16, at = (blockIdx.y * 128 + threadIdx.x / 16) * vectors + blockIdx.x * 16 + threadIdx.x % 16;
  Bfloats rows[8];
  float top = 1e-6f;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    rows[i] = in[at + 16 * i * vectors];
    for (int j = 0; j < 8; j++) top = fmaxf(top, fabsf(rows[i][j]));
  }
  float scale = 448 / block_max(top);
#pragma unroll
  for (int i = 0; i < 8; i++) {
    Vector<e4m3, 8> result;
    for (int j = 0; j < 8; j++) result.set(j, rows[i][j] * scale);
    codes[at + 16 * i * vectors] = result;
  }
  if (threadIdx.x == 0) scales[blockIdx.y * gridDim.x + blockIdx.x] = 1 / scale;
}

// Each 32 elements share a power of two, and are rounded to e2m1 by comparisons.
KERNEL pack_fp4(const Halves* in, unsigned* codes, unsigned char* exponents) {
  Halves x = in[global_thread()];
  float top = 1e-6f;
  for (int i = 0; i < 8; i++) top = fmaxf(top, fabsf(x[i]));
  for (int distance : {1, 2}) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
  unsigned exponent = (__float_as_uint(top) >> 23) - 2, word = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float size = fabsf(x[i]) * __uint_as_float(254 - exponent << 23);
    unsigned code = (size > .25f) + (size >= .75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5);
    word |= (code | (x[i] < 0) << 3) << 4 * i;
  }
  codes[global_thread()] = word;
  if (threadIdx.x % 4 == 0) exponents[global_thread() / 4] = exponent;
}

KERNEL expand_codebook(const uint2* __restrict__ codes, const float* __restrict__ levels, const float* __restrict__ scales, Bfloats* out) {
  __shared__ float table[16];
  if (threadIdx.x < 16) table[threadIdx.x] = levels[threadIdx.x];
  __syncthreads();
  uint2 words = codes[global_thread()];
  float scale = scales[global_thread() / 4];
  for (int i = 0; i < 2; i++) {
    Bfloats values;
    for (int j = 0; j < 8; j++) values.set(j, table[(&words.x)[i] >> 4 * j & 15] * scale);
    out[2 * global_thread() + i] = values;
  }
}

// Training in fp8 needs each matrix in both orders, and its largest element for the next step's scale.
KERNEL cast_and_transpose(const Vector<bf16, 4>* __restrict__ in, Vector<e4m3, 4>* straight, Vector<e4m3, 4>* turned, int* largest) {
  __shared__ __align__(4) e4m3 tile[64][68];
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  float top = 0;
  for (int i = 0; i < 64; i += 16) {
    int at = ((blockIdx.y * 64 + y + i) * gridDim.x + blockIdx.x) * 16 + x;
    Vector<bf16, 4> values = in[at];
    Vector<e4m3, 4> codes;
    for (int j = 0; j < 4; j++) {
      top = fmaxf(top, fabsf(values[j]));
      tile[4 * x + j][y + i] = codes.elements[j] = e4m3(64 * values[j]);
    }
    straight[at] = codes;
  }
  top = block_max(top);
  for (int i = 0; i < 64; i += 16) {
    turned[((blockIdx.x * 64 + y + i) * gridDim.y + blockIdx.y) * 16 + x] = *(Vector<e4m3, 4>*)&tile[y + i][4 * x];
  }
  if (threadIdx.x == 0) atomicMax(largest, __float_as_int(top));
}
