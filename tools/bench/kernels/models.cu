// Parts of language and vision models.
#include "common.cuh"

KERNEL residual_norm(const half2* in, half2* residual, const half2* weights, half2* out) {
  float2 x[2];
  float squares = 0;
  for (int i = 0; i < 2; i++) {
    int at = (blockIdx.x * 2 + i) * blockDim.x + threadIdx.x;
    x[i] = __half22float2(residual[at] = __hadd2(in[at], residual[at]));
    squares += x[i].x * x[i].x + x[i].y * x[i].y;
  }
  float scale = rsqrtf(block_sum(squares) / (4 * blockDim.x) + 1e-6f);
  for (int i = 0; i < 2; i++) {
    half2 scaled = __floats2half2_rn(x[i].x * scale, x[i].y * scale);
    out[(blockIdx.x * 2 + i) * blockDim.x + threadIdx.x] = __hmul2(scaled, weights[i * blockDim.x + threadIdx.x]);
  }
}

KERNEL cross_entropy(const float* logits, float* losses, int classes) {
  const float* row = logits + blockIdx.x * classes;
  float sum = 0;
  for (int i = threadIdx.x; i < classes; i += blockDim.x) sum += __expf(row[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) losses[blockIdx.x] = __logf(sum) - row[scramble(blockIdx.x) % classes];
}

KERNEL append_to_cache(const uint4* keys, const uint4* values, uint4* cache, int slots) {
  int slot = blockIdx.x * 37 % slots;
  cache[2 * slot * blockDim.x + threadIdx.x] = keys[global_thread()];
  cache[(2 * slot + 1) * blockDim.x + threadIdx.x] = values[global_thread()];
}

KERNEL route_tokens(const float* scores, int* experts, float* gates) {
  float own = scores[global_thread()];
  for (int choice = 0; choice < 4; choice++) {
    float top = own;
    for (int distance = 16; distance > 0; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
    if (threadIdx.x % 32 == __ffs(__ballot_sync(~0u, own == top)) - 1) {
      experts[global_thread() / 32 * 4 + choice] = threadIdx.x % 32;
      gates[global_thread() / 32 * 4 + choice] = 1 / (1 + __expf(-top));
      own = -INFINITY;
    }
  }
}

KERNEL dequantize(const unsigned* __restrict__ codes, const float* __restrict__ scales, uint4* __restrict__ out) {
  unsigned word = codes[global_thread()];
  float scale = scales[global_thread() / 16];
  __align__(16) half values[8];
  for (int i = 0; i < 8; i++) values[i] = (int(word >> 4 * i & 15) - 8) * scale;
  out[global_thread()] = *(uint4*)values;
}

KERNEL patches(const float* image, float* out, int n) {
  int x = global_thread() % n, y = global_thread() / n;
  for (int i = 0; i < 9; i++) {
    int row = y + i / 3 - 1, column = x + i % 3 - 1;
    out[i * n * n + global_thread()] = row >= 0 && row < n && column >= 0 && column < n ? image[row * n + column] : 0;
  }
}

KERNEL batch_norm(const float* in, const float2* moments, float* out, int pixels, int n) {
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) {
    float2 own = moments[i / pixels % 64];
    out[i] = (in[i] - own.x) * rsqrtf(fabsf(own.y) + 1e-5f);
  }
}

KERNEL bias_gradient(const half* slopes, float* out, int rows, int width) {
  __shared__ float parts[8][32];
  float sum = 0;
  for (int row = threadIdx.y; row < rows; row += 8) sum += float(slopes[row * width + blockIdx.x * 32 + threadIdx.x]);
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0) return;
  for (int part = 1; part < 8; part++) sum += parts[part][threadIdx.x];
  out[blockIdx.x * 32 + threadIdx.x] = sum;
}

KERNEL thread_attention(const float* q, const float* k, const float* v, float* out, int length) {
  __shared__ float keys[32][16], values[32][16];
  float query[16], sums[16] = {}, total = 0;
  for (int i = 0; i < 16; i++) query[i] = q[global_thread() * 16 + i];
  for (int first = 0; first < length; first += 32) {
    __syncthreads();
    for (int i = threadIdx.x; i < 512; i += blockDim.x) keys[i / 16][i % 16] = k[first * 16 + i], values[i / 16][i % 16] = v[first * 16 + i];
    __syncthreads();
    for (int key = 0; key < 32; key++) {
      float score = 0;
      for (int i = 0; i < 16; i++) score += query[i] * keys[key][i];
      float weight = __expf(.25f * score);
      total += weight;
      for (int i = 0; i < 16; i++) sums[i] += weight * values[key][i];
    }
  }
  for (int i = 0; i < 16; i++) out[global_thread() * 16 + i] = sums[i] / total;
}

KERNEL byte_gemm(const int* a, const int* b, int* c, int n, int words) {
  __shared__ int left[32][9], right[32][9];
  int t = threadIdx.x, x = t % 32, y = t / 32 * 4, sums[4] = {};
  for (int first = 0; first < words; first += 8) {
    left[t / 8][t % 8] = a[(blockIdx.y * 32 + t / 8) * words + first + t % 8];
    right[t / 8][t % 8] = b[(blockIdx.x * 32 + t / 8) * words + first + t % 8];
    __syncthreads();
    for (int i = 0; i < 32; i++) sums[i % 4] = __dp4a(left[y + i % 4][i / 4], right[x][i / 4], sums[i % 4]);
    __syncthreads();
  }
  for (int i = 0; i < 4; i++) c[(blockIdx.y * 32 + y + i) * n + blockIdx.x * 32 + x] = sums[i];
}
