// Two of CuTe's copies that take turns in an unrolled loop, so that nvcc's line information fits both.
#include <cute/tensor.hpp>

using namespace cute;

__global__ void stream(const half_t* source, half_t* target, int tiles) {
  __shared__ alignas(16) half_t staged[2 * 16 * 64];
  auto stages = make_tensor(make_smem_ptr(staged), Layout<Shape<_16, _64, _2>, Stride<_64, _1, _1024>>{});
  auto global = make_tensor(make_gmem_ptr(source), make_shape(_16{}, _64{}, tiles), Stride<_64, _1, _1024>{});
  auto fetch = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<uint128_t>, half_t>{},
                               Layout<Shape<_4, _8>, Stride<_8, _1>>{}, Layout<Shape<_1, _8>>{});
  auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{});
  auto load = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
  auto fetched = fetch.get_slice(threadIdx.x).partition_S(global);
  auto filled = fetch.get_slice(threadIdx.x).partition_D(stages);
  auto fragment = mma.get_slice(threadIdx.x).partition_fragment_A(stages(_, _, 0));
  auto loaded = load.get_slice(threadIdx.x).partition_S(stages);
  auto registers = load.get_slice(threadIdx.x).retile_D(fragment);

  copy(fetch, fetched(_, _, _, 0), filled(_, _, _, 0));  // cp.async
#pragma unroll 1
  for (int tile = 0; tile < tiles; tile++) {
    cp_async_fence(), cp_async_wait<0>(), __syncthreads();
#pragma unroll
    for (int k = 0; k < 4; k++) {
      copy(load, loaded(_, _, k, tile % 2), registers(_, _, k));  // ldmatrix
      if (k == 1 && tile + 1 < tiles) {
        copy(fetch, fetched(_, _, _, tile + 1), filled(_, _, _, 1 - tile % 2));  // cp.async
      }
    }
    for (int i = 0; i < 32; i++) target[(tile * 32 + threadIdx.x) * 32 + i] = fragment(i);
  }
}

int main() {
  half_t *source, *target;
  cudaMalloc(&source, 6144), cudaMalloc(&target, 6144), cudaMemset(source, 0, 6144);
  stream<<<1, 32>>>(source, target, 3);
}
