// PyTorch's operators on "cuda" tensors. Each copies its inputs to the CPU, runs there, and copies its results back. The
// copies are commands in the current stream, so they race with kernels as the operator's own kernel would.
#include "device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <numeric>
#include <set>

namespace lanescope {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

const c10::DispatchKeySet CPU(c10::DispatchKey::CPU);

// The operators that replace all of `self` without reading it.
const std::set<std::string> OVERWRITING = {
    "aten::bernoulli_", "aten::cauchy_",     "aten::copy_",   "aten::exponential_", "aten::fill_",
    "aten::geometric_", "aten::log_normal_", "aten::normal_", "aten::random_",      "aten::uniform_",
    "aten::zero_"};

// The operators that run in f32 whatever the CPU has for narrower floats, since a GPU rounds only their results.
const std::set<std::string> IN_F32 = {
    "aten::_log_softmax", "aten::_log_softmax_backward_data", "aten::_softmax", "aten::_softmax_backward_data",
    "aten::add", "aten::addbmm", "aten::addmm", "aten::addmv", "aten::baddbmm", "aten::bmm", "aten::convolution",
    "aten::convolution_backward", "aten::cumsum", "aten::div", "aten::dot", "aten::mean", "aten::mm",
    "aten::native_layer_norm", "aten::native_layer_norm_backward", "aten::pow", "aten::sub", "aten::sum"};

// A tensor's elements on the CPU, in the order that they have on the device and without the gaps.
struct Mirror {
  Tensor host;
  void* address;
  int64_t width;
  // The count and the pitch of each axis, the innermost first.
  std::vector<int64_t> axes;

  explicit Mirror(const Tensor& device) : address(const_cast<void*>(device.const_data_ptr())), width(device.element_size()) {
    std::vector<int64_t> order(device.dim()), strides = device.strides().vec();
    std::iota(order.rbegin(), order.rend(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return device.stride(a) < device.stride(b); });
    int64_t count = 1, span = 1;
    bool overlaps = false;
    for (int64_t axis : order) {
      if (device.size(axis) <= 1 || device.stride(axis) == 0) continue;
      overlaps |= device.stride(axis) < span;
      span += (device.size(axis) - 1) * device.stride(axis);
      axes.insert(axes.end(), {device.size(axis), device.stride(axis) * width});
      strides[axis] = std::exchange(count, count * device.size(axis));
    }
    if (overlaps) axes = {span, width}, strides = device.strides().vec();
    host = at::detail::empty_strided_cpu(device.sizes(), strides, device.scalar_type());
    host._set_conj(device.is_conj());
    host._set_neg(device.is_neg());
  }

  void copy(const char* name, bool is_to_device) const {
    if (host.numel() == 0) return;
    check(lanescopeCopy(name, address, host.data_ptr(), is_to_device, width, axes.data(), axes.size() / 2, current_stream));
  }
};

// The value with each of its tensors replaced.
IValue map_tensors(const IValue& value, c10::function_ref<Tensor(const Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(replace(value.toTensor())) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  auto list = value.toList().copy();
  for (size_t index = 0; index < list.size(); index++) list.set(index, map_tensors(list.get(index), replace));
  return list;
}

std::vector<Tensor> tensors_of(const IValue& value) {
  std::vector<Tensor> tensors;
  map_tensors(value, [&](const Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

bool is_written(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

// Runs an operator in f32, and rounds its results to the narrow type of its inputs.
Stack run_widened(const OperatorHandle& op, const Stack& arguments) {
  const auto& schema = op.schema();
  std::optional<c10::ScalarType> narrow;
  Stack stack;
  for (const auto& value : arguments) {
    stack.push_back(map_tensors(value, [&](const Tensor& tensor) {
      if (!c10::isReducedFloatingType(tensor.scalar_type())) return tensor;
      narrow = narrow.value_or(tensor.scalar_type());
      return tensor.to(c10::kFloat);
    }));
  }
  if (auto index = schema.argumentIndexWithName("half_to_float")) stack[*index] = false;
  for (auto name : {"dtype", "input_dtype"}) {
    auto index = schema.argumentIndexWithName(name);
    if (narrow && index && stack[*index].isInt() && c10::isReducedFloatingType(stack[*index].toScalarType())) stack[*index] = c10::kFloat;
  }
  Stack widened = stack;
  op.redispatchBoxed(CPU, &stack);
  if (!narrow) return stack;
  for (size_t index = 0; index < arguments.size(); index++) {
    if (!is_written(schema.arguments()[index])) continue;
    auto targets = tensors_of(arguments[index]), results = tensors_of(widened[index]);
    for (size_t item = 0; item < targets.size(); item++) targets[item].resize_(results[item].sizes()).copy_(results[item]);
  }
  // The statistics of a layer norm stay in f32 on a GPU.
  for (size_t index = 0; index < (schema.name() == "aten::native_layer_norm" ? 1 : stack.size()); index++) {
    stack[index] = map_tensors(stack[index], [&](const Tensor& it) { return it.scalar_type() == c10::kFloat ? it.to(*narrow) : it; });
  }
  return stack;
}

// Runs an operator on tensors of the CPU, and returns its results.
Stack run(const OperatorHandle& op, Stack arguments) {
  at::AutoDispatchBelowADInplaceOrView guard;
  if (auto index = op.schema().argumentIndexWithName("generator")) arguments[*index] = draw(arguments[*index].toOptional<at::Generator>());
  if (!IN_F32.count(op.schema().name())) {
    try {
      Stack stack = arguments;
      op.redispatchBoxed(CPU, &stack);
      return stack;
    } catch (const c10::Error& error) {
      // The CPU lacks many operators for the narrow floats.
      if (error.msg().find("not implemented for") == std::string::npos) throw;
    }
  }
  return run_widened(op, arguments);
}

// An operator in a graph: a host function between the copies of its inputs and those of its results.
struct Replay {
  OperatorHandle op;
  Stack arguments;
  // The memory that the copies of new results start from.
  std::vector<Tensor> targets;

  static void call(void* data) {
    const auto& replay = *static_cast<Replay*>(data);
    at::AutoDispatchBelowADInplaceOrView guard;
    Stack results = run(replay.op, replay.arguments);
    auto target = replay.targets.begin();
    for (size_t index = 0; index < results.size(); index++) {
      if (replay.op.schema().returns()[index].alias_info()) continue;
      for (const auto& result : tensors_of(results[index])) (target++)->copy_(result);
    }
  }
};

// A capture has no values yet, so the operator is tried on zeros or else on ones, for the shapes of its results.
Stack run_for_shapes(const OperatorHandle& op, const Stack& arguments, const std::vector<Mirror>& inputs) {
  for (int value : {0, 1}) {
    for (const auto& input : inputs) input.host.fill_(value);
    try {
      return run(op, arguments);
    } catch (const c10::Error&) {
      if (value == 1) throw;
    }
  }
  return {};
}

void grow_storage(const c10::Storage& storage, size_t bytes) {
  if (bytes <= storage.nbytes()) return;
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr larger = allocator()->allocate(bytes);
  allocator()->copy_data(larger.get(), storage.data(), storage.nbytes());
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(bytes);
}

// Runs an operator that touches no element, with the CPU's kernel on the tensors as they are.
void run_in_place(const OperatorHandle& op, Stack* stack) { op.redispatchBoxed(CPU, stack); }

void run_on_cpu(const OperatorHandle& op, Stack* stack) {
  const auto& schema = op.schema();
  for (const auto& result : schema.returns())
    if (result.alias_info() && !is_written(result)) return run_in_place(op, stack);
  const std::string name = "torch." + schema.name().substr(schema.name().find("::") + 2);
  const Stack given = torch::jit::pop(*stack, schema.arguments().size());
  const auto capture = current_capture();

  Stack arguments;
  std::vector<Mirror> inputs;
  std::vector<std::pair<Tensor, Mirror>> outputs;
  for (size_t index = 0; index < given.size(); index++) {
    const auto& argument = schema.arguments()[index];
    const bool is_read = !argument.is_out() && !(index == 0 && OVERWRITING.count(schema.name()));
    arguments.push_back(given[index].isDevice() ? c10::Device(c10::kCPU) : map_tensors(given[index], [&](const Tensor& tensor) {
      if (!tensor.is_cuda()) return tensor;
      Mirror mirror(tensor);
      if (is_read) inputs.emplace_back(mirror).copy(name.c_str(), false);
      if (is_written(argument)) outputs.emplace_back(tensor, mirror);
      return mirror.host;
    }));
  }
  // The host waits where it needs a value or a shape from the device.
  if (op.hasTag(at::Tag::data_dependent_output) || (op.hasTag(at::Tag::dynamic_output_shape) && schema.name() != "aten::index"))
    check(cudaStreamSynchronize(current_stream));

  Stack results = capture ? run_for_shapes(op, arguments, inputs) : run(op, arguments);
  std::vector<Mirror> copies;
  const auto add_copy = [&](const Tensor& device, const Tensor& result) {
    auto& mirror = copies.emplace_back(device);
    const bool is_laid_out = mirror.host.strides() == result.strides() && mirror.host.key_set() == result.key_set();
    mirror.host = is_laid_out ? result : mirror.host.copy_(result);
    return mirror.host;
  };
  for (const auto& [device, mirror] : outputs) {
    if (device.sizes() == mirror.host.sizes()) copies.push_back(mirror);
    else add_copy(device.resize_(mirror.host.sizes()), mirror.host);
  }
  std::vector<Tensor> targets;
  for (size_t index = 0; index < results.size(); index++) {
    const auto* alias = schema.returns()[index].alias_info();
    const auto is_aliased = [&](const c10::Argument& argument) { return argument.alias_info() && *argument.alias_info() == *alias; };
    if (alias) {
      stack->push_back(given.at(std::find_if(schema.arguments().begin(), schema.arguments().end(), is_aliased) - schema.arguments().begin()));
      continue;
    }
    stack->push_back(map_tensors(results[index], [&](const Tensor& result) {
      const Tensor dense = result.is_non_overlapping_and_dense() ? result : result.contiguous();
      const Tensor device = empty_strided(dense.sizes(), dense.strides(), dense.scalar_type());
      targets.push_back(add_copy(device, dense));
      return device;
    }));
  }
  if (capture) {
    auto replay = std::make_shared<Replay>(Replay{op, arguments, targets});
    capture->insert(capture->end(), {replay, std::make_shared<std::vector<Mirror>>(copies)});
    check(cudaLaunchHostFunc(current_stream, Replay::call, replay.get()));
  }
  for (const auto& mirror : copies) mirror.copy(name.c_str(), true);
}

// `copy_(self, source, non_blocking)`. Where a GPU would call `cudaMemcpyAsync`, and the host need not wait, so does this.
void copy(const OperatorHandle& op, Stack* stack) {
  const Tensor self = torch::jit::peek(*stack, 0, 3).toTensor(), source = torch::jit::peek(*stack, 1, 3).toTensor();
  const bool is_non_blocking = torch::jit::peek(*stack, 2, 3).toBool();
  const auto is_reachable = [&](const Tensor& tensor) {
    return (tensor.is_cuda() || (is_non_blocking && tensor.is_pinned())) && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
  };
  if (is_reachable(self) && is_reachable(source) && self.dtype() == source.dtype() && self.sizes() == source.sizes()) {
    allocator()->copy_data(self.data_ptr(), source.const_data_ptr(), self.nbytes());
    return torch::jit::drop(*stack, 2);
  }
  run_on_cpu(op, stack);
  if (!self.is_cuda() || (!source.is_cuda() && !is_non_blocking)) check(cudaStreamSynchronize(current_stream));
}

// `resize_(self, size, memory_format)`
void resize(const OperatorHandle& op, Stack* stack) {
  const Tensor& self = torch::jit::peek(*stack, 0, 3).toTensor();
  const auto shape = torch::jit::peek(*stack, 1, 3).toIntVector();
  if (c10::multiply_integers(shape) > 0 && self.sizes() != shape)
    grow_storage(self.storage(), at::detail::computeStorageNbytesContiguous(shape, self.element_size(), self.storage_offset()));
  run_in_place(op, stack);
}

// `set_(self, source, storage_offset, size, stride)`
void set_storage(const OperatorHandle& op, Stack* stack) {
  const auto argument = [&](int index) { return torch::jit::peek(*stack, index, 5); };
  const auto shape = argument(3).toIntVector(), strides = argument(4).toIntVector();
  const size_t size = argument(0).toTensor().element_size(), offset = argument(2).toInt();
  if (c10::multiply_integers(shape) > 0) {
    grow_storage(argument(1).toStorage(), strides.empty() ? at::detail::computeStorageNbytesContiguous(shape, size, offset)
                                                          : at::detail::computeStorageNbytes(shape, strides, size, offset));
  }
  run_in_place(op, stack);
}

template <auto FUNCTION>
torch::CppFunction boxed() {
  return torch::CppFunction::makeFromBoxedFunction<FUNCTION>();
}

// The arguments of a factory after its sizes: the type, the layout, the device, and whether the memory is pinned.
c10::ScalarType factory_type(const IValue& type, const IValue& device) {
  if (device.isDevice() && device.toDevice().index() > 0) check(cudaSetDevice(device.toDevice().index()));
  return c10::dtype_or_default(type.toOptional<c10::ScalarType>());
}

void make_empty(const OperatorHandle&, Stack* stack) {
  const Stack given = torch::jit::pop(*stack, 6);
  stack->push_back(Tensor(empty(given[0].toIntVector(), factory_type(given[1], given[3]), given[5].toOptional<c10::MemoryFormat>())));
}

void make_empty_strided(const OperatorHandle&, Stack* stack) {
  const Stack given = torch::jit::pop(*stack, 6);
  stack->push_back(Tensor(empty_strided(given[0].toIntVector(), given[1].toIntVector(), factory_type(given[2], given[4]))));
}

void clear(const OperatorHandle&, Stack* stack) {
  const Tensor& self = stack->back().toTensor();
  self.set_(Tensor(empty({0}, self.scalar_type(), {})));
}

void note_stream(const OperatorHandle&, Stack* stack) {
  const Stack given = torch::jit::pop(*stack, 2);
  record_stream(given[0].toTensor().storage().data_ptr(), given[1].toStream());
}

TORCH_LIBRARY_IMPL(_, CUDA, library) { library.fallback(boxed<run_on_cpu>()); }

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", boxed<make_empty>());
  library.impl("empty_strided", boxed<make_empty_strided>());
  library.impl("copy_", boxed<copy>());
  library.impl("resize_", boxed<resize>());
  library.impl("set_", boxed<clear>());
  library.impl("set_.source_Storage_storage_offset", boxed<set_storage>());
  library.impl("record_stream", boxed<note_stream>());
  for (auto name : {"set_.source_Storage", "set_.source_Tensor", "is_set_to"}) library.impl(name, boxed<run_in_place>());
  // These would pick one of their variants for GPUs, which the CPU lacks.
  for (auto name : {"convolution", "convolution_backward"}) library.impl(name, boxed<run_on_cpu>());
}

}  // namespace
}  // namespace lanescope
