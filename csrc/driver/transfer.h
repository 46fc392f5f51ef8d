// Copying between tensors and scratch memory.
#pragma once

#include "view.h"

namespace gridwarp {

inline int64_t length(Range range) { return range.end - range.begin; }

inline Matrix from_point(Matrix matrix, int64_t point, int64_t item) {
  matrix.data = static_cast<char*>(matrix.data) + point * matrix.point_stride * item;
  return matrix;
}

// The values of a tensor that is flat, from one point on.
inline Matrix in_place(const View& view, char* data, int64_t entry, int64_t channel,
                       int64_t first) {
  const Matrix whole = {view.at(data, entry, channel), view.channel_stride, view.point_stride};
  return from_point(whole, first, view.item);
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
