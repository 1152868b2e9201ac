// The layers of models for images and sound.
#include "vectors.cuh"

// A block embeds 64 patches of 8×8 pixels in 64 channels by weights [k,n], straight from planes of 128×128 pixels.
KERNEL patch_embedding(const float* __restrict__ images, const float4* __restrict__ weights, const float4* __restrict__ positions, float4* out,
                       int planes) {
  __shared__ __align__(16) float pixels[16][68];
  __shared__ float4 filters[16][16];
  int t = threadIdx.x, x = t % 16, y = t / 16, quads = gridDim.x * 16;
  float sums[8][4] = {};
  for (int first = 0; first < 64 * planes; first += 16) {
    for (int i = t; i < 256; i += 128) {
      int patch = blockIdx.y * 64 + i / 4, depth = first + i % 4 * 4;
      int plane = patch / 256 * planes + depth / 64, row = patch / 16 % 16 * 8 + depth / 8 % 8;
      auto four = *(const Vector<float>*)&images[(plane * 128 + row) * 128 + patch % 16 * 8 + depth % 8];
      for (int j = 0; j < 4; j++) pixels[i % 4 * 4 + j][i / 4] = four[j];
      filters[i / 16][x] = weights[(first + i / 16) * quads + blockIdx.x * 16 + x];
    }
    __syncthreads();
#pragma unroll
    for (int depth = 0; depth < 16; depth++) {
      float4 filter = filters[depth][x];
      for (int i = 0; i < 8; i++) {
        for (int j = 0; j < 4; j++) sums[i][j] += pixels[depth][8 * y + i] * (&filter.x)[j];
      }
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; i++) {
    int patch = blockIdx.y * 64 + 8 * y + i, quad = blockIdx.x * 16 + x;
    float4 shift = positions[patch % 256 * quads + quad];
    out[patch * quads + quad] = {sums[i][0] + shift.x, sums[i][1] + shift.y, sums[i][2] + shift.z, sums[i][3] + shift.w};
  }
}

// A block has 128 frames of 32 channels, under a filter of three taps in time that a GELU follows.
KERNEL audio_convolution(const float* __restrict__ in, const float* __restrict__ filters, const float* __restrict__ bias, float* out, int channels,
                         int frames) {
  __shared__ float window[8][130], taps[32][24];
  int lane = threadIdx.x % 32, own = threadIdx.x / 32 * 4, start = blockIdx.x * 128;
  float sums[4][4] = {};
  for (int first = 0; first < channels; first += 8) {
    for (int i = threadIdx.x; i < 8 * 130; i += 256) {
      int frame = start + i % 130 - 1;
      window[i / 130][i % 130] = frame >= 0 && frame < frames ? in[(blockIdx.z * channels + first + i / 130) * frames + frame] : 0;
    }
    for (int i = threadIdx.x; i < 32 * 24; i += 256) taps[i / 24][i % 24] = filters[((blockIdx.y * 32 + i / 24) * channels + first) * 3 + i % 24];
    __syncthreads();
    for (int channel = 0; channel < 8; channel++) {
#pragma unroll
      for (int tap = 0; tap < 3; tap++) {
        for (int i = 0; i < 4; i++) {
          for (int j = 0; j < 4; j++) sums[i][j] += taps[own + i][3 * channel + tap] * window[channel][32 * j + lane + tap];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 16; i++) {
    int channel = blockIdx.y * 32 + own + i / 4, frame = start + i % 4 * 32 + lane;
    float x = sums[i / 4][i % 4] + bias[channel];
    if (frame < frames) out[(blockIdx.z * gridDim.y * 32 + channel) * frames + frame] = .5f * x * (1 + erff(x * .70710678f));
  }
}

// A warp normalises a row of 768 and rounds it to eight bits, with a scale and a zero point of its own.
KERNEL norm_to_bytes(const Halves* __restrict__ in, const Halves* __restrict__ weights, const Halves* __restrict__ bias,
                     Vector<unsigned char, 8>* codes, float2* ranges) {
  int row = global_thread() / 32, lane = threadIdx.x % 32;
  float x[24], total = 0, squares = 0, lowest = 0, highest = 0;
  for (int i = 0; i < 3; i++) {
    Halves part = in[row * 96 + 32 * i + lane];
    for (int j = 0; j < 8; j++) total += x[8 * i + j] = part[j];
  }
  float mean = warp_sum(total) * (1 / 768.f);
  for (float& each : x) each -= mean;
  for (float each : x) squares += each * each;
  float scale = rsqrtf(warp_sum(squares) * (1 / 768.f) + 1e-5f);
  for (int i = 0; i < 3; i++) {
    Halves weight = weights[32 * i + lane], shift = bias[32 * i + lane];
    for (int j = 0; j < 8; j++) {
      float y = x[8 * i + j] = x[8 * i + j] * scale * weight[j] + shift[j];
      lowest = fminf(lowest, y);
      highest = fmaxf(highest, y);
    }
  }
  lowest = -warp_max(-lowest);
  float step = fmaxf(warp_max(highest) - lowest, 1e-6f) * (1 / 255.f), inverse = 1 / step, zero = rintf(-lowest * inverse);
  for (int i = 0; i < 3; i++) {
    Vector<unsigned char, 8> result;
    for (int j = 0; j < 8; j++) result.elements[j] = min(__float2uint_rn(x[8 * i + j] * inverse + zero), 255u);
    codes[row * 96 + 32 * i + lane] = result;
  }
  if (lane == 0) ranges[row] = {step, zero};
}

// Images of n×n tokens are rolled by three, and gathered into windows of 7×7.
KERNEL shift_windows(const uint4* __restrict__ in, uint4* out, int n, int vectors, int count) {
  for (int i = global_thread(); i < count; i += gridDim.x * blockDim.x) {
    int token = i / vectors, image = token / (n * n), window = token % (n * n) / 49, within = token % 49;
    int y = (window / (n / 7) * 7 + within / 7 + 3) % n, x = (window % (n / 7) * 7 + within % 7 + 3) % n;
    out[i] = in[((image * n + y) * n + x) * vectors + i % vectors];
  }
}

// One Euler step of a diffusion model, guided by the difference between its predictions with and without the prompt.
KERNEL guided_step(float2* latents, const half2* __restrict__ predictions, const float* __restrict__ noise_levels, int step, int pairs) {
  int i = global_thread();
  if (i >= pairs) return;
  float2 plain = __half22float2(predictions[i]), prompted = __half22float2(predictions[pairs + i]), x = latents[i];
  float change = noise_levels[step + 1] - noise_levels[step];
  latents[i] = {x.x + change * (plain.x + 7.5f * (prompted.x - plain.x)), x.y + change * (plain.y + 7.5f * (prompted.y - plain.y))};
}
