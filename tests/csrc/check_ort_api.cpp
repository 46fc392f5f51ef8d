// Compiles only if csrc/onnxruntime/ort_api.h agrees with onnxruntime's own header. test_ort_api.py
// puts a line for each declared entry into entries.inc.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "onnxruntime/ort_api.h"

namespace ours = gridwarp::ort;

// Their name for each of our types.
template <class T>
struct Theirs {
  using type = T;
};
template <class T>
using Their = typename Theirs<T>::type;
template <class T>
struct Theirs<T*> {
  using type = Their<T>*;
};
template <class T>
struct Theirs<const T> {
  using type = const Their<T>;
};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...)> {
  using type = Their<Result>(Their<Arguments>...);
};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...) noexcept> : Theirs<Result(Arguments...)> {};

#define SAME(OURS, THEIRS) \
  template <>              \
  struct Theirs<OURS> {    \
    using type = THEIRS;   \
  };
SAME(ours::Allocator, OrtAllocator)
SAME(ours::Api, OrtApi)
SAME(ours::CustomOp, OrtCustomOp)
SAME(ours::Domain, OrtCustomOpDomain)
SAME(ours::KernelContext, OrtKernelContext)
SAME(ours::KernelInfo, OrtKernelInfo)
SAME(ours::SessionOptions, OrtSessionOptions)
SAME(ours::Status, OrtStatus)
SAME(ours::TypeAndShape, OrtTensorTypeAndShapeInfo)
SAME(ours::Value, OrtValue)
SAME(OrtErrorCode, int)
SAME(ONNXTensorElementDataType, int)

#define ENTRY(TABLE, NAME)                                                  \
  static_assert(offsetof(ours::TABLE, NAME) == offsetof(Ort##TABLE, NAME)); \
  static_assert(                                                            \
      std::is_same_v<Their<decltype(ours::TABLE::NAME)>, Their<decltype(Ort##TABLE::NAME)>>);
#include "entries.inc"

static_assert(sizeof(OrtErrorCode) == sizeof(int) &&
              sizeof(ONNXTensorElementDataType) == sizeof(int));
static_assert(sizeof(ours::CustomOp) == offsetof(OrtCustomOp, ReleaseAliasMap) + sizeof(void*));
static_assert(ours::FAIL == ORT_FAIL && ours::INVALID_ARGUMENT == ORT_INVALID_ARGUMENT);
