// The steps of a language model that decodes one token for each sequence.
#include "vectors.cuh"

// Codes are [k/8,n], and each 128 of the depth have a scale and a zero point. A thread has four columns of one such group.
KERNEL zero_point_gemv(const uint4* __restrict__ codes, const Vector<half, 4>* __restrict__ scales, const unsigned short* __restrict__ zero_points,
                       const half2* __restrict__ token, float* out) {
  __shared__ half2 cached[64];
  int quads = gridDim.x * blockDim.x, group = blockIdx.y * quads + global_thread();
  if (threadIdx.x < 64) cached[threadIdx.x] = token[blockIdx.y * 64 + threadIdx.x];
  half2 zeros[4], sums[4] = {};
  for (int j = 0; j < 4; j++) zeros[j] = __half2half2(__int2half_rn(1024 + (zero_points[group] >> 4 * j & 15)));
  __syncthreads();
#pragma unroll 4
  for (int row = 0; row < 16; row++) {
    uint4 words = codes[(blockIdx.y * 16 + row) * quads + global_thread()];
#pragma unroll
    for (int i = 0; i < 16; i++) {
      unsigned biased = (&words.x)[i % 4] >> i / 4 * 4 & 0x000f000f | 0x64006400;
      sums[i % 4] = __hfma2(*(half2*)&biased - zeros[i % 4], cached[4 * row + i / 4], sums[i % 4]);
    }
  }
  Vector<half, 4> scale = scales[group];
  for (int j = 0; j < 4; j++) atomicAdd(&out[4 * global_thread() + j], scale[j] * (__low2float(sums[j]) + __high2float(sums[j])));
}

// The gated delta rule, for a few tokens. A block has a head, and a thread one column of its state of 64×64.
KERNEL delta_rule_steps(const bf16* __restrict__ qkv, const float2* __restrict__ gates, float* states, bf16* out, int tokens) {
  __shared__ __align__(16) float query[64], key[64];
  int t = threadIdx.x;
  float state[64];
#pragma unroll
  for (int i = 0; i < 64; i++) state[i] = states[(blockIdx.x * 64 + i) * 64 + t];
  for (int token = 0; token < tokens; token++) {
    int at = token * gridDim.x + blockIdx.x;
    __syncthreads();
    query[t] = .125f * float(qkv[at * 192 + t]);
    key[t] = .125f * float(qkv[at * 192 + 64 + t]);
    __syncthreads();
    float2 gate = gates[at];
    float decay = __expf(-fabsf(gate.x)), recalled = 0, result = 0;
#pragma unroll
    for (int i = 0; i < 64; i++) recalled += key[i] * (state[i] *= decay);
    float change = (float(qkv[at * 192 + 128 + t]) - recalled) / (1 + __expf(-gate.y));
#pragma unroll
    for (int i = 0; i < 64; i++) result += query[i] * (state[i] += key[i] * change);
    out[at * 64 + t] = result;
  }
#pragma unroll
  for (int i = 0; i < 64; i++) states[(blockIdx.x * 64 + i) * 64 + t] = state[i];
}

// A warp rotates a key of size 128 by computed angles, and stores it and its value in eight bits. A page is [head,16,128].
KERNEL cache_as_bytes(const Vector<half, 4>* __restrict__ keys, const Vector<half, 4>* __restrict__ values, const unsigned* __restrict__ positions,
                      char4* key_cache, char4* value_cache, float2* scales, int slots) {
  int lane = threadIdx.x % 32, slot = blockIdx.x * 53 % slots, row = (slot / 16 * (blockDim.x / 32) + threadIdx.x / 32) * 16 + slot % 16;
  Vector<half, 4> key = keys[global_thread()], value = values[global_thread()];
  float position = positions[blockIdx.x] % 8192, rotated[4];
  for (int i = 0; i < 2; i++) {
    float sine, cosine;
    sincosf(position * exp2f((2 * lane + i) * (-13.2877f / 64)), &sine, &cosine);
    rotated[2 * i] = key[2 * i] * cosine - key[2 * i + 1] * sine;
    rotated[2 * i + 1] = key[2 * i + 1] * cosine + key[2 * i] * sine;
  }
  auto store = [&](const auto& x, char4* cache) {
    float top = warp_max(fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])))), inverse = 127 / fmaxf(top, 1e-6f);
    auto code = [&](int i) { return __float2int_rn(x[i] * inverse); };
    cache[row * 32 + lane] = make_char4(code(0), code(1), code(2), code(3));
    return top * (1 / 127.f);
  };
  float2 both = {store(rotated, key_cache), store(value, value_cache)};
  if (lane == 0) scales[row] = both;
}

// A softmax with a temperature for each row, which drops the words below a share of the likeliest one.
KERNEL truncated_softmax(const Bfloats* __restrict__ logits, const float* __restrict__ temperatures, float4* out, int vectors) {
  __shared__ float row[8][1280];
  float scale = 1 / (.5f + fabsf(temperatures[blockIdx.x])), top = -INFINITY, total = 0;
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    Bfloats x = logits[blockIdx.x * vectors + i];
    for (int j = 0; j < 8; j++) top = fmaxf(top, row[j][i] = x[j] * scale);
  }
  top = block_max(top);
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    for (int j = 0; j < 8; j++) {
      float weight = __expf(row[j][i] - top);
      total += row[j][i] = weight < .05f ? 0 : weight;
    }
  }
  float inverse = 1 / block_sum(total);
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    for (int j = 0; j < 8; j += 4) {
      out[2 * (blockIdx.x * vectors + i) + j / 4] = {row[j][i] * inverse, row[j + 1][i] * inverse, row[j + 2][i] * inverse, row[j + 3][i] * inverse};
    }
  }
}
