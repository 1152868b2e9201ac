// Steps around a model that is being served: its inputs, its caches and its samples.
#include "common.cuh"

KERNEL normalize_pixels(const uchar4* pixels, half* out, int n) {
  uchar4 own = pixels[global_thread()];
  out[global_thread()] = (own.x - 124.f) * 0.017f;
  out[n + global_thread()] = (own.y - 116.f) * 0.018f;
  out[2 * n + global_thread()] = (own.z - 104.f) * 0.017f;
}

KERNEL add_positions(const float2* __restrict__ table, const float2* __restrict__ positions, half2* out, int words) {
  float2 word = table[scramble(blockIdx.x) % words * blockDim.x + threadIdx.x];
  float2 position = positions[blockIdx.x % 256 * blockDim.x + threadIdx.x];
  out[global_thread()] = __floats2half2_rn(word.x + position.x, word.y + position.y);
}

KERNEL split_heads(const uint4* in, uint4* out, int heads) {
  int head = threadIdx.x / 8;
  out[(head * gridDim.x + blockIdx.x) * 8 + threadIdx.x % 8] = in[blockIdx.x * heads * 8 + threadIdx.x];
}

KERNEL gated_product(const half2* in, half2* out, int width) {
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    float2 gate = __half22float2(in[2 * blockIdx.x * width + i]), up = __half22float2(in[(2 * blockIdx.x + 1) * width + i]);
    out[blockIdx.x * width + i] = __floats2half2_rn(up.x * gate.x * normcdff(gate.x), up.y * gate.y * normcdff(gate.y));
  }
}

KERNEL merge_splits(const float* __restrict__ parts, const float* __restrict__ tops, float* out, int splits) {
  float top = -INFINITY, total = 0, sum = 0;
  for (int i = 0; i < splits; i++) top = fmaxf(top, tops[blockIdx.x * splits + i]);
  for (int i = 0; i < splits; i++) {
    float weight = exp2f(tops[blockIdx.x * splits + i] - top);
    total += weight;
    sum += weight * parts[(blockIdx.x * splits + i) * blockDim.x + threadIdx.x];
  }
  out[global_thread()] = sum / total;
}

KERNEL mix_experts(const float4* __restrict__ results, const float* __restrict__ gates, float4* out, int rows) {
  float4 sum = {};
  for (int i = 0; i < 4; i++) {
    float4 x = results[scramble(4 * blockIdx.x + i) % rows * blockDim.x + threadIdx.x];
    float gate = gates[4 * blockIdx.x + i];
    sum = {sum.x + gate * x.x, sum.y + gate * x.y, sum.z + gate * x.z, sum.w + gate * x.w};
  }
  out[global_thread()] = sum;
}

KERNEL penalize_repeats(float* logits, int words, int history) {
  __shared__ unsigned seen[256];
  seen[threadIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < history; i += blockDim.x) {
    int word = scramble(blockIdx.x * history + i) % words;
    atomicOr(&seen[word / 32], 1u << word % 32);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < words; i += blockDim.x) {
    float x = logits[blockIdx.x * words + i];
    logits[blockIdx.x * words + i] = seen[i / 32] >> i % 32 & 1 ? x - 0.5f * fabsf(x) : x;
  }
}

KERNEL find_thresholds(const float* scores, float* out, int wanted) {
  float x[8], low = -8, high = 8;
  for (int i = 0; i < 8; i++) x[i] = scores[(8 * blockIdx.x + i) * blockDim.x + threadIdx.x];
  for (int round = 0; round < 12; round++) {
    float middle = (low + high) / 2, above = 0;
    for (float each : x) above += each > middle;
    (block_sum(above) > wanted ? low : high) = middle;
  }
  if (threadIdx.x == 0) out[blockIdx.x] = low;
}

KERNEL quantize_groups(const float4* in, char4* codes, float* scales) {
  float4 x = in[global_thread()];
  float top = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
  for (int distance = 4; distance > 0; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
  auto code = [&](float value) { return char(__float2int_rn(value * __fdividef(127, top))); };
  codes[global_thread()] = make_char4(code(x.x), code(x.y), code(x.z), code(x.w));
  if (threadIdx.x % 8 == 0) scales[global_thread() / 8] = top;
}

KERNEL low_rank_update(const float* __restrict__ hidden, const float* __restrict__ up, float* out, int rank) {
  int width = gridDim.x * blockDim.x;
  float sum = 0;
  for (int r = 0; r < rank; r++) sum += hidden[blockIdx.y * rank + r] * up[r * width + global_thread()];
  out[blockIdx.y * width + global_thread()] += 2 * sum;
}

KERNEL state_steps(const float* __restrict__ in, const float* __restrict__ rates, float* __restrict__ out, int steps) {
  float state[8] = {}, decay[8];
  for (int i = 0; i < 8; i++) decay[i] = -fabsf(rates[8 * global_thread() + i]);
  for (int step = 0; step < steps; step++) {
    int at = step * gridDim.x * blockDim.x + global_thread();
    float x = in[at], sum = 0;
    for (int i = 0; i < 8; i++) sum += state[i] = state[i] * __expf(decay[i] * fabsf(x)) + x;
    out[at] = sum;
  }
}

KERNEL key_scores(const uint4* __restrict__ keys, const uint4* __restrict__ queries, float* out) {
  float sum = 0;
  for (int i = 0; i < 8; i++) {
    uint4 key = keys[8 * global_thread() + i], query = queries[8 * blockIdx.x + i];
    half2 part = {};
    for (int j = 0; j < 4; j++) part = __hfma2(((half2*)&key)[j], ((half2*)&query)[j], part);
    sum += __low2float(part) + __high2float(part);
  }
  out[global_thread()] = sum;
}

KERNEL pointwise_convolution(const float* in, const float* weights, float* out, int channels) {
  __shared__ float own[8][64];
  int pixels = gridDim.x * blockDim.x;
  for (int i = threadIdx.x; i < 8 * channels; i += blockDim.x) own[i % 8][i / 8] = weights[blockIdx.y * 8 * channels + i];
  __syncthreads();
  float sums[8] = {};
  for (int c = 0; c < channels; c++)
    for (int i = 0; i < 8; i++) sums[i] += own[i][c] * in[c * pixels + global_thread()];
  for (int i = 0; i < 8; i++) out[(blockIdx.y * 8 + i) * pixels + global_thread()] = fmaxf(sums[i], 0);
}

KERNEL pixel_shuffle(const float* in, float* out, int n) {
  int x = global_thread(), y = blockIdx.y;
  out[y * 2 * n + x] = in[((y % 2 * 2 + x % 2) * n + y / 2) * n + x / 2];
}

KERNEL mean_pool(const half* in, float* out, int tokens) {
  int length = tokens / 2 + scramble(blockIdx.x) % (tokens / 2);
  float sum = 0;
  for (int token = 0; token < length; token++) sum += float(in[(blockIdx.x * tokens + token) * blockDim.x + threadIdx.x]);
  out[global_thread()] = sum / length;
}

KERNEL table_distances(const unsigned* __restrict__ codes, const float* __restrict__ distances, float* out, int count) {
  __shared__ float table[4][256];
  for (int i = 0; i < 4; i++) table[i][threadIdx.x] = distances[i * 256 + threadIdx.x];
  __syncthreads();
  for (int i = global_thread(); i < count; i += gridDim.x * blockDim.x) {
    unsigned code = scramble(codes[i]);
    float sum = 0;
    for (int part = 0; part < 4; part++) sum += table[part][code >> 6 * part & 255];
    out[i] = sum;
  }
}

KERNEL filter_bank(const float2* __restrict__ spectra, const float* __restrict__ filters, float* out, int bins) {
  __shared__ float powers[256];
  for (int i = threadIdx.x; i < bins; i += blockDim.x) {
    float2 z = spectra[blockIdx.x * bins + i];
    powers[i] = z.x * z.x + z.y * z.y;
  }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < bins; i++) sum += powers[i] * filters[i * blockDim.x + threadIdx.x];
  out[global_thread()] = log10f(fabsf(sum) + 1e-10f);
}

KERNEL decode_boxes(const float4* offsets, const float* scores, float4* out, int n) {
  int i = global_thread();
  if (scores[i] < 0) return;
  float4 d = offsets[i];
  float x = i % n + d.x, y = i / n + d.y, width = expf(d.z), height = expf(d.w);
  out[i] = {x - width, y - height, x + width, y + height};
}

KERNEL rank_scores(const float* scores, int* ranks) {
  __shared__ float all[256];
  float own = all[threadIdx.x] = scores[global_thread()];
  __syncthreads();
  int rank = 0;
  for (int i = 0; i < blockDim.x; i++) rank += all[i] > own;
  ranks[global_thread()] = rank;
}

KERNEL sharpen(const float* __restrict__ image, float* __restrict__ out, int n) {
  __shared__ float tile[18][34];
  for (int i = threadIdx.y * 32 + threadIdx.x; i < 18 * 34; i += 512) {
    int row = blockIdx.y * 16 + i / 34 - 1, column = blockIdx.x * 32 + i % 34 - 1;
    tile[i / 34][i % 34] = image[min(max(row, 0), n - 1) * n + min(max(column, 0), n - 1)];
  }
  __syncthreads();
  float sum = 10 * tile[threadIdx.y + 1][threadIdx.x + 1];
  for (int i = 0; i < 9; i++) sum -= tile[threadIdx.y + i / 3][threadIdx.x + i % 3];
  out[(blockIdx.y * 16 + threadIdx.y) * n + global_thread()] = sum;
}
