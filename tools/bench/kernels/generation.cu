// Steps of generating text, from packed prompts to checked drafts. Codes, masks and tokens are random bits.
#include "vectors.cuh"

// A layer's output is normalised and added to the residual, which is normalised again for the next layer.
KERNEL sandwich_norm(const Bfloats* __restrict__ in, Bfloats* residual, const Bfloats* __restrict__ after, const Bfloats* __restrict__ before,
                     Bfloats* out) {
  int at = global_thread(), width = 8 * blockDim.x;
  Bfloats x = in[at], stream = residual[at], weight = after[threadIdx.x];
  float squares = 0;
  for (int i = 0; i < 8; i++) squares += x[i] * x[i];
  float scale = rsqrtf(block_sum(squares) / width + 1e-6f);
  squares = 0;
  for (int i = 0; i < 8; i++) {
    stream.set(i, stream[i] + x[i] * scale * (1 + weight[i]));
    squares += stream[i] * stream[i];
  }
  residual[at] = stream;
  scale = rsqrtf(block_sum(squares) / width + 1e-6f);
  weight = before[threadIdx.x];
  for (int i = 0; i < 8; i++) x.set(i, stream[i] * scale * (1 + weight[i]));
  out[at] = x;
}

// A thread rounds one channel of 32 keys to four bits, with a step and a lowest value of its own.
KERNEL quantize_key_channels(const half* __restrict__ keys, unsigned* codes, half2* ranges, int channels) {
  int channel = global_thread();
  float x[32], lowest = INFINITY, highest = -INFINITY;
#pragma unroll
  for (int i = 0; i < 32; i++) {
    x[i] = keys[(blockIdx.y * 32 + i) * channels + channel];
    lowest = fminf(lowest, x[i]);
    highest = fmaxf(highest, x[i]);
  }
  float step = fmaxf(highest - lowest, 1e-5f) / 15, inverse = 1 / step;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    unsigned word = 0;
    for (int j = 0; j < 8; j++) word |= min(__float2uint_rn((x[8 * i + j] - lowest) * inverse), 15u) << 4 * j;
    codes[(blockIdx.y * 4 + i) * channels + channel] = word;
  }
  ranges[blockIdx.y * channels + channel] = __floats2half2_rn(step, lowest);
}

// Each eight weights of a warp's row are the sum of two vectors, which two bytes choose from two codebooks.
KERNEL additive_gemv(const uint2* __restrict__ codes, const uint4* __restrict__ books, const uint4* __restrict__ token,
                     const half* __restrict__ scales, half* out, int k) {
  __shared__ uint4 entries[2][256];
  for (int i = threadIdx.x; i < 512; i += blockDim.x) entries[i / 256][i % 256] = books[i];
  __syncthreads();
  int row = global_thread() / 32;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < k / 32; i += 32) {
    uint2 words = codes[row * (k / 32) + i];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      unsigned pair = (&words.x)[j / 2] >> j % 2 * 16;
      uint4 first = entries[0][pair & 255], second = entries[1][pair >> 8 & 255], x = token[4 * i + j];
      half2 dot = {};
      for (int p = 0; p < 4; p++) dot = __hfma2(((half2*)&first)[p] + ((half2*)&second)[p], ((half2*)&x)[p], dot);
      sum += __low2float(dot) + __high2float(dot);
    }
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[row] = sum * float(scales[row]);
}

// A block keeps a drafted token, or else draws another from the excess of the target's probabilities, by an exponential race.
KERNEL verify_drafts(const float* __restrict__ target, const float* __restrict__ draft, const unsigned* __restrict__ tokens, int* out,
                     int vocabulary) {
  auto uniform = [](unsigned key) { return (scramble(key) % 0x400000 + .5f) / 0x400000; };
  int start = blockIdx.x * vocabulary, token = tokens[blockIdx.x] % vocabulary;
  if (uniform(~blockIdx.x) * __expf(draft[start + token]) <= __expf(target[start + token])) {
    if (threadIdx.x == 0) out[blockIdx.x] = token;
    return;
  }
  float best = 0;
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
    float score = (__expf(target[start + i]) - __expf(draft[start + i])) / -logf(uniform(start + i));
    if (score > best) best = score, token = i;
  }
  if (best == block_max(best)) atomicMax(&out[blockIdx.x], token);
}

// A token's position restarts after each separator in a row of packed prompts, which a running maximum finds.
KERNEL packed_positions(const uint4* __restrict__ tokens, int4* positions, int length) {
  __shared__ int latest[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, carried = 0;
  for (int first = 0; first < length; first += 1024) {
    int own = first + 4 * threadIdx.x, at = (blockIdx.x * length + own) / 4, starts[4], start = 0;
    uint4 four = tokens[at];
    for (int i = 0; i < 4; i++) starts[i] = start = (&four.x)[i] % 512 == 1 ? own + i : start;
    for (int distance = 1; distance < 32; distance *= 2) start = max(start, __shfl_up_sync(~0u, start, distance));
    if (lane == 31) latest[warp] = start;
    int earlier = __shfl_up_sync(~0u, start, 1);
    earlier = lane == 0 ? carried : max(earlier, carried);
    __syncthreads();
    for (int i = 0; i < 8; i++) {
      if (i < warp) earlier = max(earlier, latest[i]);
      carried = max(carried, latest[i]);
    }
    for (int i = 0; i < 4; i++) starts[i] = own + i - max(starts[i], earlier);
    positions[at] = {starts[0], starts[1], starts[2], starts[3]};
    __syncthreads();
  }
}

// Logits are divided by their sequence's temperature, and those that a grammar's bits forbid become the lowest half.
KERNEL mask_by_grammar(Halves* logits, const unsigned* __restrict__ allowed, const float* __restrict__ temperatures, int vectors) {
  if (global_thread() >= vectors) return;
  int at = blockIdx.y * vectors + global_thread();
  unsigned bits = allowed[at / 4] >> at % 4 * 8;
  float inverse = 1 / (fabsf(temperatures[blockIdx.y]) + .5f);
  Halves x = logits[at];
  for (int i = 0; i < 8; i++) x.set(i, bits >> i & 1 ? x[i] * inverse : -65504);
  logits[at] = x;
}
