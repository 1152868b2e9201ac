// What the three C++ files share. They include none of CUDA's headers, so that they build without a toolkit.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/Stream.h>

#include <memory>
#include <vector>

struct CUstream_st;

// The loader finds these in the libraries that `lanescope exec` has preloaded.
extern "C" {
const char* cudaGetErrorString(int code);
int cudaDeviceSynchronize();
int cudaEventCreateWithFlags(void** event, unsigned flags);
int cudaEventDestroy(void* event);
int cudaEventElapsedTime(float* milliseconds, void* start, void* end);
int cudaEventQuery(void* event);
int cudaEventRecord(void* event, int64_t stream);
int cudaEventSynchronize(void* event);
int cudaFreeHost(void* address);
int cudaGetLastError();
int cudaLaunchHostFunc(int64_t stream, void (*function)(void*), void* data);
int cudaMallocHost(void** address, size_t bytes);
int cudaMemGetInfo(size_t* free, size_t* total);
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, int64_t stream);
int cudaPointerGetAttributes(void* attributes, const void* address);
int cudaSetDevice(int device);
int cudaStreamCreateWithFlags(int64_t* stream, unsigned flags);
int cudaStreamIsCapturing(int64_t stream, int* status);
int cudaStreamQuery(int64_t stream);
int cudaStreamSynchronize(int64_t stream);
int cudaStreamWaitEvent(int64_t stream, void* event, unsigned flags);
int lanescopeAcquire(void** address, size_t bytes, int64_t stream, const char* tensor);
int lanescopeRelease(void* address, const int64_t* streams, size_t count);
int lanescopeCopy(const char* name, void* device, void* host, int is_to_device, int64_t width, const int64_t* axes,
                  size_t count, int64_t stream);
}

namespace lanescope {

constexpr int MEMCPY_DEFAULT = 4;
inline const c10::Device DEVICE(c10::kCUDA, 0);

// Throws for a `cudaError_t`.
void check(int code);

// A stream's ID is its `cudaStream_t`.
extern thread_local int64_t current_stream;
c10::Stream stream_of(int64_t id);
c10::Stream new_stream();

c10::Allocator* allocator();
at::TensorBase empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides, c10::ScalarType type);
at::TensorBase empty(c10::IntArrayRef shape, c10::ScalarType type, std::optional<c10::MemoryFormat> format);
void record_stream(const c10::DataPtr& memory, c10::Stream stream);

// A generator of the CPU for the next operator that draws from `generator`, or else from the default one.
at::Generator draw(const std::optional<at::Generator>& generator);

// What the nodes of a graph refer to. It lasts as long as the graph, and as any tensor that was made in the capture.
using Capture = std::vector<std::shared_ptr<void>>;
// The capture that the current stream is part of, or null.
std::shared_ptr<Capture> current_capture();

}  // namespace lanescope
