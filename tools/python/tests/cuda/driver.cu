// The driver API, with code from NVRTC.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <string>
#include <thread>

#include "cases.h"

const char* SOURCE = R"(
  __constant__ int factor;
  extern "C" __global__ void scale(int* data, char gap, long offset) { data[threadIdx.x] = factor * data[threadIdx.x] + offset; })";

std::string compile(const char* source, const char* option, bool as_cubin) {
  nvrtcProgram program;
  size_t size;
  const char* options[] = {"-arch=sm_90", option};
  OK(nvrtcCreateProgram(&program, source, "scale.cu", 0, nullptr, nullptr));
  OK(nvrtcCompileProgram(program, 2, options));
  OK(as_cubin ? nvrtcGetCUBINSize(program, &size) : nvrtcGetPTXSize(program, &size));
  std::string code(size, 0);
  OK(as_cubin ? nvrtcGetCUBIN(program, code.data()) : nvrtcGetPTX(program, code.data()));
  return code;
}

int main(int, char** argv) {
  CUcontext context;
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr data, factor;
  OK(cuInit(0)); OK(cuDevicePrimaryCtxRetain(&context, 0)); OK(cuCtxSetCurrent(context));
  OK(cuMemAlloc(&data, 128)); OK(cuMemsetD32(data, 5, 32));
  struct { CUdeviceptr data; char gap; long offset; } packed = {data, 0, 1};
  void* arguments[] = {&packed.data, &packed.gap, &packed.offset};
  auto read = [&] { int last; OK(cuMemcpyDtoH(&last, data + 124, 4)); return last; };
  auto load = [&](const void* code) {
    OK(cuModuleLoadData(&module, code)); OK(cuModuleGetFunction(&kernel, module, "scale"));
    OK(cuModuleGetGlobal(&factor, nullptr, module, "factor")); OK(cuMemsetD32(factor, 3, 1));
  };
  auto launch = [&](int threads, CUstream stream) { return cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr); };
  load(compile(SOURCE, "-w", true).data());

  // none
  CASE(cubin) { OK(launch(32, 0)); EXPECT(read() == 16); }
  // out-of-bounds
  CASE(too_many_threads) { launch(33, 0); EXPECT(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS); }
  // none
  CASE(packed_arguments) {
    size_t size = sizeof packed;
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, 0, nullptr, extra)); EXPECT(read() == 16);
  }
  // none
  CASE(library_in_a_graph) {
    CUlibrary library; CUkernel found; CUstream stream; CUgraph graph; CUgraphExec runnable;
    OK(cuLibraryLoadData(&library, compile(SOURCE, "-w", false).data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    EXPECT(cuLibraryGetKernel(&found, library, "absent") == CUDA_ERROR_NOT_FOUND); OK(cuLibraryGetKernel(&found, library, "scale"));
    OK(cuStreamCreate(&stream, 0)); OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, stream};
    OK(cuLaunchKernelEx(&config, (CUfunction)found, arguments, nullptr));
    OK(cuStreamEndCapture(stream, &graph)); OK(cuGraphInstantiate(&runnable, graph, 0)); OK(cuGraphLaunch(runnable, stream));
    EXPECT(read() == 1);
  }
  // none
  CASE(linked) {
    CUlinkState state; void* image; size_t size;
    OK(cuLinkCreate(0, nullptr, nullptr, &state));
    for (auto source : {"__constant__ int factor; __device__ int f(int x) { return x + factor; }",
                        "__device__ int f(int); extern \"C\" __global__ void scale(int* p, char, long) { p[threadIdx.x] = f(4); }"}) {
      std::string ptx = compile(source, "-rdc=true", false);
      OK(cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "file", 0, nullptr, nullptr));
    }
    OK(cuLinkComplete(state, &image, &size)); load(image); OK(launch(32, 0)); EXPECT(read() == 7);
  }
  // none
  CASE(entry_points_and_attributes) {
    PFN_cuMemGetAddressRange_v3020 range; CUdeviceptr start; size_t size; const char* name; int threads;
    OK(cuGetProcAddress("cuMemGetAddressRange", (void**)&range, 12000, 0, nullptr));
    OK(range(&start, &size, data + 8)); EXPECT(start == data && size == 128);
    OK(cuGetErrorName(CUDA_ERROR_NOT_FOUND, &name)); EXPECT(strcmp(name, "CUDA_ERROR_NOT_FOUND") == 0);
    OK(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel)); EXPECT(threads == 1024);
    EXPECT(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (CUdeviceptr)&size) == CUDA_ERROR_INVALID_VALUE);
  }
  // none
  CASE(shared_with_the_runtime) { std::thread([&] { OK(cudaMemset((void*)data, 0, 128)); }).join(); OK(launch(32, 0)); EXPECT(read() == 1); }
  // race
  CASE(two_streams) {
    CUstream streams[2];
    for (auto& stream : streams) cuStreamCreate(&stream, 0), launch(32, stream);
  }
}
