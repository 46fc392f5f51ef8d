// The part of onnxruntime's C interface that this library uses. Its pip package has no headers, but
// the interface is a table of functions that only ever grows at its end, so skipping the entries
// in between is safe. tests/csrc/check_ort_api.cpp compares these with the real header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gridwarp::ort {

using std::int64_t;
using std::size_t;

constexpr std::uint32_t API_VERSION = 23;  // onnxruntime 1.23, the oldest in pyproject.toml
constexpr int FAIL = 1, INVALID_ARGUMENT = 2;

struct Allocator;
struct CustomOp;
struct Domain;
struct KernelContext;
struct KernelInfo;
struct SessionOptions;
struct Status;  // null means success
struct TypeAndShape;
struct Value;

// Each `before_N` skips to entry number N.
struct Api {
  Status* (*CreateStatus)(int code, const char* message);
  void* before_2[1];
  const char* (*GetErrorMessage)(const Status*);
  void* before_26[23];
  Status* (*CreateCustomOpDomain)(const char* name, Domain**);
  Status* (*CustomOpDomain_Add)(Domain*, const CustomOp*);
  Status* (*AddCustomOpDomain)(SessionOptions*, Domain*);
  void* before_51[22];
  Status* (*GetTensorMutableData)(Value*, void** data);
  void* before_60[8];
  Status* (*GetTensorElementType)(const TypeAndShape*, int* type);
  Status* (*GetDimensionsCount)(const TypeAndShape*, size_t* count);
  Status* (*GetDimensions)(const TypeAndShape*, int64_t* lengths, size_t count);
  void* before_65[2];
  Status* (*GetTensorTypeAndShape)(const Value*, TypeAndShape**);
  void* before_78[12];
  Status* (*GetAllocatorWithDefaultOptions)(Allocator**);
  void* before_86[7];
  Status* (*KernelInfoGetAttribute_int64)(const KernelInfo*, const char* name, int64_t*);
  Status* (*KernelInfoGetAttribute_string)(const KernelInfo*, const char* name, char*, size_t*);
  Status* (*KernelContext_GetInputCount)(const KernelContext*, size_t* count);
  Status* (*KernelContext_GetOutputCount)(const KernelContext*, size_t* count);
  Status* (*KernelContext_GetInput)(const KernelContext*, size_t index, const Value**);
  Status* (*KernelContext_GetOutput)(KernelContext*, size_t index, const int64_t* shape,
                                     size_t axes, Value**);
  void* before_93[1];
  void (*ReleaseStatus)(Status*);
  void* before_96[2];
  void (*ReleaseValue)(Value*);
  void* before_99[2];
  void (*ReleaseTensorTypeAndShapeInfo)(TypeAndShape*);
  void* before_130[30];
  Status* (*AddSessionConfigEntry)(SessionOptions*, const char* key, const char* value);
  void* before_163[32];
  Status* (*KernelInfoGetAttributeArray_int64)(const KernelInfo*, const char* name, int64_t*,
                                               size_t* count);
  void* before_236[72];
  Status* (*KernelInfoGetAttribute_tensor)(const KernelInfo*, const char* name, Allocator*,
                                           Value**);
  Status* (*HasSessionConfigEntry)(const SessionOptions*, const char* key, int* has);
  void* before_274[36];
  Status* (*KernelContext_ParallelFor)(const KernelContext*, void (*task)(void*, size_t),
                                       size_t count, size_t batches, void* context);
};

struct ApiBase {
  const Api* (*GetApi)(std::uint32_t version);  // null if this onnxruntime is older
};

// The unused entries stay null.
struct CustomOp {
  std::uint32_t version;
  void* unused_create;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  void* unused_input_type;
  size_t (*GetInputTypeCount)(const CustomOp*);
  void* unused_output_type;
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* unused_compute;
  void (*KernelDestroy)(void* kernel);
  void* unused_input_and_output_properties[7];
  Status* (*CreateKernelV2)(const CustomOp*, const Api*, const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, KernelContext*);
  void* unused_shape_inference;
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
  void* unused_aliasing[4];
};

}  // namespace gridwarp::ort
