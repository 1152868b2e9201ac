// cuBLAS and cuBLASLt against plain loops. The values are small integers, so every order of summation is exact.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_fp8.h>

#include <cmath>
#include <vector>

#include "cases.h"

constexpr int M = 32, N = 16, K = 48, SIZE = 2 * K * K;

int value(int seed, int index) { return (index * index + seed * index / 7) % 5 - 2; }

template <class T> T* filled(int seed) {
  T* data;
  cudaMallocManaged(&data, SIZE * sizeof(T));
  for (int i = 0; i < SIZE; i++) data[i] = T(float(value(seed, i)));
  return data;
}

// An element of the product of matrices 1 and 2, whose leading dimension is K.
float sum(int m, int n, bool transposes_a, int offset = 0) {
  float sum = 0;
  for (int k = 0; k < K; k++) sum += value(1, offset + (transposes_a ? m * K + k : k * K + m)) * value(2, offset + n * K + k);
  return sum;
}

template <class T, class F> void compare(T* result, F want, float tolerance = 0) {
  OK(cudaDeviceSynchronize());
  for (int m = 0; m < M; m++)
    for (int n = 0; n < N; n++) EXPECT(std::fabs(float(result[n * K + m]) - want(m, n)) <= tolerance);
}

__global__ void clear(float* to) { to[threadIdx.x] = 0; }

int main(int, char** argv) {
  cublasHandle_t blas;
  OK(cublasCreate(&blas));
  float two = 2, one = 1, zero = 0, *a = filled<float>(1), *b = filled<float>(2), *c = filled<float>(3);
  const auto T = CUBLAS_OP_T, PLAIN = CUBLAS_OP_N;
  cublasLtMatmulDesc_t operation;
  OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  auto set = [&](auto attribute, auto value) { OK(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value)); };
  auto matmul = [&](void* a, void* b, cudaDataType type) {
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatrixLayoutCreate(layouts, type, K, M, K), cublasLtMatrixLayoutCreate(layouts + 1, type, K, N, K);
    cublasLtMatrixLayoutCreate(layouts + 2, CUDA_R_32F, M, N, K);
    set(CUBLASLT_MATMUL_DESC_TRANSA, T);
    OK(cublasLtMatmul((cublasLtHandle_t)blas, operation, &one, a, layouts[0], b, layouts[1], &zero, c, layouts[2], c, layouts[2], nullptr, nullptr, 0, 0));
  };

  // none
  CASE(single) {
    OK(cublasSgemm(blas, PLAIN, PLAIN, M, N, K, &two, a, K, b, K, &one, c, K));
    compare(c, [](int m, int n) { return 2 * sum(m, n, false) + value(3, n * K + m); });
    EXPECT(c[M] == value(3, M) && cublasSgemm(blas, PLAIN, PLAIN, M, N, K, &two, a, M - 1, b, K, &one, c, K) == CUBLAS_STATUS_INVALID_VALUE);
  }
  // none
  CASE(halves_in_a_strided_batch) {
    half* d = filled<half>(3);
    OK(cublasGemmStridedBatchedEx(blas, T, PLAIN, M, N, K, &one, filled<half>(1), CUDA_R_16F, K, K * K, filled<half>(2), CUDA_R_16F, K, K * K, &zero,
                                  d, CUDA_R_16F, K, K * K, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    compare(d + K * K, [](int m, int n) { return sum(m, n, true, K * K); });
  }
  // none
  CASE(pointers_and_device_scalars) {
    float** list;
    cudaMallocManaged(&list, 64);
    list[0] = a + 8, list[1] = b + 8, list[2] = c;
    float* scalars = filled<float>(0);
    scalars[0] = 3, scalars[1] = 0, c[0] = NAN;
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSgemmBatched(blas, T, PLAIN, M, N, K, scalars, list, K, list + 1, K, scalars + 1, list + 2, K, 1));
    compare(c, [](int m, int n) { return 3 * sum(m, n, true, 8); });
  }
  // none
  CASE(integers) {
    int *d = filled<int>(3), alpha = 1, beta = 0;
    OK(cublasGemmEx(blas, T, PLAIN, M, N, K, &alpha, filled<int8_t>(1), CUDA_R_8I, K, filled<int8_t>(2), CUDA_R_8I, K, &beta, d, CUDA_R_32I, K,
                    CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
    compare(d, [](int m, int n) { return sum(m, n, true); });
  }
  // none
  CASE(bias_and_relu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS), set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, filled<float>(4));
    matmul(a, b, CUDA_R_32F);
    compare(c, [](int m, int n) { return std::fmax(sum(m, n, true) + value(4, m), 0.0f); });
  }
  // none
  CASE(gelu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU);
    matmul(a, b, CUDA_R_32F);
    compare(c, [](int m, int n) { float x = sum(m, n, true); return x * (1 + std::erf(x / std::sqrt(2.0f))) / 2; }, 1e-3);
  }
  // none
  CASE(relu_and_its_gradient) {
    float* gradient = filled<float>(0);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, filled<int>(0)), set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(128));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_AUX), matmul(a, b, CUDA_R_32F);
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < SIZE; i++) a[i] = b[i] = 1;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DRELU_BGRAD), set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gradient);
    matmul(a, b, CUDA_R_32F);
    compare(c, [](int m, int n) { return sum(m, n, true) > 0 ? K : 0; });
    for (int n = 0; n < N; n++) gradient[5] -= c[n * K + 5];
    EXPECT(gradient[5] == 0);
  }
  // none
  CASE(gradient_of_gelu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, filled<float>(4)), set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(K));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DGELU), matmul(a, b, CUDA_R_32F);
    auto slope = [](float x) { return (1 + std::erf(x / std::sqrt(2.0f))) / 2 + x * std::exp(-x * x / 2) / std::sqrt(2 * M_PI); };
    compare(c, [&](int m, int n) { return sum(m, n, true) * slope(value(4, n * K + m)); }, 0.1);
  }
  // none
  CASE(scaled_fp8) {
    float* scales = filled<float>(0);
    scales[0] = 0.5, scales[4] = 8;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales), set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales + 4);
    matmul(filled<__nv_fp8_e4m3>(1), filled<__nv_fp8_e4m3>(2), CUDA_R_8F_E4M3);
    compare(c, [](int m, int n) { return 4 * sum(m, n, true); });
  }
  // race
  CASE(in_another_stream) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cublasSetStream(blas, stream);
    clear<<<1, 32>>>(a);
    cublasSgemm(blas, PLAIN, PLAIN, M, N, K, &one, a, K, b, K, &zero, c, K);
  }
  // out-of-bounds
  CASE(too_long) { cublasSgemm(blas, PLAIN, PLAIN, M, N, K, &one, a, 3 * K, b, K, &zero, c, K); }
}
