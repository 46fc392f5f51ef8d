// The enums of api.h. They stand apart so that a change to the interface rebuilds no kernel.
#pragma once

namespace gridwarp {

// clang-format off
enum class Type {
  float16, bfloat16, float32, float64,
  boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64
};
// clang-format on

enum class Padding { constant, border, reflection, circular };

// Whether a coordinate's first component indexes the image's last axis, or its first.
enum class Order { xy, ij };

// What a run may meet that torch treats otherwise, as bits. Other sources than a normalized grid
// may not report theirs.
enum Oddity : unsigned {
  ODD_COORDINATE = 1,  // NaN, infinite or huge
  ODD_GRADIENT = 2,    // in a slope, a sample that is not finite at a point that reaches no pixel
};

}  // namespace gridwarp
