#include "node.h"

#include "threads.h"

namespace gridwarp::ort {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The numbers are those of ONNX's TensorProto.DataType.
Type type_of(int number) {
  constexpr std::pair<int, Type> TYPES[] = {
      {1, Type::float32},  {2, Type::uint8},    {3, Type::int8},    {4, Type::uint16},
      {5, Type::int16},    {6, Type::int32},    {7, Type::int64},   {9, Type::boolean},
      {10, Type::float16}, {11, Type::float64}, {12, Type::uint32}, {13, Type::uint64},
      {16, Type::bfloat16}};
  for (const auto& [known, type] : TYPES) {
    if (known == number) return type;
  }
  throw std::invalid_argument(
      "tensors must hold bools, or integers or floats of 8 to 64 bits, got ONNX's type " +
      std::to_string(number));
}

Tensor tensor_of(const Api& api, const Value* value) {
  TypeAndShape* info;
  require(api, api.GetTensorTypeAndShape(value, &info));
  const Owned<TypeAndShape> owned(info, api.ReleaseTensorTypeAndShapeInfo);
  int type;
  size_t axes;
  void* data;
  require(api, api.GetTensorElementType(info, &type));
  require(api, api.GetDimensionsCount(info, &axes));
  Shape shape(axes);
  require(api, api.GetDimensions(info, shape.data(), axes));
  require(api, api.GetTensorMutableData(const_cast<Value*>(value), &data));
  return Tensor(type_of(type), shape, data);
}

}  // namespace

void require(const Api& api, Status* status) {
  if (!status) return;
  const Owned<Status> owned(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

// Unsigned, since the other lengths of an empty tensor may have any product.
int64_t count_from(const Shape& shape, size_t first) {
  std::uint64_t count = 1;
  for (size_t axis = first; axis < shape.size(); ++axis) count *= shape[axis];
  return count;
}

Tensor::Tensor(Type type, const Shape& shape, void* data)
    : Operand{type, shape, Shape(shape.size())}, data(static_cast<char*>(data)) {
  if (empty()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = count_from(shape, axis + 1);
}

void Attributes::require_kind(Status* status, const char* name, const char* kind) const {
  if (!status) return;
  api_.ReleaseStatus(status);
  throw std::invalid_argument("the attribute " + std::string(name) + " must be given, as " + kind);
}

std::string Attributes::text(const char* name) const {
  size_t size = 0;  // with the closing zero
  require_kind(api_.KernelInfoGetAttribute_string(info_, name, nullptr, &size), name, "a string");
  std::string text(size, '\0');
  require(api_, api_.KernelInfoGetAttribute_string(info_, name, text.data(), &size));
  return text.substr(0, size - 1);
}

int64_t Attributes::integer(const char* name) const {
  int64_t value;
  require_kind(api_.KernelInfoGetAttribute_int64(info_, name, &value), name, "an int");
  return value;
}

Shape Attributes::integers(const char* name) const {
  size_t count = 0;
  require_kind(api_.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &count), name, "ints");
  Shape values(count);
  require(api_, api_.KernelInfoGetAttributeArray_int64(info_, name, values.data(), &count));
  return values;
}

bool Attributes::has_integers(const char* name) const {
  size_t count = 0;
  const Owned<Status> failure(api_.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &count),
                              api_.ReleaseStatus);
  return !failure;
}

Number Attributes::number(const char* name) const {
  const std::vector<Number> all = numbers(name);
  if (all.size() > 1) throw std::invalid_argument(name + std::string(" must be a scalar"));
  return all[0];
}

std::vector<Number> Attributes::numbers(const char* name) const {
  Allocator* allocator;
  Value* value;
  require(api_, api_.GetAllocatorWithDefaultOptions(&allocator));
  require_kind(api_.KernelInfoGetAttribute_tensor(info_, name, allocator, &value), name,
               "a tensor");
  const Owned<Value> owned(value, api_.ReleaseValue);
  const Tensor tensor = tensor_of(api_, value);
  const auto read = [&](auto* first) {
    return std::vector<Number>(first, first + count_from(tensor.shape, 0));
  };
  if (tensor.shape.size() <= 1 && !tensor.empty()) {
    if (tensor.type == Type::float64) return read(reinterpret_cast<double*>(tensor.data));
    if (tensor.type == Type::int64) return read(reinterpret_cast<int64_t*>(tensor.data));
    if (tensor.type == Type::uint64) return read(reinterpret_cast<std::uint64_t*>(tensor.data));
  }
  throw std::invalid_argument(
      name + std::string(" must be a scalar or a vector of float64, int64 or uint64"));
}

int choice(const char* name, const std::string& text, std::initializer_list<const char*> allowed) {
  std::string names;
  for (const char* const& each : allowed) {
    if (text == each) return &each - allowed.begin();
    names += std::string(each) + ", ";
  }
  throw std::invalid_argument(name + (" must be one of " + names) + "got '" + text + "'");
}

size_t Call::input_count() const {
  size_t count;
  require(api_, api_.KernelContext_GetInputCount(context_, &count));
  return count;
}

Tensor Call::input(size_t index) const {
  const Value* value = nullptr;
  if (index < input_count()) require(api_, api_.KernelContext_GetInput(context_, index, &value));
  if (!value) throw std::invalid_argument("input " + std::to_string(index) + " is missing");
  return tensor_of(api_, value);
}

Tensor Call::output(Type type, const Shape& shape) const {
  size_t count;
  Value* value = nullptr;
  require(api_, api_.KernelContext_GetOutputCount(context_, &count));
  if (count == 1)
    require(api_, api_.KernelContext_GetOutput(context_, 0, shape.data(), shape.size(), &value));
  if (!value) throw std::invalid_argument("the node must have one output");
  // The model decides the output's type, and so how many bytes there are to write.
  const Tensor tensor = tensor_of(api_, value);
  if (tensor.type != type) throw std::invalid_argument("the output must have the type of input 0");
  return tensor;
}

void Call::run(const Plan& plan, const Pointers& data) const {
  SessionExecutor executor(api_, context_, threads_, plan.cycles());
  plan.run(data, executor);
}

void Call::run(const FusedPlan& plan, const FusedPlan::Data& data) const {
  SessionExecutor executor(api_, context_, threads_, plan.cycles());
  plan.run(data, executor);
}

void Call::run_in_parts(int64_t count, double cycles,
                        const std::function<void(int64_t, int64_t)>& work) const {
  SessionExecutor executor(api_, context_, threads_, cycles);
  const int64_t each = count / executor.threads + 1;
  std::atomic<bool> out_of_memory{false};
  auto part = [&](int64_t index) {
    try {
      work(std::min(index * each, count), std::min((index + 1) * each, count));
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  using Part = decltype(part);
  executor.for_each([](void* context, size_t index) { (*static_cast<Part*>(context))(index); },
                    &part);
  if (out_of_memory) throw std::bad_alloc();
}

}  // namespace gridwarp::ort
