// O = softmax(Q K^T / sqrt(D)) V with an online softmax, one warp to 16 queries. Buffers are [heads, S, D], and
// `group` query heads share a key head. With CAUSAL a query sees no later key.
#include "warp.cuh"

constexpr int D = 32, PITCH = D + 8;

KERNEL attention(const half* Q, const half* K, const half* V, half* O, int S, int group) {
  __shared__ __align__(16) half sK[16 * PITCH], sV[16 * PITCH];
  int lane = lane_id(), q0 = blockIdx.x * 32 + warp_id() * 16, head = blockIdx.y;
  uint32_t q[2][4];
  UNROLLED for (int s = 0; s < 2; s++) load_a(q[s], Q + (head * S + q0) * D + s * 16, D);
  float out[4][4] = {}, top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
#ifdef CAUSAL
  int end = blockIdx.x * 32 + 32;
#else
  int end = S;
#endif
  ROLLED for (int k0 = 0; k0 < end; k0 += 16) {
    int row = threadIdx.x / 4, d = threadIdx.x % 4 * 8, from = (head / group * S + k0 + row) * D + d;
    cp_async(sK + row * PITCH + d, K + from);
    cp_async(sV + row * PITCH + d, V + from);
    commit();
    wait<0>();
    __syncthreads();
    float p[2][4] = {};
    uint32_t b[4];
    UNROLLED for (int h = 0; h < 2; h++) {
      ldmatrix(b, sK + (h * 8 + lane % 8) * PITCH + lane / 8 * 8);
      UNROLLED for (int s = 0; s < 2; s++) mma(p[h], q[s], b[2 * s], b[2 * s + 1]);
      UNROLLED for (int e = 0; e < 4; e++) {
        p[h][e] *= rsqrtf(D);
#ifdef CAUSAL
        if (k0 + h * 8 + c_col(e) > q0 + c_row(e)) p[h][e] = -INFINITY;
#endif
      }
    }
    UNROLLED for (int r = 0; r < 2; r++) {
      float now = top[r];
      UNROLLED for (int i = 0; i < 4; i++) now = fmaxf(now, p[i / 2][2 * r + i % 2]);
      UNROLLED for (int step = 1; step < 4; step *= 2) now = fmaxf(now, __shfl_xor_sync(~0u, now, step));
      float decay = __expf(top[r] - now);
      top[r] = now;
      sum[r] *= decay;
      UNROLLED for (int i = 0; i < 8; i++) out[i / 2][2 * r + i % 2] *= decay;
      UNROLLED for (int i = 0; i < 4; i++) sum[r] += p[i / 2][2 * r + i % 2] = __expf(p[i / 2][2 * r + i % 2] - now);
    }
    uint32_t a[4];
    UNROLLED for (int r = 0; r < 4; r++) {
#ifdef REPACK
      a[r] = pack(p[r / 2][r % 2], p[r / 2][r % 2 + 2]);  // fault: repack
#else
      a[r] = pack(p[r / 2][r % 2 * 2], p[r / 2][r % 2 * 2 + 1]);
#endif
    }
    UNROLLED for (int j = 0; j < 2; j++) {
      ldmatrix_trans(b, sV + lane % 16 * PITCH + j * 16 + lane / 16 * 8);
      UNROLLED for (int h = 0; h < 2; h++) mma(out[2 * j + h], a, b[2 * h], b[2 * h + 1]);
    }
    __syncthreads();
  }
  UNROLLED for (int r = 0; r < 2; r++) {
    UNROLLED for (int step = 1; step < 4; step *= 2) sum[r] += __shfl_xor_sync(~0u, sum[r], step);
    half* to = O + (head * S + q0 + c_row(2 * r)) * D + c_col(0);
    UNROLLED for (int j = 0; j < 4; j++)
      *(uint32_t*)(to + j * 8) = pack(out[j][2 * r] / sum[r], out[j][2 * r + 1] / sum[r]);
  }
}
