// Attention's gradients for 16 keys to a warp: dV = P^T dO, dK = dS^T Q and dQ += dS K, where P = exp(Q K^T / 4 - L)
// and dS = P (dO V^T - delta). P is transposed by movmatrix, and dS through shared memory.
#include "warp.cuh"

constexpr int D = 16, PITCH = 24;

KERNEL backward(const half* Q, const half* K, const half* V, const half* dO, const float* L, const float* delta,
                float* dQ, float* dK, float* dV, int S) {
  __shared__ __align__(16) half tile[16 * PITCH];
  int lane = lane_id(), k0 = blockIdx.x * 16;
  float dk[2][4] = {}, dv[2][4] = {};
  ROLLED for (int q0 = 0; q0 < S; q0 += 16) {
    uint32_t p_t[4], ds[4], ds_t[4], b[2];
    UNROLLED for (int h = 0; h < 2; h++) {
      float p[4] = {}, dp[4] = {};
      product(p, Q + q0 * D, K + (k0 + h * 8) * D, D, 0, D);
      product(dp, dO + q0 * D, V + (k0 + h * 8) * D, D, 0, D);
      UNROLLED for (int e = 0; e < 4; e++) {
        p[e] = __expf(p[e] / 4 - L[q0 + c_row(e)]);
        dp[e] = p[e] * (dp[e] - delta[q0 + c_row(e)]);
      }
      UNROLLED for (int r = 0; r < 2; r++) {
        p_t[2 * r + h] = movmatrix(pack(p[2 * r], p[2 * r + 1]));
        ds[2 * h + r] = pack(dp[2 * r], dp[2 * r + 1]);
        *(uint32_t*)(tile + c_row(2 * r) * PITCH + h * 8 + c_col(0)) = ds[2 * h + r];
      }
    }
    __syncwarp();
    ldmatrix_trans(ds_t, tile + (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 8);
    __syncwarp();
    UNROLLED for (int h = 0; h < 2; h++) {
      load_b_kn(b, dO + q0 * D + h * 8, D);
      mma(dv[h], p_t, b[0], b[1]);
      load_b_kn(b, Q + q0 * D + h * 8, D);
      mma(dk[h], ds_t, b[0], b[1]);
      float dq[4] = {};
      load_b_kn(b, K + k0 * D + h * 8, D);
      mma(dq, ds, b[0], b[1]);
      UNROLLED for (int e = 0; e < 4; e++) atomicAdd(dQ + (q0 + c_row(e)) * D + h * 8 + c_col(e), dq[e]);
    }
  }
  UNROLLED for (int h = 0; h < 2; h++) {
    store_c(dK + k0 * D + h * 8, D, dk[h]);
    store_c(dV + k0 * D + h * 8, D, dv[h]);
  }
}
