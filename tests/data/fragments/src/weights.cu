// C = A W^T with operands in packed forms, one warp to a 16 x 8 tile.
#include "warp.cuh"

// W is [N, K / 8] words of int4, with a scale for each 32 k. Of four words, word t holds k = 8 i + 2 t in nibble i
// and the next k in nibble i + 4, so a mask and a magic constant make an f16 pair.
KERNEL int4_weights(const half* A, const uint32_t* W, const half* scales, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 32) {
    uint32_t packed = W[((n0 + quad()) * K + k) / 8 + in_quad()], a[4], b[4];
    half2 scale = __half2half2(scales[((n0 + quad()) * K + k) / 32]);
    UNROLLED for (int i = 0; i < 4; i++) {
      uint32_t biased = (packed >> 4 * i & 0x000f000f) | 0x64006400;
      half2 pair = (*(half2*)&biased - __float2half2_rn(1032)) * scale;
      b[i] = word(&pair);
    }
    UNROLLED for (int s = 0; s < 2; s++) {
      load_a(a, A + m0 * K + k + s * 16, K);
      mma(acc, a, b[2 * s], b[2 * s + 1]);
    }
  }
  store_c(C + m0 * N + n0, N, acc);
}

// W is [N / 8, K / 16, 32, 4]: the four f16 of each lane's operand lie together.
KERNEL fragment_order(const half* A, const uint2* W, float* C, int N, int K) {
  int m0 = blockIdx.y * 16;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 16) {
    uint32_t a[4];
    load_a(a, A + m0 * K + k, K);
    uint2 b = W[(blockIdx.x * K + k) / 16 * 32 + lane_id()];
    mma(acc, a, b.x, b.y);
  }
  store_c(C + m0 * N + blockIdx.x * 8, N, acc);
}

// A is [M, K / 2], two of every four elements; `kept` is [M, K / 16] and gives their places, two bits each.
KERNEL sparse(const half* A, const uint16_t* kept, const half* W, float* C, int N, int K) {
  int m0 = blockIdx.y * 16, n0 = blockIdx.x * 8;
  float acc[4] = {};
  ROLLED for (int k = 0; k < K; k += 32) {
    uint32_t a[4], b[4];
    load_a(a, A + (m0 * K + k) / 2, K / 2);
    UNROLLED for (int s = 0; s < 2; s++) load_b(b + 2 * s, W + n0 * K + k + s * 16, K);
    const uint16_t* places = kept + ((m0 + quad()) * K + k) / 16 + in_quad() % 2;
    mma_sparse(acc, a, b, places[0] | uint32_t(places[8 * K / 16]) << 16);
  }
  store_c(C + m0 * N + n0, N, acc);
}
