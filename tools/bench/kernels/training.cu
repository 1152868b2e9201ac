// Backward passes, losses and optimisers, and some steps that prepare their data.
#include "common.cuh"

KERNEL relu_gradient(const float4* inputs, const float4* slopes, float4* out) {
  float4 x = inputs[global_thread()], d = slopes[global_thread()];
  out[global_thread()] = {x.x > 0 ? d.x : 0, x.y > 0 ? d.y : 0, x.z > 0 ? d.z : 0, x.w > 0 ? d.w : 0};
}

KERNEL softmax_gradient(const float* weights, const float* slopes, float* out, int width) {
  int start = blockIdx.x * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += weights[start + i] * slopes[start + i];
  sum = block_sum(sum);
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[start + i] = weights[start + i] * (slopes[start + i] - sum);
}

KERNEL gradient_norm(const half2* __restrict__ slopes, float* total, int n) {
  float squares = 0;
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) {
    float2 x = __half22float2(slopes[i]);
    squares += x.x * x.x + x.y * x.y;
  }
  squares = block_sum(squares);
  if (threadIdx.x == 0) atomicAdd(total, squares);
}

KERNEL sign_descent(float* weights, const float* slopes, float* means) {
  int i = global_thread();
  weights[i] -= 1e-4f * (copysignf(1, 0.9f * means[i] + 0.1f * slopes[i]) + 0.01f * weights[i]);
  means[i] = 0.99f * means[i] + 0.01f * slopes[i];
}

KERNEL focal_loss(const float* logits, float* losses) {
  float p = 1 / (1 + expf(-logits[global_thread()]));
  if (scramble(global_thread()) % 8) p = 1 - p;
  losses[global_thread()] = -(1 - p) * (1 - p) * logf(p);
}

KERNEL memory_cell(const float* __restrict__ gates, float* __restrict__ cells, half* __restrict__ out) {
  const float* own = gates + 4 * blockIdx.x * blockDim.x + threadIdx.x;
  auto sigmoid = [&](int gate) { return __fdividef(1, 1 + __expf(-own[gate * blockDim.x])); };
  float cell = cells[global_thread()] * sigmoid(0) + sigmoid(1) * tanhf(own[2 * blockDim.x]);
  cells[global_thread()] = cell;
  out[global_thread()] = sigmoid(3) * tanhf(cell);
}

KERNEL embedding_bags(const float* __restrict__ table, float* out, int rows, int bag) {
  float sum = 0;
  for (int i = 0; i < bag; i++) sum += table[scramble(blockIdx.x * bag + i) % rows * blockDim.x + threadIdx.x];
  out[global_thread()] = sum / bag;
}

KERNEL outer_products(const float* __restrict__ slopes, const float* __restrict__ inputs, float* out, int batch) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, column = global_thread();
  int rows = gridDim.y * blockDim.y, columns = gridDim.x * blockDim.x;
  float sum = 0;
  for (int b = 0; b < batch; b++) sum += slopes[b * rows + row] * inputs[b * columns + column];
  out[row * columns + column] += sum;
}

KERNEL pool_gradient(const float* slopes, float* out, int n) {
  int x = global_thread(), y = blockIdx.y;
  if (x < n) out[y * n + x] = 0.25f * slopes[y / 2 * (n / 2) + x / 2];
}

KERNEL group_norm(const half* in, half* out, int size) {
  __shared__ float values[4096];
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < size; i += blockDim.x) sum += values[i] = in[blockIdx.x * size + i];
  float mean = block_sum(sum) / size;
  for (int i = threadIdx.x; i < size; i += blockDim.x) squares += (values[i] - mean) * (values[i] - mean);
  float scale = rsqrtf(block_sum(squares) / size + 1e-5f);
  for (int i = threadIdx.x; i < size; i += blockDim.x) out[blockIdx.x * size + i] = (values[i] - mean) * scale;
}

KERNEL cosines(const float4* a, const float4* b, float* out) {
  float4 x = a[global_thread()], y = b[global_thread()];
  auto dot = [](float4 u, float4 v) { return warp_sum(u.x * v.x + u.y * v.y + u.z * v.z + u.w * v.w); };
  float cosine = dot(x, y) * rsqrtf(dot(x, x) * dot(y, y));
  if (threadIdx.x % 32 == 0) out[global_thread() / 32] = cosine;
}

KERNEL box_overlaps(const float4* boxes, unsigned* masks) {
  __shared__ float4 others[32];
  if (threadIdx.x < 32) others[threadIdx.x] = boxes[blockIdx.y * 32 + threadIdx.x];
  __syncthreads();
  float4 own = boxes[global_thread()];
  unsigned mask = 0;
  for (int i = 0; i < 32; i++) {
    float width = fmaxf(fminf(own.z, others[i].z) - fmaxf(own.x, others[i].x), 0);
    float height = fmaxf(fminf(own.w, others[i].w) - fmaxf(own.y, others[i].y), 0);
    mask |= unsigned(width * height > 0.5f * (own.z - own.x) * (own.w - own.y)) << i;
  }
  masks[blockIdx.y * gridDim.x * blockDim.x + global_thread()] = mask;
}

KERNEL rotate_image(const float* __restrict__ image, float* out, int n) {
  int x = global_thread(), y = blockIdx.y * blockDim.y + threadIdx.y;
  float u = 0.96f * x + 0.28f * y, v = 0.96f * y - 0.28f * x + n;
  auto at = [&](int column, int row) { return image[(row & (n - 1)) * n + (column & (n - 1))]; };
  int left = u, top = v;
  float right = u - left, below = v - top;
  out[y * n + x] = (1 - below) * ((1 - right) * at(left, top) + right * at(left + 1, top)) +
                   below * ((1 - right) * at(left, top + 1) + right * at(left + 1, top + 1));
}

KERNEL medians(const float* in, float* out) {
  float x[7];
  for (int i = 0; i < 7; i++) x[i] = in[global_thread() + i];
  for (int round = 0; round < 7; round++)
    for (int i = round % 2; i < 6; i += 2) {
      float low = fminf(x[i], x[i + 1]);
      x[i + 1] = fmaxf(x[i], x[i + 1]);
      x[i] = low;
    }
  out[global_thread()] = x[3];
}

KERNEL best_paths(const float* scores, const float* moves, float* out, int steps) {
  __shared__ float best[2][64], costs[64][65];
  for (int i = 0; i < 64; i++) costs[i][threadIdx.x] = moves[i * 64 + threadIdx.x];
  best[0][threadIdx.x] = 0;
  for (int step = 0; step < steps; step++) {
    __syncthreads();
    float top = -INFINITY;
    for (int i = 0; i < 64; i++) top = fmaxf(top, best[step % 2][i] + costs[threadIdx.x][i]);
    best[1 - step % 2][threadIdx.x] = top + scores[(blockIdx.x * steps + step) * 64 + threadIdx.x];
  }
  out[global_thread()] = best[steps % 2][threadIdx.x];
}

KERNEL bit_distances(const uint4* __restrict__ codes, const uint4* __restrict__ centres, int* out, int count) {
  uint4 own = codes[global_thread()];
  int least = 128;
  for (int i = 0; i < count; i++) {
    uint4 other = centres[i];
    least = min(least, __popc(own.x ^ other.x) + __popc(own.y ^ other.y) + __popc(own.z ^ other.z) +
                           __popc(own.w ^ other.w));
  }
  out[global_thread()] = least;
}

KERNEL digit_counts(const unsigned* keys, int* counts) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = 0; i < 4; i++) atomicAdd(&own[scramble(keys[4 * blockIdx.x * 256 + i * 256 + threadIdx.x]) % 256], 1);
  __syncthreads();
  counts[threadIdx.x * gridDim.x + blockIdx.x] = own[threadIdx.x];
}

KERNEL noisy_samples(const float* clean, float* out, int seed) {
  unsigned bits = scramble(global_thread() + seed);
  float radius = sqrtf(-2 * __logf((bits + 1) * 0x1p-25f)), angle = scramble(bits) * 0x1p-25f * 6.2831853f;
  out[global_thread()] = 0.8f * clean[global_thread()] + 0.6f * radius * __cosf(angle);
}

KERNEL discounted_returns(const float* rewards, float* out, int steps) {
  float sum = 0;
  for (int step = steps - 1; step >= 0; step--) {
    int at = step * gridDim.x * blockDim.x + global_thread();
    out[at] = sum = rewards[at] + 0.99f * sum;
  }
}

KERNEL gram_tiles(const float* x, float* out, int width) {
  __shared__ float rows[32][33], columns[32][33];
  float sums[4] = {};
  for (int k = 0; k < width; k += 32) {
    for (int i = threadIdx.y; i < 32; i += 8) {
      rows[i][threadIdx.x] = x[(blockIdx.y * 32 + i) * width + k + threadIdx.x];
      columns[i][threadIdx.x] = x[(blockIdx.x * 32 + i) * width + k + threadIdx.x];
    }
    __syncthreads();
    for (int j = 0; j < 32; j++)
      for (int i = 0; i < 4; i++) sums[i] += rows[threadIdx.y + 8 * i][j] * columns[threadIdx.x][j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++) out[(blockIdx.y * 32 + threadIdx.y + 8 * i) * gridDim.x * 32 + global_thread()] = sums[i];
}
