// Convolutions of square images whose channels come last.
#include "common.cuh"

// The transform of inputs for Winograd's F(2×2, 3×3). A block has one tile of 4×4 pixels, and a thread one channel.
KERNEL winograd_inputs(const float* __restrict__ image, float* __restrict__ out, int n) {
  float d[4][4], e[4][4];
#pragma unroll
  for (int i = 0; i < 16; i++) {
    unsigned y = 2 * blockIdx.y + i / 4 - 1, x = 2 * blockIdx.x + i % 4 - 1;
    d[i / 4][i % 4] = y < n && x < n ? image[(y * n + x) * blockDim.x + threadIdx.x] : 0;
  }
  for (int x = 0; x < 4; x++) {
    e[0][x] = d[0][x] - d[2][x], e[1][x] = d[1][x] + d[2][x], e[2][x] = d[2][x] - d[1][x], e[3][x] = d[1][x] - d[3][x];
  }
  int plane = gridDim.x * gridDim.y * blockDim.x, at = blockIdx.y * gridDim.x * blockDim.x + global_thread();
  for (int y = 0; y < 4; y++) {
    float row[4] = {e[y][0] - e[y][2], e[y][1] + e[y][2], e[y][2] - e[y][1], e[y][1] - e[y][3]};
    for (int x = 0; x < 4; x++) out[(4 * y + x) * plane + at] = row[x];
  }
}

// A thread has two channels of four pixels in a row, under a filter of 7×7.
KERNEL wide_depthwise(const half2* __restrict__ image, const half2* __restrict__ filters, half2* __restrict__ out, int n) {
  half2 sums[4] = {};
  for (int down = 0; down < 7; down++) {
    unsigned y = blockIdx.y + down - 3;
    if (y >= n) continue;
    half2 row[10];
#pragma unroll
    for (int i = 0; i < 10; i++) {
      unsigned x = 4 * blockIdx.x + i - 3;
      row[i] = x < n ? image[(y * n + x) * blockDim.x + threadIdx.x] : half2{};
    }
#pragma unroll
    for (int right = 0; right < 7; right++) {
      half2 weight = filters[(7 * down + right) * blockDim.x + threadIdx.x];
      for (int i = 0; i < 4; i++) sums[i] = __hfma2(weight, row[right + i], sums[i]);
    }
  }
  for (int i = 0; i < 4; i++) out[(blockIdx.y * n + 4 * blockIdx.x + i) * blockDim.x + threadIdx.x] = sums[i];
}
