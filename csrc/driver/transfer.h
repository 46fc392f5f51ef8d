// Copying between tensors and scratch memory.
#pragma once

#include "view.h"

namespace gridwarp {

inline int64_t length(Range range) { return range.end - range.begin; }

inline Matrix from_point(Matrix matrix, int64_t point, int64_t item) {
  matrix.data = static_cast<char*>(matrix.data) + point * matrix.point_stride * item;
  return matrix;
}

// Copies some points of a tensor to the start of `scratch`, whose elements take `item` bytes.
inline void read(Move move, const View& view, char* data, int64_t channels, Range points,
                 const Matrix& scratch, int64_t item) {
  view.for_each_run(data, points, [&](const Matrix& run, int64_t done, int64_t count) {
    move(run, from_point(scratch, done, item), channels, count);
  });
}

inline void write(Move move, const View& view, char* data, int64_t channels, Range points,
                  const Matrix& scratch, int64_t item) {
  view.for_each_run(data, points, [&](const Matrix& run, int64_t done, int64_t count) {
    move(from_point(scratch, done, item), run, channels, count);
  });
}

}  // namespace gridwarp
