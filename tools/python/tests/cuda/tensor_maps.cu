// Launches the Hopper example with maps from the driver, which it finds as CUTLASS does.
#include <cudaTypedefs.h>
#include <cstdio>
#include <vector>

#include "../../../../scenarios/examples/hopper/kernel.cu"

constexpr int SIZE = 128;

int main() {
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  cudaDriverEntryPointQueryResult found;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault, &found);
  if (found != cudaDriverEntryPointSuccess) return 1;

  std::vector<half> values(SIZE * SIZE, half(0.5f));
  half* matrices[3] = {};
  CUtensorMap maps[3];
  cuuint64_t dims[] = {SIZE, SIZE}, strides[] = {2 * SIZE};
  cuuint32_t box[] = {TILE, TILE}, steps[] = {1, 1};
  auto make = [&](int i) {
    return encode(maps + i, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrices[i], dims, strides, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  for (int i = 0; i < 3; i++) {
    cudaMalloc(matrices + i, 2 * values.size());
    cudaMemcpy(matrices[i], values.data(), 2 * values.size(), cudaMemcpyHostToDevice);
    if (make(i) != CUDA_SUCCESS) return 2;
  }
  gemm<<<dim3(2, 2), 160>>>(maps[0], maps[1], maps[2], SIZE);
  cudaMemcpy(values.data(), matrices[2], 2 * values.size(), cudaMemcpyDeviceToHost);
  box[0] = 2 * TILE;
  printf("the last element is %g, and a wide box gives %d\n", float(values.back()), make(0));
}
