// Layers of networks, and steps of their training.
#include "common.cuh"

KERNEL bias_relu(const float4* in, const float4* bias, float4* out) {
  float4 x = in[global_thread()], b = bias[threadIdx.x];
  out[global_thread()] = {fmaxf(x.x + b.x, 0), fmaxf(x.y + b.y, 0), fmaxf(x.z + b.z, 0), fmaxf(x.w + b.w, 0)};
}

KERNEL to_halves(const float* in, half* out, int n) {
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) out[i] = in[i];
}

KERNEL layer_norm(const float* in, const float* weights, float* out) {
  float x[3], sum = 0, squares = 0;
  for (int i = 0; i < 3; i++) sum += x[i] = in[blockIdx.x * 768 + i * 256 + threadIdx.x];
  float mean = block_sum(sum) / 768;
  for (float each : x) squares += (each - mean) * (each - mean);
  float scale = rsqrtf(block_sum(squares) / 768 + 1e-5f);
  for (int i = 0; i < 3; i++) out[blockIdx.x * 768 + i * 256 + threadIdx.x] = (x[i] - mean) * scale * weights[i * 256 + threadIdx.x];
}

KERNEL channel_moments(const float* in, float2* out, int images, int pixels) {
  float sum = 0, squares = 0;
  for (int image = 0; image < images; image++) {
    for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
      float x = in[(image * gridDim.x + blockIdx.x) * pixels + i];
      sum += x, squares += x * x;
    }
  }
  float2 moments = {block_sum(sum), block_sum(squares)};
  if (threadIdx.x == 0) out[blockIdx.x] = moments;
}

KERNEL depthwise(const float* __restrict__ in, const float* __restrict__ weights, float* __restrict__ out, int length) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * length;
  float sum = 0;
  for (int tap = 0; tap < 4; tap++) sum += i >= tap ? in[row + i - tap] * weights[blockIdx.y * 4 + tap] : 0;
  out[row + i] = sum / (1 + __expf(-sum));
}

KERNEL upsample(const float* in, float* out, int n) {
  int x = global_thread() % (2 * n), y = global_thread() / (2 * n), left = min(x / 2, n - 2), top = min(y / 2, n - 2);
  float u = .5f * x - left, v = .5f * y - top;
  const float* at = in + top * n + left;
  out[global_thread()] = (1 - v) * ((1 - u) * at[0] + u * at[1]) + v * ((1 - u) * at[n] + u * at[n + 1]);
}

KERNEL arg_max(const float* in, int* out, int width) {
  int row = global_thread() / 32, best = 0;
  float top = -INFINITY;
  for (int i = threadIdx.x % 32; i < width; i += 32) {
    if (float x = in[row * width + i]; x > top) top = x, best = i;
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    float other = __shfl_down_sync(~0u, top, distance);
    int its = __shfl_down_sync(~0u, best, distance);
    if (other > top) top = other, best = its;
  }
  if (threadIdx.x % 32 == 0) out[row] = best;
}

KERNEL decode_attention(const half2* q, const half2* keys, const half2* values, half2* out, int length) {
  int head = global_thread() / 32, lane = threadIdx.x % 32;
  float2 query = __half22float2(q[global_thread()]), sums = {};
  float top = -1e30f, total = 0;
  for (int i = 0; i < length; i++) {
    float2 key = __half22float2(keys[(head * length + i) * 32 + lane]), value = __half22float2(values[(head * length + i) * 32 + lane]);
    float score = warp_sum(query.x * key.x + query.y * key.y), higher = fmaxf(top, score);
    float shrink = __expf(top - higher), weight = __expf(score - higher);
    sums = {sums.x * shrink + weight * value.x, sums.y * shrink + weight * value.y};
    total = total * shrink + weight, top = higher;
  }
  out[global_thread()] = __floats2half2_rn(sums.x / total, sums.y / total);
}

KERNEL nibble_gemv(const unsigned* codes, const float* x, float* out, int words) {
  int row = global_thread() / 32;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < words; i += 32) {
    unsigned word = codes[row * words + i];
    for (int j = 0; j < 8; j++) sum += (int(word >> 4 * j & 15) - 8) * x[j * words + i];
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[row] = sum;
}

KERNEL to_channels_last(const half* in, half* out, int pixels) {
  __shared__ half tile[64][66];
  int x = threadIdx.x % 64, image = blockIdx.y * 64 * pixels;
  for (int y = threadIdx.x / 64; y < 64; y += 4) tile[y][x] = in[image + y * pixels + blockIdx.x * 64 + x];
  __syncthreads();
  for (int y = threadIdx.x / 64; y < 64; y += 4) out[image + (blockIdx.x * 64 + y) * 64 + x] = tile[x][y];
}

KERNEL compact(const float* in, float* out, int* count) {
  float x = in[global_thread()];
  unsigned kept = __ballot_sync(~0u, x > 1), lane = threadIdx.x % 32;
  int first = __shfl_sync(~0u, lane == 0 ? atomicAdd(count, __popc(kept)) : 0, 0);
  if (x > 1) out[first + __popc(kept & (1u << lane) - 1)] = x;
}
