// A 3 x 3 convolution of NHWC images with zero padding as an implicit GEMM: a row is a pixel, and k a tap and a
// channel. With CHANNELS = 8 one mma spans two taps, and the last one is half zeros.
#include "warp.cuh"

constexpr int K = 9 * CHANNELS, PITCH = 24;

KERNEL conv(const half* X, const half* F, float* Y, int H, int W, int filters) {
  __shared__ __align__(16) half sX[16 * PITCH], sF[16 * PITCH];
  int lane = lane_id(), m0 = blockIdx.y * 16, n0 = blockIdx.x * 16;
  int row = lane / 2, pixel = m0 + row, y = pixel / W % H, x = pixel % W;
  float acc[2][4] = {};
  ROLLED for (int k0 = 0; k0 < K; k0 += 16) {
    int k = k0 + lane % 2 * 8, tap = k / CHANNELS, dy = tap / 3 - 1, dx = tap % 3 - 1;
    bool inside = k < K && unsigned(y + dy) < H && unsigned(x + dx) < W;
    cp_async(sX + row * PITCH + k - k0, inside ? X + (pixel + dy * W + dx) * CHANNELS + k % CHANNELS : X, inside);
    cp_async(sF + row * PITCH + k - k0, k < K ? F + (n0 + row) * K + k : F, k < K);
    commit();
    wait<0>();
    __syncwarp();
    uint32_t a[4], b[4];
    ldmatrix(a, sX + lane % 16 * PITCH + lane / 16 * 8);
    ldmatrix(b, sF + lane % 16 * PITCH + lane / 16 * 8);
    UNROLLED for (int h = 0; h < 2; h++) mma(acc[h], a, b[h], b[h + 2]);
    __syncwarp();
  }
  UNROLLED for (int h = 0; h < 2; h++) store_c(Y + m0 * filters + n0 + h * 8, filters, acc[h]);
}
