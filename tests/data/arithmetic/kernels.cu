// nvcc -arch=sm_80 -ptx -lineinfo kernels.cu, and keep the paths in the PTX's `.file` lines relative.
// Each kernel's last argument picks a variant. A comment such as `3: wrong-softmax` says that variant 3 has a finding
// of that kind with this line among its places. All other variants are right.
#include <math.h>

#include "../fragments/src/warp.cuh"

INLINE float across(float x, int lanes) { return __shfl_xor_sync(~0u, x, lanes); }

// 16 queries and 64 keys of 16 dimensions.
KERNEL attention(const half* Q, const half* K, const half* V, float* O, int variant) {
  uint32_t q[4];
  load_a(q, Q, 16);
  float out[4] = {}, top[2] = {-INFINITY, -INFINITY}, total[2] = {};
  ROLLED for (int key = 0; key < 64; key += 16) {
    float s[2][4] = {};
    UNROLLED for (int n = 0; n < 2; n++) {
      uint32_t k[2];
      load_b(k, K + (key + 8 * n) * 16, 16);
      mma(s[n], q, k[0], k[1]);
    }
    UNROLLED for (int r = 0; r < 2; r++) {
      float peak = top[r], sum = 0;
      UNROLLED for (int i = 0; i < 4; i++) {
        float& score = s[i / 2][2 * r + i % 2];
        const int column = key + i / 2 * 8 + c_col(i);
        if (variant == 7) score += 0.1f * (column - c_row(2 * r));
        if (variant == 6 && column >= 4 * quad() || variant == 8 && column > 4 * quad()) score = -INFINITY;
        peak = fmaxf(peak, score);
      }
      if (variant != 3) peak = fmaxf(peak, across(peak, 1));
      peak = fmaxf(peak, across(peak, 2));  // 3: wrong-softmax
      if (variant == 9) peak = 3;
      const float shrink = variant == 10 ? expf(top[r] - peak) : exp2f(top[r] - peak);  // 6: non-finite
      top[r] = peak;
      UNROLLED for (int i = 0; i < 4; i++) {
        float& score = s[i / 2][2 * r + i % 2];
        sum += score = variant == 10 ? expf(score - peak) : exp2f(score - peak);  // 6: non-finite
      }
      total[r] = (variant == 2 ? total[r] : total[r] * shrink) + sum;  // 2: wrong-softmax
      if (variant != 1) out[2 * r] *= shrink, out[2 * r + 1] *= shrink;
    }
    uint32_t p[4], v[2];
    UNROLLED for (int i = 0; i < 4; i++) p[i] = pack(s[i / 2][i % 2 * 2], s[i / 2][i % 2 * 2 + 1]);
    load_b_kn(v, V + key * 16, 16);
    mma(out, p, v[0], v[1]);  // 1: wrong-softmax
  }
  UNROLLED for (int r = 0; r < 2; r++) {
    total[r] += across(total[r], 1);  // 4: wrong-softmax
    if (variant != 4) total[r] += across(total[r], 2);
    if (variant == 5) total[r] += across(total[r], 1);  // 5: wrong-softmax
    if (variant == 11) total[r] += exp2f(0.5f - top[r]);
  }
  UNROLLED for (int e = 0; e < 4; e++) out[e] /= total[variant == 12 ? e % 2 : e / 2];  // 12: wrong-softmax
  store_c(O, 8, out);  // 12: wrong-softmax
}

// Four rows of 24 scores, with a warp for each.
KERNEL rows(const float* X, float* Y, int variant) {
  const int width = variant == 1 ? 25 : 24, at = blockIdx.x * 24 + lane_id();
  const float x = lane_id() < width ? X[at] : -INFINITY;  // 1: wrong-softmax
  float peak = x;
  UNROLLED for (int lanes = 1; lanes < 32; lanes *= 2) peak = fmaxf(peak, across(peak, lanes));
  const float weight = __expf(variant == 2 ? 200 * x : x - peak);  // 2: non-finite
  float total = weight;
  UNROLLED for (int lanes = 1; lanes < 32; lanes *= 2) total += across(total, lanes);
  const bool is_dropped = variant == 3 && lane_id() % 5 == 0;
  if (lane_id() < 24) Y[at] = is_dropped ? 0 : weight / total;
}

// C[16, 32] = A[16, 128] * w[32, 128]^T, where w = (W - Z) * S, and Z and S have an entry for each 32 k of a row.
KERNEL weights(const half* A, const int8_t* W, const half* S, const half* Z, float* C, int variant) {
  const int first = 8 * blockIdx.x, n = first + quad();
  float c[4] = {};
  ROLLED for (int k = 0; k < 128; k += 16) {
    const int row = variant == 1 ? first + 2 * in_quad() : variant == 2 ? first : n;
    const int group = variant == 3 ? k / 16 % 2 + k / 64 * 2 : variant == 5 ? k / 64 : k / 32;
    const half scale = S[row * 4 + group];  // 1, 2, 3, 4: wrong-scale
    const half zero = Z[row * 4 + (variant == 4 ? 0 : group)];
    uint32_t a[4], b[2];
    load_a(a, A + k, 128);
    UNROLLED for (int r = 0; r < 2; r++) {
      const int8_t* codes = W + n * 128 + k + 8 * r + 2 * in_quad();
      const half2 pair = __halves2half2((__int2half_rn(codes[0]) - zero) * scale, (__int2half_rn(codes[1]) - zero) * scale);
      b[r] = *(const uint32_t*)&pair;
    }
    mma(c, a, b[0], b[1]);
  }
  store_c(C + first, 32, c);
}

// C[32, 8] = A[32, 128] * B[8, 128]^T in int8, with a scale for each 32 k of a row of A.
KERNEL groups(const int8_t* A, const int8_t* B, const float* S, float* C, int variant) {
  const int top = 16 * blockIdx.x;
  float c[4] = {};
  ROLLED for (int k = 0; k < 128; k += 32) {
    uint32_t a[4];
    int part[4] = {};
    UNROLLED for (int r = 0; r < 4; r++) a[r] = word(A + (top + quad() + r % 2 * 8) * 128 + k + r / 2 * 16 + 4 * in_quad());
    const int8_t* b = B + quad() * 128 + (variant == 4 ? 0 : k) + 4 * in_quad();
    mma_s8(part, a, word(b), word(b + 16));  // 4: wrong-fragment
    UNROLLED for (int e = 0; e < 4; e++) {
      const int row = variant == 2 ? quad() + e % 2 * 8 : variant == 3 ? quad() : c_row(e);
      const float scale = S[(top + row) * 4 + k / 32];  // 1, 2, 3: wrong-scale
      c[e] = variant == 1 ? (c[e] + part[e]) * scale : c[e] + part[e] * scale;
    }
  }
  store_c(C + top * 8, 8, c);
}

// Y[i] = X[i]² + X[31 - i], through shared memory.
KERNEL staging(const float* X, float* Y, int variant) {
  __shared__ float tile[64];
  if (variant == 2) tile[lane_id()] = 0;
  __syncwarp();
  tile[lane_id()] = X[lane_id()] * X[lane_id()];  // 1: lost-write
  __syncwarp();
  tile[(variant == 1 ? 0 : 32) + 31 - lane_id()] = X[lane_id()];
  __syncwarp();
  Y[lane_id()] = tile[lane_id()] + tile[variant == 1 ? lane_id() : 32 + lane_id()];
}

// Copies a row of a matrix whose rows are 1,100,000,000 elements apart.
KERNEL offsets(const float* X, float* Y, int variant) {
  const int start = variant * 1100000000 + lane_id();  // 2: out-of-bounds
  if (variant != 1) Y[lane_id()] = X[start];
}

// Rows of 64 scores. The sum of the first 32 goes into two partial sums, each of which has to take half of it.
KERNEL partial_sums(const float* X, float* Y, int variant) {
  const int at = blockIdx.x * 64 + lane_id();
  const float first = __expf(X[at]), second = __expf(X[at + 32]);
  const float start = first * (variant == 1 ? 1.0f : 0.5f);
  float total = __fadd_rn(start, second) + start;
  UNROLLED for (int lanes = 1; lanes < 32; lanes *= 2) total += across(total, lanes);  // 1: wrong-softmax
  Y[at] = first / total, Y[at + 32] = second / total;  // 1: wrong-softmax
}
