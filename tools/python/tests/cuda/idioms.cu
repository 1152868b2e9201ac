// Idioms of synchronisation and indexing, right and wrong. An argument picks a kernel; its name starts with its error.
#include <cstring>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

// `d` has zeros, and nothing has written `fresh`.
#define KERNEL(name) __global__ void name(int* d, int* fresh)
#define T threadIdx.x
#define B blockIdx.x

__constant__ int ca[8], cb[64];
__device__ unsigned ticket, serving, count;

KERNEL(none_guide_last_block) {
  volatile int* r = d;
  __shared__ bool last;
  if (!T) { r[B] = B; __threadfence(); last = atomicInc(&count, gridDim.x) == gridDim.x - 1; }
  __syncthreads();
  if (last && T < gridDim.x) atomicAdd(d + 100, r[T]);
}

KERNEL(none_ticket_lock) {
  if (T) return;
  unsigned t = atomicAdd(&ticket, 1);
  while (*(volatile unsigned*)&serving != t);
  __threadfence();
  d[0] += 1;
  __threadfence();
  atomicAdd(&serving, 1);
}

KERNEL(race_lock_no_release) {
  if (T) return;
  while (atomicCAS(d + 1, 0, 1));
  __threadfence();
  d[0] += 1;
  atomicExch(d + 1, 0);
}

KERNEL(race_block_fence) {
  if (T) return;
  if (!B) { d[0] = 1; __threadfence_block(); atomicExch(d + 1, 1); } else if (B == 1) { while (!atomicAdd(d + 1, 0)); __threadfence(); d[2] = d[0]; }
}

KERNEL(none_lookback) {
  cuda::atomic_ref<int, cuda::thread_scope_device> me(d[B]);
  if (T) return;
  int p = 0;
  if (B) { cuda::atomic_ref<int, cuda::thread_scope_device> f(d[B - 1]); while (!f.load(cuda::memory_order_acquire)); p = d[64 + B - 1]; }
  d[64 + B] = p + 1;
  me.store(1, cuda::memory_order_release);
}

KERNEL(none_packed_flag) {
  if (T) return;
  volatile int* v = d;
  int p = 0;
  if (B) while (!(p = v[B - 1]));
  v[B] = p + 1;
}

KERNEL(race_relaxed) {
  cuda::atomic_ref<int, cuda::thread_scope_device> f(d[0]);
  if (T) return;
  if (!B) { d[1] = 3; f.store(1, cuda::memory_order_relaxed); } else if (B == 1) { while (!f.load(cuda::memory_order_acquire)); d[2] = d[1]; }
}

KERNEL(none_float_max) {
  int old = d[0], seen;
  float v = T + B;
  do { seen = old; old = atomicCAS(d, seen, __float_as_int(fmaxf(v, __int_as_float(seen)))); } while (old != seen);
}

KERNEL(none_found_flag) {
  if (d[8 + T] == 0) d[0] = 1;
}

KERNEL(race_transpose_zeros) {
  __shared__ int s[64];
  s[T / 2] = d[T];
  __syncthreads();
  d[128 + B * 64 + T] = s[T / 2];
}

KERNEL(race_inplace_shift) {
  if (!B) d[T] = d[T + 1];
}

KERNEL(race_missing_second_sync) {
  __shared__ int s[64];
  int a = 0;
  for (int i = 0; i < 3; i++) { s[T] = d[i * 64 + T]; __syncthreads(); a += s[63 - T]; }
  d[256 + B * 64 + T] = a;
}

KERNEL(none_warp_syncwarp) {
  __shared__ volatile int s[128];
  s[T] = T;
  s[T + 64] = 0;
  __syncthreads();
  if (T < 32) for (int o = 32; o; o /= 2) { int v = s[T] + s[T + o]; __syncwarp(); s[T] = v; __syncwarp(); }
  if (!T) d[B] = s[0];
}

KERNEL(race_ldg) {
  if (!B) { d[T] = T; __syncthreads(); d[64 + T] = __ldg(d + 63 - T); }
}

KERNEL(oob_2d) {
  __shared__ int a[8][8], b[8][8];
  b[T / 8][T % 8] = 1;
  a[T / 8][T % 8] = 2;
  __syncthreads();
  d[B * 64 + T] = a[T / 8 + 1][T % 8] + b[0][T % 8];
}

KERNEL(oob_const) {
  d[B * 64 + T] = ca[T % 9] + cb[T];
}

KERNEL(oob_local) {
  int a[8], b[8];
  for (int i = 0; i < 8; i++) a[i] = d[i], b[i] = d[i + 8];
  d[64 + B * 64 + T] = a[(T + d[20]) % 9] + b[(T + d[21]) % 8];
}

KERNEL(oob_negative) {
  __shared__ int a[64], b[64];
  a[T] = T;
  b[T] = T;
  __syncthreads();
  d[B * 64 + T] = a[T] + b[(int)T - 1];
}

KERNEL(none_pingpong) {
  __shared__ int a[64], b[64];
  int *p = a, *q = b;
  p[T] = T;
  for (int i = 0; i < d[500] + 3; i++) { __syncthreads(); q[T] = p[63 - T]; int* t = p; p = q; q = t; }
  d[B * 64 + T] = p[T];
}

KERNEL(none_dynamic) {
  extern __shared__ int dyn[];
  __shared__ int st[64];
  int* second = dyn + 64;
  st[T] = dyn[T] = second[T] = T;
  __syncthreads();
  d[B * 64 + T] = st[63 - T] + dyn[T + 1];
}

KERNEL(uninit_shuffle_tail) {
  if (T < 20) { int v = d[T]; for (int o = 16; o; o /= 2) v += __shfl_down_sync(0xfffff, v, o); if (!T) d[64 + B] = v; }
}

KERNEL(none_shuffle_tail) {
  if (T < 20) { int v = d[T]; for (int o = 16; o; o /= 2) { int w = __shfl_down_sync(0xfffff, v, o); if (T + o < 20) v += w; } if (!T) d[64 + B] = v; }
}

KERNEL(uninit_beta) {
  fresh[B * 64 + T] = __float_as_int(d[T] + __int_as_float(d[500]) * __int_as_float(fresh[B * 64 + T]));
}

KERNEL(none_fresh_written) {
  fresh[B * 64 + T] = T;
  __syncthreads();
  d[B * 64 + T] = fresh[B * 64 + 63 - T];
}

KERNEL(none_cub_block) {
  using S = cub::BlockScan<int, 64>;
  using R = cub::BlockRadixSort<int, 64, 2>;
  __shared__ union { S::TempStorage s; R::TempStorage r; } t;
  int v[2] = {d[T], (int)T};
  S(t.s).ExclusiveSum(v, v);
  __syncthreads();
  R(t.r).Sort(v);
  d[64 + B * 64 + T] = v[0] + v[1];
}

KERNEL(none_cub_partial) {
  using R = cub::BlockReduce<int, 64>;
  __shared__ R::TempStorage t;
  int s = R(t).Sum(d[T], 41);
  if (!T) d[64 + B] = s;
}

KERNEL(none_coalesced) {
  if (T % 3) { auto g = cg::coalesced_threads(); int s = cg::reduce(g, (int)T, cg::plus<int>()); d[B * 64 + T] = s + cg::exclusive_scan(g, 1); }
}

KERNEL(none_half_atomic) {
  atomicAdd((__half*)d + T % 3, __float2half(1));
}

KERNEL(race_check_then_act) {
  if (d[0] == 0) { d[0] = 1; atomicAdd(d + 1, 1); }
}

int main(int, char** argv) {
  int *d, *fresh, first;
  cudaMalloc(&d, 4096), cudaMalloc(&fresh, 4096), cudaMemset(d, 0, 4096);
#define PICK(name) if (strcmp(argv[1], #name) == 0) name<<<4, 64, 512>>>(d, fresh);
  PICK(none_guide_last_block) PICK(none_ticket_lock) PICK(race_lock_no_release)
  PICK(race_block_fence) PICK(none_lookback) PICK(none_packed_flag)
  PICK(race_relaxed) PICK(none_float_max) PICK(none_found_flag)
  PICK(race_transpose_zeros) PICK(race_inplace_shift) PICK(race_missing_second_sync)
  PICK(none_warp_syncwarp) PICK(race_ldg) PICK(oob_2d)
  PICK(oob_const) PICK(oob_local) PICK(oob_negative)
  PICK(none_pingpong) PICK(none_dynamic) PICK(uninit_shuffle_tail)
  PICK(none_shuffle_tail) PICK(uninit_beta) PICK(none_fresh_written)
  PICK(none_cub_block) PICK(none_cub_partial) PICK(none_coalesced)
  PICK(none_half_atomic) PICK(race_check_then_act)
  cudaMemcpy(&first, d, 4, cudaMemcpyDeviceToHost);
}
