// The smaller steps of serving and tuning a language model.
#include "vectors.cuh"

// A warp multiplies a token by two rows of one of its experts, whose e2m1 weights share a power of two for each 32.
KERNEL fp4_expert_gemv(const uint4* __restrict__ codes, const unsigned char* __restrict__ exponents, const Bfloats* __restrict__ token,
                       const unsigned* __restrict__ choices, __nv_bfloat162* out, int groups, int experts) {
  __shared__ float levels[16];
  if (threadIdx.x < 16) {
    int size = threadIdx.x % 8;
    levels[threadIdx.x] = (size < 2 ? .5f * size : .25f * (2 + size % 2 << size / 2)) * (threadIdx.x < 8 ? 1 : -1);
  }
  __syncthreads();
  int pairs = gridDim.x * blockDim.x / 32, pair = global_thread() / 32, row = 2 * (choices[blockIdx.y] % experts * pairs + pair);
  float sums[2] = {};
  for (int group = threadIdx.x % 32; group < groups; group += 32) {
    uint4 words[2] = {codes[row * groups + group], codes[(row + 1) * groups + group]};
    float parts[2] = {};
#pragma unroll
    for (int word = 0; word < 4; word++) {
      Bfloats x = token[4 * group + word];
#pragma unroll
      for (int j = 0; j < 8; j++) {
        for (int i = 0; i < 2; i++) parts[i] += x[j] * levels[(&words[i].x)[word] >> 4 * j & 15];
      }
    }
    for (int i = 0; i < 2; i++) sums[i] += parts[i] * __uint_as_float(112 + exponents[(row + i) * groups + group] % 16 << 23);
  }
  for (float& sum : sums) sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[blockIdx.y * pairs + pair] = __floats2bfloat162_rn(sums[0], sums[1]);
}

// The first stage of top-k sampling, in which a block takes the largest out of 4096 logits several times.
KERNEL top_candidates(const half* __restrict__ logits, float* scores, int* words, int count) {
  __shared__ float tops[2][8];
  __shared__ int places[2][8];
  int start = (blockIdx.y * gridDim.x + blockIdx.x) * 4096, lane = threadIdx.x % 32;
  float own[16];
  for (int i = 0; i < 16; i++) own[i] = logits[start + 256 * i + threadIdx.x];
  for (int rank = 0; rank < count; rank++) {
    float top = -INFINITY;
    int place = 0;
    auto consider = [&](float score, int at) {
      if (score > top || (score == top && at < place)) top = score, place = at;
    };
    for (int i = 0; i < 16; i++) consider(own[i], 256 * i + threadIdx.x);
    for (int distance = 16; distance > 0; distance /= 2) consider(__shfl_xor_sync(~0u, top, distance), __shfl_xor_sync(~0u, place, distance));
    if (lane == 0) tops[rank % 2][threadIdx.x / 32] = top, places[rank % 2][threadIdx.x / 32] = place;
    __syncthreads();
    for (int warp = 0; warp < 8; warp++) consider(tops[rank % 2][warp], places[rank % 2][warp]);
    for (int i = 0; i < 16; i++) own[i] = place == 256 * i + threadIdx.x ? -INFINITY : own[i];
    if (threadIdx.x == 0) {
      int at = start / 4096 * count + rank;
      scores[at] = top;
      words[at] = blockIdx.x * 4096 + place;
    }
  }
}

// A block finds each channel's least and greatest key in a page, from which sparse attention bounds the page's scores.
KERNEL page_bounds(const Vector<half2>* __restrict__ keys, Vector<half2>* bounds, int page_size, int pages) {
  int page = blockIdx.x * 37 % pages;
  Vector<half2> least = keys[page * page_size * blockDim.x + threadIdx.x], greatest = least;
  for (int token = 1; token < page_size; token++) {
    Vector<half2> key = keys[(page * page_size + token) * blockDim.x + threadIdx.x];
    for (int i = 0; i < 4; i++) {
      least.elements[i] = __hmin2(least.elements[i], key.elements[i]);
      greatest.elements[i] = __hmax2(greatest.elements[i], key.elements[i]);
    }
  }
  bounds[2 * page * blockDim.x + threadIdx.x] = least;
  bounds[(2 * page + 1) * blockDim.x + threadIdx.x] = greatest;
}

// AdamW whose moments have eight bits and a scale for each block, the second moment being kept as its root.
KERNEL adam_in_bytes(Vector<bf16, 4>* weights, const Vector<bf16, 4>* __restrict__ slopes, Vector<signed char, 4>* means,
                     Vector<unsigned char, 4>* roots, float2* scales, int step) {
  Vector<bf16, 4> weight = weights[global_thread()], slope = slopes[global_thread()];
  Vector<signed char, 4> mean_codes = means[global_thread()];
  Vector<unsigned char, 4> root_codes = roots[global_thread()];
  float2 scale = scales[blockIdx.x], top = {1e-12f, 1e-12f};
  float mean[4], root[4], rate = 1e-3f * sqrtf(1 - __powf(.999f, step)) / (1 - __powf(.9f, step));
  for (int i = 0; i < 4; i++) {
    float old_root = root_codes[i] * scale.y;
    mean[i] = .9f * mean_codes[i] * scale.x + .1f * slope[i];
    root[i] = sqrtf(.999f * old_root * old_root + .001f * slope[i] * slope[i]);
    weight.set(i, weight[i] * (1 - 1e-4f) - rate * mean[i] / (root[i] + 1e-8f));
    top = {fmaxf(top.x, fabsf(mean[i])), fmaxf(top.y, root[i])};
  }
  weights[global_thread()] = weight;
  scale = {block_max(top.x) * (1 / 127.f), block_max(top.y) * (1 / 255.f)};
  float2 inverse = {1 / scale.x, 1 / scale.y};
  for (int i = 0; i < 4; i++) {
    mean_codes.elements[i] = __float2int_rn(mean[i] * inverse.x);
    root_codes.elements[i] = __float2int_rn(root[i] * inverse.y);
  }
  means[global_thread()] = mean_codes;
  roots[global_thread()] = root_codes;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}

// A block keeps the running sum of the logarithms of one head's forget gates, four tokens to a thread at a time.
KERNEL forget_gate_sums(const Vector<bf16, 4>* __restrict__ gates, float4* out, int vectors) {
  __shared__ float totals[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float carried = 0;
  for (int first = 0; first < vectors; first += 256) {
    int at = blockIdx.x * vectors + first + threadIdx.x;
    Vector<bf16, 4> gate = gates[at];
    float sums[4], own = 0;
    for (int i = 0; i < 4; i++) sums[i] = own += fminf(gate[i], 0) - log1pf(__expf(-fabsf(gate[i])));
    float running = own;
    for (int distance = 1; distance < 32; distance *= 2) {
      float earlier = __shfl_up_sync(~0u, running, distance);
      if (lane >= distance) running += earlier;
    }
    if (lane == 31) totals[warp] = running;
    __syncthreads();
    float before = carried + running - own;
    for (int i = 0; i < 8; i++) {
      if (i < warp) before += totals[i];
      carried += totals[i];
    }
    out[at] = {before + sums[0], before + sums[1], before + sums[2], before + sums[3]};
    __syncthreads();
  }
}
