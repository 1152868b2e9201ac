// Uses each family of calls, and checks the results by itself. An argument picks a way to go wrong.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#define EXPECT(condition) if (!(condition)) { printf("failed: %s, line %d\n", #condition, __LINE__); exit(3); }
#define OK(call) EXPECT((call) == cudaSuccess)

__constant__ int factors[4];
__device__ int counter = 5;

struct Job { const int* in; char gap; int* out; int count; };

template <int OFFSET> __global__ void scale(Job job) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < job.count) job.out[i] = job.in[i] * factors[i % 4] + OFFSET;
}

__global__ void count() { printf("block %d of %d\n", atomicAdd(&counter, 1) - 5, gridDim.x); }

__global__ void reverse(int* data, int words) {
  extern __shared__ int staged[];
  for (int i = threadIdx.x; i < words; i += blockDim.x) staged[i] = data[i];
  __syncthreads();
  for (int i = threadIdx.x; i < words; i += blockDim.x) data[i] = staged[words - 1 - i];
}

__global__ void rotate(int* data) {
  __shared__ int staged[64];
  staged[threadIdx.x] = data[threadIdx.x];
  data[threadIdx.x] = staged[(threadIdx.x + 32) % 64];  // race
}

__global__ void poke(int* data, int index) { data[index] = 1; }  // out-of-bounds

void memory_and_symbols() {
  std::vector<int> host(1000), result(1000);
  for (int i = 0; i < 1000; i++) host[i] = i;
  int *in, *out, given[] = {2, 3, 4}, counted;
  OK(cudaMalloc(&in, 4000));
  OK(cudaMallocAsync(&out, 4000, 0));
  OK(cudaMemcpy(in, host.data(), 4000, cudaMemcpyHostToDevice));
  OK(cudaMemcpyToSymbol(factors, given, 12, 4));
  OK(cudaMemset(out, 0xff, 4000));
  scale<7><<<4, 256>>>({in + 4, 0, out, 990});
  OK(cudaMemcpy(in, out, 4000, cudaMemcpyDeviceToDevice));
  OK(cudaMemcpy(result.data(), in, 4000, cudaMemcpyDefault));
  EXPECT(result[0] == 7 && result[3] == 7 * 4 + 7 && result[989] == 993 * 2 + 7 && result[990] == -1);

  printf("before\n");
  count<<<2, 1>>>();
  OK(cudaMemcpyFromSymbol(&counted, counter, 4));
  printf("after %d\n", counted);

  size_t pitch;
  char *rows, small[3][5] = {"abcd", "efgh", "ijkl"}, back[3][2];
  OK(cudaMallocPitch(&rows, &pitch, 5, 3));
  OK(cudaMemcpy2D(rows, pitch, small, 5, 5, 3, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(rows + 2, pitch, '-', 1, 2));
  OK(cudaMemcpy2D(back, 2, rows + 1, pitch, 2, 3, cudaMemcpyDeviceToHost));
  EXPECT(memcmp(back, "b-f-jk", 6) == 0);
  for (int i = 0; i < 3000; i++) { OK(cudaFree(rows)); OK(cudaMalloc(&rows, 1)); }
}

void attributes_and_errors() {
  cudaDeviceProp device;
  cudaFuncAttributes attributes;
  int *managed, value;
  OK(cudaGetDeviceProperties(&device, 0));
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  EXPECT(device.major == 9 && device.multiProcessorCount == 132 && device.maxThreadsDim[2] == 64);
  EXPECT(value == 232448 && device.sharedMemPerBlockOptin == 232448 && device.maxGridSize[1] == 65535);
  OK(cudaFuncGetAttributes(&attributes, rotate));
  EXPECT(attributes.sharedSizeBytes == 256 && attributes.ptxVersion == 80);
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, reverse, 128, 80000));
  EXPECT(value == 0);

  OK(cudaMallocManaged(&managed, 80000));
  for (int i = 0; i < 20000; i++) managed[i] = i;
  cudaMemset(nullptr, 0, 1);
  EXPECT(cudaPeekAtLastError() == cudaErrorInvalidValue && cudaGetLastError() == cudaErrorInvalidValue);
  OK(cudaGetLastError());
  OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 80000));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, reverse, 128, 80000));
  EXPECT(value == 2);
  cudaLaunchConfig_t configuration = {dim3(1), dim3(128), 80000};
  OK(cudaLaunchKernelEx(&configuration, reverse, managed, 20000));
  OK(cudaDeviceSynchronize());
  EXPECT(managed[0] == 19999 && managed[19999] == 0);

  cudaSetDevice(1);
  std::thread([] { OK(cudaGetLastError()); }).join();
  EXPECT(strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidDevice") == 0);
  EXPECT(cudaFree(&value) == cudaErrorInvalidValue && cudaFreeHost(managed) == cudaErrorInvalidValue);
  EXPECT(cudaMemcpy(&value, managed, 4, cudaMemcpyKind(9)) == cudaErrorInvalidMemcpyDirection);
  EXPECT(cudaMemcpy2D(managed, 4, &device, 8, 8, 2, cudaMemcpyHostToDevice) == cudaErrorInvalidPitchValue);
  EXPECT(cudaDeviceGetAttribute(&value, cudaDeviceAttr(9999), 0) == cudaErrorInvalidValue);
  OK(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
}

void streams_and_events() {
  cudaStream_t stream;
  cudaEvent_t start, stop;
  int *pinned, *data;
  float milliseconds;
  OK(cudaStreamCreate(&stream));
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&stop));
  OK(cudaMallocHost(&pinned, 8));
  OK(cudaMalloc(&data, 8));
  OK(cudaEventRecord(start, stream));
  poke<<<1, 1, 0, stream>>>(data, 1);
  OK(cudaEventRecord(stop, stream));
  OK(cudaMemcpyAsync(pinned, data, 8, cudaMemcpyDeviceToHost, stream));
  OK(cudaLaunchHostFunc(stream, [](void* words) { static_cast<int*>(words)[1] += 41; }, pinned));
  OK(cudaStreamSynchronize(stream));
  OK(cudaEventElapsedTime(&milliseconds, start, stop));
  EXPECT(pinned[1] == 42 && milliseconds > 0);
}

int main(int argc, char** argv) {
  auto is = [&](const char* way) { return argc > 1 && strcmp(argv[1], way) == 0; };
  int* data;
  OK(cudaMalloc(&data, 256));
  OK(cudaMemset(data, 0, 256));
  if (is("race")) {
    for (int i = 0; i < 3; i++) rotate<<<1, 64>>>(data);
  } else if (is("overrun") || is("freed")) {
    if (is("freed")) OK(cudaFree(data));
    poke<<<1, 1>>>(data, is("freed") ? 0 : 64);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  } else if (is("texture")) {
    rotate<<<1, 64>>>(data);
    cudaDestroyTextureObject(0);
  } else if (is("fail")) {
    return 7;
  } else {
    memory_and_symbols();
    attributes_and_errors();
    streams_and_events();
    printf("all is well\n");
  }
}
