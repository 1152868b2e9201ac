// Norms, softmaxes, sums and scans along the rows of activations.
#include "vectors.cuh"

KERNEL welford_norm(const float* __restrict__ in, const float* __restrict__ weights, const float* __restrict__ bias, float* __restrict__ out, int width) {
  int start = global_thread() / 32 * width, lane = threadIdx.x % 32;
  float count = 0, mean = 0, squares = 0;
  for (int i = lane; i < width; i += 32) {
    float x = in[start + i], change = x - mean;
    mean += change / ++count;
    squares += change * (x - mean);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    float others = __shfl_xor_sync(~0u, count, distance), change = __shfl_xor_sync(~0u, mean, distance) - mean;
    float share = others / (count + others);
    squares += __shfl_xor_sync(~0u, squares, distance) + change * change * count * share;
    mean += change * share;
    count += others;
  }
  float scale = rsqrtf(squares / width + 1e-5f);
  for (int i = lane; i < width; i += 32) out[start + i] = (in[start + i] - mean) * scale * weights[i] + bias[i];
}

// Sixteen lanes normalise a head of size 128 in place.
KERNEL head_norm(Bfloats* heads, const Bfloats* __restrict__ weights) {
  Bfloats x = heads[global_thread()], weight = weights[threadIdx.x % 16];
  float squares = 0;
  for (int i = 0; i < 8; i++) squares += x[i] * x[i];
  float scale = rsqrtf(group_sum<16>(squares) / 128 + 1e-6f);
  for (int i = 0; i < 8; i++) x.set(i, x[i] * scale * weight[i]);
  heads[global_thread()] = x;
}

// A block takes several rows, and keeps its part of the weights' gradient in registers.
KERNEL rms_norm_gradient(const Halves* __restrict__ in, const Halves* __restrict__ slopes, const Halves* __restrict__ weights,
                         const float* __restrict__ scales, Halves* __restrict__ out, float* weight_slopes, int rows) {
  Halves weight = weights[threadIdx.x];
  float sums[8] = {};
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    Halves x = in[row * blockDim.x + threadIdx.x], slope = slopes[row * blockDim.x + threadIdx.x], result;
    float scale = scales[row], dot = 0;
    for (int i = 0; i < 8; i++) dot += slope[i] * weight[i] * x[i], sums[i] += slope[i] * x[i] * scale;
    dot = block_sum(dot) * scale * scale / (8 * blockDim.x);
    for (int i = 0; i < 8; i++) result.set(i, scale * (slope[i] * weight[i] - x[i] * dot));
    out[row * blockDim.x + threadIdx.x] = result;
  }
  for (int i = 0; i < 8; i++) weight_slopes[8 * global_thread() + i] = sums[i];
}

KERNEL norm_to_fp8(const Bfloats* __restrict__ in, const Bfloats* __restrict__ weights, Vector<e4m3, 8>* codes, float* scales) {
  Bfloats x = in[global_thread()], weight = weights[threadIdx.x];
  float squares = 0, top = 1e-6f, normal[8];
  for (int i = 0; i < 8; i++) squares += x[i] * x[i];
  float scale = rsqrtf(block_sum(squares) / (8 * blockDim.x) + 1e-6f);
  for (int i = 0; i < 8; i++) top = fmaxf(top, fabsf(normal[i] = x[i] * scale * weight[i]));
  top = block_max(top);
  Vector<e4m3, 8> result;
  for (int i = 0; i < 8; i++) result.set(i, normal[i] * (448 / top));
  codes[global_thread()] = result;
  if (threadIdx.x == 0) scales[blockIdx.x] = top / 448;
}

KERNEL online_softmax(const Vector<float>* __restrict__ in, Vector<float>* __restrict__ out, int vectors) {
  float top = -1e30f, total = 0;
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    Vector<float> x = in[blockIdx.x * vectors + i];
    float higher = fmaxf(top, fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])));
    total *= __expf(top - higher);
    for (int j = 0; j < 4; j++) total += __expf(x[j] - higher);
    top = higher;
  }
  float highest = block_max(top), inverse = 1 / block_sum(total * __expf(top - highest));
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    Vector<float> x = in[blockIdx.x * vectors + i];
    for (int j = 0; j < 4; j++) x.set(j, __expf(x[j] - highest) * inverse);
    out[blockIdx.x * vectors + i] = x;
  }
}

// A warp keeps a row of 512 scores in registers, and does not load those after the diagonal.
KERNEL causal_softmax(const Vector<half, 4>* in, Vector<half, 4>* out) {
  int row = global_thread() / 32, lane = threadIdx.x % 32, last = row % 512;
  float x[16], top = -INFINITY, total = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int first = 128 * i + 4 * lane;
    Vector<half, 4> scores = {};
    if (first <= last) scores = in[row * 128 + first / 4];
    for (int j = 0; j < 4; j++) top = fmaxf(top, x[4 * i + j] = first + j <= last ? .125f * scores[j] : -INFINITY);
  }
  top = warp_max(top);
  for (float& each : x) total += each = __expf(each - top);
  float inverse = 1 / warp_sum(total);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    Vector<half, 4> weights;
    for (int j = 0; j < 4; j++) weights.set(j, x[4 * i + j] * inverse);
    out[row * 128 + 32 * i + lane] = weights;
  }
}

// The Kullback-Leibler divergence between two rows of logits.
KERNEL distillation_loss(const bf16* teacher, const bf16* student, float* losses, int classes) {
  teacher += blockIdx.x * classes;
  student += blockIdx.x * classes;
  float top = -INFINITY, teacher_total = 0, student_total = 0, sum = 0;
  for (int i = threadIdx.x; i < classes; i += blockDim.x) top = fmaxf(top, fmaxf(teacher[i], student[i]));
  top = block_max(top);
  for (int i = threadIdx.x; i < classes; i += blockDim.x) {
    float wanted = teacher[i], given = student[i], weight = expf(wanted - top);
    teacher_total += weight;
    student_total += expf(given - top);
    sum += weight * (wanted - given);
  }
  teacher_total = block_sum(teacher_total);
  float loss = block_sum(sum) / teacher_total + logf(block_sum(student_total) / teacher_total);
  if (threadIdx.x == 0) losses[blockIdx.x] = loss;
}

// The backward pass of attention starts with each head's dot product of output and gradient, and clears its sums.
KERNEL attention_deltas(const Halves* __restrict__ outputs, const Halves* __restrict__ slopes, float* deltas, float4* sums, int heads) {
  Halves output = outputs[global_thread()], slope = slopes[global_thread()];
  float dot = 0;
  for (int i = 0; i < 8; i++) dot += output[i] * slope[i];
  dot = group_sum<8>(dot);
  int row = global_thread() / 8, tokens = gridDim.x * blockDim.x / 8 / heads;
  if (threadIdx.x % 8 == 0) deltas[row % heads * tokens + row / heads] = dot;
  for (int i = 0; i < 2; i++) sums[(2 * blockIdx.x + i) * blockDim.x + threadIdx.x] = {};
}

// Each block walks along the running sum of a row's weights, until that passes a random threshold.
KERNEL sample_tokens(const Vector<float>* __restrict__ weights, int* out, int vectors) {
  __shared__ float totals[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float threshold = scramble(blockIdx.x + 1) % 1000 * .003f * vectors, passed = 0;
  for (int first = 0; first < vectors && passed <= threshold; first += 256) {
    Vector<float> x = weights[blockIdx.x * vectors + first + threadIdx.x];
    float own = fabsf(x[0]) + fabsf(x[1]) + fabsf(x[2]) + fabsf(x[3]), running = own;
    for (int distance = 1; distance < 32; distance *= 2) {
      float before = __shfl_up_sync(~0u, running, distance);
      if (lane >= distance) running += before;
    }
    if (lane == 31) totals[warp] = running;
    __syncthreads();
    running += passed;
    for (int i = 0; i < 8; i++) running += i < warp ? totals[i] : 0, passed += totals[i];
    if (running > threshold && running - own <= threshold) atomicMax(&out[blockIdx.x], first + threadIdx.x);
    __syncthreads();
  }
}

// A warp scans 128 steps of one channel of a state-space layer, once for each element of the state.
KERNEL selective_scan(const Vector<half, 4>* __restrict__ in, const Vector<half, 4>* __restrict__ steps, const float* __restrict__ rates,
                      const Vector<float>* __restrict__ b, const Vector<float>* __restrict__ c, Vector<float>* out, int states) {
  int lane = threadIdx.x % 32;
  Vector<half, 4> x = in[global_thread()], raw = steps[global_thread()];
  Vector<float> step, sums = {};
  for (int i = 0; i < 4; i++) step.set(i, log1pf(__expf(raw[i])));
  for (int state = 0; state < states; state++) {
    Vector<float> inward = b[state * 32 + lane], outward = c[state * 32 + lane];
    float rate = -fabsf(rates[global_thread() / 32 * states + state]), decays[4], inputs[4], decay = 1, sum = 0;
    for (int i = 0; i < 4; i++) {
      decay *= decays[i] = exp2f(rate * step[i]);
      inputs[i] = step[i] * x[i] * inward[i];
      sum = sum * decays[i] + inputs[i];
    }
    for (int distance = 1; distance < 32; distance *= 2) {
      float earlier_decay = __shfl_up_sync(~0u, decay, distance), earlier_sum = __shfl_up_sync(~0u, sum, distance);
      if (lane >= distance) sum += decay * earlier_sum, decay *= earlier_decay;
    }
    sum = __shfl_up_sync(~0u, sum, 1);
    if (lane == 0) sum = 0;
    for (int i = 0; i < 4; i++) sums.elements[i] += outward[i] * (sum = sum * decays[i] + inputs[i]);
  }
  out[global_thread()] = sums;
}
