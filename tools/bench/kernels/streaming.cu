// Kernels that touch each element about once.
#include "common.cuh"

KERNEL saxpy(const float* x, float* y, int n) {
  if (int i = global_thread(); i < n) y[i] += 2.f * x[i];
}

KERNEL add_vectors(const float4* __restrict__ a, const float4* __restrict__ b, float4* __restrict__ c, int n) {
  for (int i = global_thread(); i < n; i += gridDim.x * blockDim.x) {
    float4 x = a[i], y = b[i];
    c[i] = {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
  }
}

KERNEL fill(float4* out, int n) {
  if (int i = global_thread(); i < n) out[i] = {1, 2, 3, float(i)};
}

KERNEL gelu(const half2* in, half2* out) {
  int i = global_thread();
  auto f = [](float x) { return .5f * x * (1 + tanhf(.79788456f * (x + .044715f * x * x * x))); };
  float2 x = __half22float2(in[i]);
  out[i] = __floats2half2_rn(f(x.x), f(x.y));
}

KERNEL adam(float* weights, const float* gradients, float* mean, float* variance) {
  int i = global_thread();
  float g = gradients[i], m = .9f * mean[i] + .1f * g, v = .99f * variance[i] + .01f * g * g;
  mean[i] = m;
  variance[i] = v;
  weights[i] -= .001f * m / (sqrtf(v) + 1e-8f);
}

KERNEL strided_copy(const float* in, float* out, int stride) { out[global_thread()] = in[global_thread() * stride]; }

KERNEL split_channels(const float* in, float* out, int pixels) {
  int i = global_thread();
  for (int channel = 0; channel < 3; channel++) out[channel * pixels + i] = in[3 * i + channel] * .5f;
}

KERNEL naive_transpose(const float* in, float* out, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  out[x * n + y] = in[y * n + x];
}

KERNEL rotary(const float* in, float* out, int width) {
  int row = blockIdx.x, i = threadIdx.x;
  float sine, cosine;
  sincosf(row * powf(10000.f, -2.f * i / width), &sine, &cosine);
  float a = in[row * width + i], b = in[row * width + i + width / 2];
  out[row * width + i] = a * cosine - b * sine;
  out[row * width + i + width / 2] = a * sine + b * cosine;
}

KERNEL option_prices(const float* noise, float* out) {
  int i = global_thread();
  float spot = 30 + noise[i], years = 1 + .1f * fabsf(noise[i]), spread = .3f * sqrtf(years);
  float d = (logf(spot / 28) + .065f * years) / spread;
  out[i] = spot * normcdff(d) - 28 * expf(-.02f * years) * normcdff(d - spread);
}

KERNEL quantize_rows(const float4* in, char4* out, float* scales) {
  float4 x = in[global_thread()];
  float top = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
  for (int distance = 16; distance > 0; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
  auto code = [scale = 127 / top](float x) { return (signed char)__float2int_rn(x * scale); };
  out[global_thread()] = {code(x.x), code(x.y), code(x.z), code(x.w)};
  if (threadIdx.x % 32 == 0) scales[global_thread() / 32] = top;
}
