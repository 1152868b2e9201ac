// Narrow types, and vectors of them that one instruction loads or stores.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include "common.cuh"

using bf16 = __nv_bfloat16;
using e4m3 = __nv_fp8_e4m3;

template <typename T, int N = 16 / sizeof(T)>
struct alignas(N * sizeof(T)) Vector {
  T elements[N];
  __device__ float operator[](int i) const { return float(elements[i]); }
  __device__ void set(int i, float x) { elements[i] = T(x); }
};

using Halves = Vector<half>;
using Bfloats = Vector<bf16>;

// The sum over each aligned group of this many lanes.
template <int LANES>
__device__ float group_sum(float x) {
  for (int distance = LANES / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

__device__ inline float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }
