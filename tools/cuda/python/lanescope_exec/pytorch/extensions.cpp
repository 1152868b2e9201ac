// The functions of `libc10_cuda` and `libtorch_cuda` that C++ extensions call. PyTorch's headers for them need CUDA's, so
// they are declared again here, with the same mangled names.
#include "device.h"

#include <atomic>

extern "C" {
// A `cudaDeviceProp`, which `cuda.py` fills.
alignas(8) char lanescope_properties[1032];
int cublasCreate_v2(void** handle);
int cublasSetStream_v2(void* handle, int64_t stream);
}

enum cudaError : int {};

namespace c10::cuda {

using lanescope::check;
using lanescope::stream_of;

struct CUDAStream {
  Stream stream_;

  CUstream_st* stream() const;
  bool query() const;
  void synchronize() const;
};

CUstream_st* CUDAStream::stream() const { return reinterpret_cast<CUstream_st*>(stream_.id()); }
bool CUDAStream::query() const { return stream_.query(); }
void CUDAStream::synchronize() const { stream_.synchronize(); }
std::ostream& operator<<(std::ostream& text, const CUDAStream& stream) { return text << stream.stream_; }

CUDAStream getCurrentCUDAStream(DeviceIndex) { return {stream_of(lanescope::current_stream)}; }
CUDAStream getDefaultCUDAStream(DeviceIndex) { return {stream_of(0)}; }
CUDAStream getStreamFromPool(bool, DeviceIndex) { return {lanescope::new_stream()}; }
CUDAStream getStreamFromPool(int, DeviceIndex) { return {lanescope::new_stream()}; }
CUDAStream getStreamFromExternal(CUstream_st* stream, DeviceIndex) { return {stream_of(reinterpret_cast<int64_t>(stream))}; }
void setCurrentCUDAStream(CUDAStream stream) { lanescope::current_stream = stream.stream_.id(); }

DeviceIndex device_count() noexcept { return 1; }
DeviceIndex device_count_ensure_non_zero() { return 1; }
DeviceIndex current_device() { return 0; }
bool hasPrimaryContext(DeviceIndex) { return true; }
int GetDeviceCount(int* count) { return *count = 1, 0; }
int GetDevice(DeviceIndex* device) { return *device = 0; }
int MaybeSetDevice(DeviceIndex device) { return device > 0 ? cudaSetDevice(device) : 0; }
int SetDevice(DeviceIndex device, bool) { return MaybeSetDevice(device); }
void set_device(DeviceIndex device, bool) { check(MaybeSetDevice(device)); }
DeviceIndex ExchangeDevice(DeviceIndex device) { return check(MaybeSetDevice(device)), 0; }
DeviceIndex MaybeExchangeDevice(DeviceIndex device) { return ExchangeDevice(device); }
void SetTargetDevice() {}
void device_synchronize() { check(cudaDeviceSynchronize()); }
void warn_or_error_on_sync() {}

void c10_cuda_check_implementation(int32_t code, const char*, const char*, int, bool) { check(code); }
void c10_cuda_check_implementation(int32_t code, const char*, const char*, uint32_t, bool) { check(code); }
const char* get_cuda_check_suffix() noexcept { return ""; }
const char* get_cuda_async_error_suffix(cudaError) noexcept { return ""; }
std::string get_cuda_error_help(cudaError) noexcept { return ""; }

namespace CUDACachingAllocator {
std::atomic<Allocator*> allocator = lanescope::allocator();
}

}  // namespace c10::cuda

namespace at::cuda {

void* getCurrentDeviceProperties() { return lanescope_properties; }
void* getDeviceProperties(DeviceIndex) { return lanescope_properties; }
int warp_size() { return 32; }
Allocator* getCUDADeviceAllocator() { return lanescope::allocator(); }

void* getCurrentCUDABlasHandle() {
  thread_local void* handle = nullptr;
  if (!handle) cublasCreate_v2(&handle);
  cublasSetStream_v2(handle, lanescope::current_stream);
  return handle;
}

void* getCurrentCUDABlasHandle(bool) { return getCurrentCUDABlasHandle(); }
void* getCurrentCUDABlasLtHandle() { return getCurrentCUDABlasHandle(); }

}  // namespace at::cuda

namespace at::detail {

TensorBase empty_cuda(IntArrayRef shape, ScalarType type, std::optional<Device>, std::optional<MemoryFormat> format) {
  return lanescope::empty(shape, type, format);
}

TensorBase empty_cuda(IntArrayRef shape, const TensorOptions& options) {
  return lanescope::empty(shape, options.dtype().toScalarType(), options.memory_format_opt());
}

}  // namespace at::detail

// PyTorch's stable interface.
extern "C" {
int32_t aoti_torch_get_current_cuda_stream(int32_t, int64_t* stream) { return *stream = lanescope::current_stream, 0; }
int32_t aoti_torch_create_cuda_guard(int32_t, void** guard) { return *guard = nullptr, 0; }
int32_t aoti_torch_delete_cuda_guard(void*) { return 0; }
}
