// The "cuda" device as PyTorch's core sees it: memory, streams, events and generators.
#include "device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/hash.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <sstream>
#include <unordered_map>

namespace lanescope {

thread_local int64_t current_stream = 0;

namespace {

constexpr int OUT_OF_MEMORY = 2, NOT_READY = 600;
constexpr unsigned NON_BLOCKING = 1, DISABLE_TIMING = 2;

struct Block {
  void* address;
  size_t bytes;
  // The streams that `record_stream` has named.
  std::vector<int64_t> streams;

  ~Block();
};

struct Memory {
  std::mutex mutex;
  // The blocks of live tensors, each with the capture that it was made in.
  std::unordered_map<void*, std::pair<std::shared_ptr<Block>, std::shared_ptr<Capture>>> blocks;
  std::shared_ptr<Capture> capture;
  std::atomic<int64_t> allocated_bytes = 0, most_bytes = 0;
};

// Tensors are still freed while the process ends, so this is never destroyed.
Memory& memory = *new Memory;
// The tensor that the next allocation is for, as JSON.
thread_local std::string next_tensor;

Block::~Block() {
  memory.allocated_bytes -= bytes;
  lanescopeRelease(address, streams.data(), streams.size());
}

void release(void* address) {
  std::unique_lock lock(memory.mutex);
  auto entry = memory.blocks.extract(address);
  lock.unlock();
}

struct Allocator : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* address = nullptr;
    std::string tensor = std::exchange(next_tensor, {});
    if (bytes == 0) return {nullptr, nullptr, release, DEVICE};
    int code = lanescopeAcquire(&address, bytes, current_stream, tensor.c_str());
    TORCH_CHECK_WITH(OutOfMemoryError, code != OUT_OF_MEMORY, "CUDA out of memory: tried to allocate ", bytes, " bytes");
    check(code);
    std::shared_ptr<Block> block(new Block{address, bytes, {}});
    auto capture = current_capture();
    std::lock_guard lock(memory.mutex);
    if (capture) capture->push_back(block);
    memory.blocks[address] = {block, capture};
    memory.most_bytes = std::max(memory.most_bytes.load(), memory.allocated_bytes += bytes);
    return {address, address, release, DEVICE};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    check(cudaMemcpyAsync(to, from, bytes, MEMCPY_DEFAULT, current_stream));
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override { record_stream(pointer, stream); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats statistics;
    statistics.allocated_bytes[0].current = memory.allocated_bytes;
    statistics.allocated_bytes[0].peak = memory.most_bytes;
    statistics.reserved_bytes = statistics.allocated_bytes;
    return statistics;
  }
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override { memory.most_bytes = memory.allocated_bytes.load(); }
  virtual std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) {
    std::pair<size_t, size_t> bytes;
    check(cudaMemGetInfo(&bytes.first, &bytes.second));
    return bytes;
  }

  // Extensions take this for a `CUDAAllocator`, whose own methods start with these three.
  virtual void* raw_alloc(size_t bytes) { return raw_allocate(bytes); }
  virtual void* raw_alloc_with_stream(size_t bytes, int64_t stream) {
    int64_t before = std::exchange(current_stream, stream);
    void* address = raw_allocate(bytes);
    current_stream = before;
    return address;
  }
  virtual void raw_delete(void* address) { release(address); }
};

// Adds methods that throw, in the places of the others of a `CUDAAllocator`.
template <int COUNT>
struct Padded : std::conditional_t<COUNT == 1, Allocator, Padded<COUNT - 1>> {
  virtual void missing(std::integral_constant<int, COUNT>) {
    TORCH_CHECK(false, "lanescope's allocator does not have this method of `CUDAAllocator`");
  }
};

struct PinnedAllocator final : c10::Allocator {
  static void free(void* address) { cudaFreeHost(address); }
  c10::DataPtr allocate(size_t bytes) override {
    void* address = nullptr;
    check(cudaMallocHost(&address, bytes));
    return {address, address, free, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }
};

bool is_over(int code) {
  if (code != NOT_READY) check(code);
  return code != NOT_READY;
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::Device exchangeDevice(c10::Device device) const override { return setDevice(device), DEVICE; }
  c10::Device getDevice() const override { return DEVICE; }
  void setDevice(c10::Device device) const override {
    if (device.index() > 0) check(cudaSetDevice(device.index()));
  }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void synchronizeDevice(c10::DeviceIndex) const override { check(cudaDeviceSynchronize()); }

  c10::Stream getStream(c10::Device) const override { return stream_of(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream_of(0); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return new_stream(); }
  c10::Stream getNewStream(c10::Device, int) const override { return new_stream(); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(std::exchange(current_stream, stream.id()));
  }
  bool queryStream(const c10::Stream& stream) const override { return is_over(cudaStreamQuery(stream.id())); }
  void synchronizeStream(const c10::Stream& stream) const override { check(cudaStreamSynchronize(stream.id())); }
  void recordDataPtrOnStream(const c10::DataPtr& pointer, const c10::Stream& stream) const override {
    record_stream(pointer, stream);
  }
  // Only newer releases have these two in the base class.
  virtual void* getStreamNativeHandle(const c10::Stream stream) const { return reinterpret_cast<void*>(stream.id()); }
  virtual bool isStreamCapturing(const c10::Stream& stream) const {
    int status = 0;
    return cudaStreamIsCapturing(stream.id(), &status) == 0 && status != 0;
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag flag) const override {
    if (!*event) check(cudaEventCreateWithFlags(event, flag == c10::EventFlag::PYTORCH_DEFAULT ? DISABLE_TIMING : 0));
    check(cudaEventRecord(*event, stream.id()));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event) check(cudaStreamWaitEvent(stream.id(), event, 0));
  }
  bool queryEvent(void* event) const override { return !event || is_over(cudaEventQuery(event)); }
  void synchronizeEvent(void* event) const override {
    if (event) check(cudaEventSynchronize(event));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    if (event) cudaEventDestroy(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
  }
};

// Its state is a seed and an offset, as that of CUDA's generator is. Its numbers are not those of a GPU.
struct Generator final : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};

  Generator() : GeneratorImpl(DEVICE, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}
  void set_current_seed(uint64_t seed) override { state[0] = seed, state[1] = 0; }
  uint64_t current_seed() const override { return state[0]; }
  uint64_t seed() override { return set_current_seed(c10::detail::getNonDeterministicRandom()), state[0]; }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state, bytes.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({sizeof state}, c10::kByte);
    std::memcpy(bytes.data_ptr(), state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  Generator* clone_impl() const override {
    auto clone = new Generator;
    std::memcpy(clone->state, state, sizeof state);
    return clone;
  }
};

const at::Generator& default_generator = *new at::Generator(at::make_generator<Generator>());
// Python has no other way to wrap the default generator than to ask for a new one.
thread_local bool lends_default_generator = false;

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasCUDART() const override { return true; }
  long versionCUDART() const override { return 13000; }
  std::string showConfig() const override { return "  - CUDA is simulated by lanescope\n"; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return 1; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex current_device() const override { return 0; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  c10::Device getDeviceFromPtr(void*) const override { return DEVICE; }
  void deviceSynchronize(c10::DeviceIndex) const override { check(cudaDeviceSynchronize()); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator; }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return std::exchange(lends_default_generator, false) ? default_generator : at::make_generator<Generator>();
  }
  c10::Allocator* getCUDADeviceAllocator() const override { return allocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto pinned = new PinnedAllocator;
    return pinned;
  }
  bool isPinnedPtr(const void* address) const override {
    int attributes[32] = {};  // A `cudaPointerAttributes` starts with the type of the memory.
    return cudaPointerGetAttributes(attributes, address) == 0 && attributes[0] == 1;
  }
};

const c10::impl::DeviceGuardImplRegistrar guard_registrar(c10::kCUDA, new Guard);
const bool has_allocator = (c10::SetAllocator(c10::kCUDA, allocator()), true);

}  // namespace

void check(int code) {
  if (code != 0) cudaGetLastError();
  TORCH_CHECK(code == 0, "CUDA error: ", cudaGetErrorString(code));
}

c10::Stream stream_of(int64_t id) { return c10::Stream(c10::Stream::UNSAFE, DEVICE, id); }

c10::Stream new_stream() {
  int64_t id = 0;
  check(cudaStreamCreateWithFlags(&id, NON_BLOCKING));
  return stream_of(id);
}

c10::Allocator* allocator() {
  static auto instance = new Padded<64>;
  return instance;
}

at::TensorBase empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides, c10::ScalarType type) {
  std::ostringstream json;
  int64_t size = c10::elementSize(type);
  json << R"({"name": "", "address": 0, "dtype": ")" << c10::getDtypeNames(type).first << R"(", "element_bytes": )"
       << size << R"(, "axes": [)";
  for (size_t axis = 0; axis < std::min(shape.size(), strides.size()); axis++)
    json << (axis ? ", [" : "[") << shape[axis] << ", " << strides[axis] * size << "]";
  next_tensor = json.str() + "]}";
  return at::detail::empty_strided_generic(shape, strides, allocator(), c10::DispatchKeySet(c10::DispatchKey::CUDA), type);
}

at::TensorBase empty(c10::IntArrayRef shape, c10::ScalarType type, std::optional<c10::MemoryFormat> format) {
  return empty_strided(shape, at::detail::empty_meta(shape, type, format).strides(), type);
}

void record_stream(const c10::DataPtr& pointer, c10::Stream stream) {
  std::lock_guard lock(memory.mutex);
  auto entry = memory.blocks.find(pointer.get());
  if (entry == memory.blocks.end()) return;
  auto& streams = entry->second.first->streams;
  if (std::find(streams.begin(), streams.end(), stream.id()) == streams.end()) streams.push_back(stream.id());
}

at::Generator draw(const std::optional<at::Generator>& given) {
  at::Generator generator = given && given->defined() ? *given : default_generator;
  TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator but found '", generator.device(), "'");
  std::lock_guard lock(generator.mutex());
  generator.set_offset(generator.get_offset() + 4);
  // The CPU's generator takes only 32 bits of its seed.
  return at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(generator.current_seed()) + generator.get_offset()));
}

std::shared_ptr<Capture> current_capture() {
  std::unique_lock lock(memory.mutex);
  auto capture = memory.capture;
  lock.unlock();
  return capture && Guard().isStreamCapturing(stream_of(current_stream)) ? capture : nullptr;
}

// `cuda.py` calls these.
extern "C" {
int64_t lanescope_current_stream() { return current_stream; }
void lanescope_set_stream(int64_t stream) { current_stream = stream; }
int64_t lanescope_allocated_bytes() { return memory.allocated_bytes; }
int64_t lanescope_most_bytes() { return memory.most_bytes; }
void lanescope_reset_most_bytes() { memory.most_bytes = memory.allocated_bytes.load(); }
void lanescope_lend_default_generator() { lends_default_generator = true; }
int lanescope_is_capturing() { return current_capture() != nullptr; }

std::shared_ptr<Capture>* lanescope_begin_capture() {
  std::lock_guard lock(memory.mutex);
  return new std::shared_ptr(memory.capture = std::make_shared<Capture>());
}

void lanescope_end_capture() {
  std::lock_guard lock(memory.mutex);
  memory.capture = nullptr;
}

void lanescope_drop_capture(std::shared_ptr<Capture>* capture) { delete capture; }
}

}  // namespace lanescope

namespace at {
using LanescopeHooks = lanescope::Hooks;
C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, LanescopeHooks);
}  // namespace at
