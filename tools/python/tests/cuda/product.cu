// C[16,8] = A[16,64] * B[8,64]ᵀ in one warp. With an argument, two registers of A are exchanged.
#include <cuda_fp16.h>

__global__ void product(const half* A, const half* B, float* C, int K, bool exchange) {
  int row = threadIdx.x / 4, pair = threadIdx.x % 4 * 2;
  auto word = [&](const half* matrix, int m, int k) { return *reinterpret_cast<const unsigned*>(matrix + m * K + k); };
  float c[4] = {};
  for (int k = pair; k < K; k += 16) {
    unsigned below = word(A, row + 8, k), beside = word(A, row, k + 8);
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(word(A, row, k)), "r"(exchange ? beside : below), "r"(exchange ? below : beside), "r"(word(A, row + 8, k + 8)),
          "r"(word(B, row, k)), "r"(word(B, row, k + 8)));  // mma
  }
  for (int i = 0; i < 4; i++) C[(row + i / 2 * 8) * 8 + pair + i % 2] = c[i];
}

int main(int argc, char**) {
  half *A, *B;
  float* C;
  cudaMalloc(&A, 16 * 64 * 2);
  cudaMalloc(&B, 8 * 64 * 2);
  cudaMalloc(&C, 16 * 8 * 4);
  cudaMemset(A, 0x3c, 16 * 64 * 2);
  cudaMemset(B, 0x3c, 8 * 64 * 2);
  product<<<1, 32>>>(A, B, C, 64, argc > 1);
  return cudaDeviceSynchronize();
}
