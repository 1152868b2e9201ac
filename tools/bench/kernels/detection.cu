// The layers of an object detector on CUDA cores, and a step of its optimiser.
#include "vectors.cuh"

// A block filters four rows of one group of eight planes of 56×56 by 3×3 taps, and a thread has all eight outputs of a pixel.
KERNEL grouped_convolution(const float* __restrict__ in, const float* __restrict__ filters, const float* __restrict__ bias, float* out) {
  __shared__ float window[8][6][58];
  __shared__ __align__(16) float taps[72][8];
  int t = threadIdx.y * 56 + threadIdx.x, plane = (blockIdx.z * gridDim.y + blockIdx.y) * 8;
  for (int i = t; i < 8 * 6 * 58; i += 224) {
    int channel = i / (6 * 58), row = i / 58 % 6, y = blockIdx.x * 4 + row - 1, x = i % 58 - 1;
    window[channel][row][x + 1] = y >= 0 && y < 56 && x >= 0 && x < 56 ? in[((plane + channel) * 56 + y) * 56 + x] : 0;
  }
  for (int i = t; i < 576; i += 224) taps[i / 8][i % 8] = filters[blockIdx.y * 576 + i];
  __syncthreads();
  float sums[8];
  for (int i = 0; i < 8; i++) sums[i] = bias[blockIdx.y * 8 + i];
  for (int channel = 0; channel < 8; channel++) {
#pragma unroll
    for (int tap = 0; tap < 9; tap++) {
      float pixel = window[channel][threadIdx.y + tap / 3][threadIdx.x + tap % 3];
      for (int i = 0; i < 8; i++) sums[i] += pixel * taps[9 * channel + tap][i];
    }
  }
  for (int i = 0; i < 8; i++) out[(plane + i) * 3136 + blockIdx.x * 224 + t] = fmaxf(sums[i], 0);
}

// A block has 64×64 entries of a mask head's batch of products, [m,k] queries by [k,n] features, and a sigmoid follows.
KERNEL __launch_bounds__(128) mask_products(const float* __restrict__ queries, const float* __restrict__ features, float* masks, int m, int n,
                                            int k) {
  __shared__ float left[64][33], right[32][64];
  int x = threadIdx.x % 16, y = threadIdx.x / 16, top = blockIdx.y * 64, start = blockIdx.x * 64;
  queries += blockIdx.z * m * k;
  features += blockIdx.z * k * n;
  float sums[8][4] = {};
  for (int first = 0; first < k; first += 32) {
#pragma unroll
    for (int i = 0; i < 16; i++) {
      int at = 128 * i + threadIdx.x;
      left[at / 32][at % 32] = top + at / 32 < m ? queries[(top + at / 32) * k + first + at % 32] : 0;
      right[at / 64][at % 64] = start + at % 64 < n ? features[(first + at / 64) * n + start + at % 64] : 0;
    }
    __syncthreads();
#pragma unroll 8
    for (int depth = 0; depth < 32; depth++) {
      for (int i = 0; i < 8; i++) {
        for (int j = 0; j < 4; j++) sums[i][j] += left[y + 8 * i][depth] * right[depth][x + 16 * j];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 32; i++) {
    int row = top + y + i / 4 * 8, column = start + x + i % 4 * 16;
    if (row < m && column < n) masks[(blockIdx.z * m + row) * n + column] = 1 / (1 + __expf(-sums[i / 4][i % 4]));
  }
}

// Each box is pooled into 7×7 bins, as the mean of a square of bilinear samples from planes of n×n.
KERNEL align_regions(const float* __restrict__ planes, const float4* __restrict__ boxes, float* out, int channels, int n, int samples, int count) {
  int i = global_thread();
  if (i >= count) return;
  float4 box = boxes[i / (49 * channels)];
  const float* plane = planes + i / 49 % channels * n * n;
  float width = (1 + fabsf(box.z)) * n / 42, height = (1 + fabsf(box.w)) * n / 42, sum = 0;
  float left = (.5f + .15f * box.x) * n + (i % 7 - 3.5f) * width, top = (.5f + .15f * box.y) * n + (i / 7 % 7 - 3.5f) * height;
  for (int down = 0; down < samples; down++) {
    float y = fminf(fmaxf(top + (down + .5f) * height / samples, 0), n - 1);
    for (int across = 0; across < samples; across++) {
      float x = fminf(fmaxf(left + (across + .5f) * width / samples, 0), n - 1);
      int row = min(int(y), n - 2), column = min(int(x), n - 2);
      const float* corner = plane + row * n + column;
      float upper = corner[0] + (x - column) * (corner[1] - corner[0]), lower = corner[n] + (x - column) * (corner[n + 1] - corner[n]);
      sum += upper + (y - row) * (lower - upper);
    }
  }
  out[i] = sum / (samples * samples);
}

// Adafactor's statistics: a block adds the squares of 32×256 gradients to the moments of their rows and of their columns.
KERNEL factored_moments(const Bfloats* __restrict__ slopes, float* rows, float* columns) {
  __shared__ float partial[8][256];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float down[8] = {};
  for (int i = 0; i < 4; i++) {
    int row = blockIdx.y * 32 + 4 * warp + i;
    Bfloats slope = slopes[(row * gridDim.x + blockIdx.x) * 32 + lane];
    float across = 0;
    for (int j = 0; j < 8; j++) {
      float square = slope[j] * slope[j] + 1e-30f;
      across += square;
      down[j] += square;
    }
    across = warp_sum(across);
    if (lane == 0) atomicAdd(&rows[row], .01f * across);
  }
  for (int j = 0; j < 8; j++) partial[warp][8 * lane + j] = down[j];
  __syncthreads();
  float total = 0;
  for (int i = 0; i < 8; i++) total += partial[i][threadIdx.x];
  atomicAdd(&columns[global_thread()], .01f * total);
}
