// Where each point of a chunk lies among the samples, for sources that compute coordinates.
#pragma once

#include "kernels/kernels.h"
#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

// Cuts a chunk into pieces along the last axis of the samples. Calls visit(start, count, position)
// with each piece's place in the chunk, and the position of its first point.
template <class Visit>
INLINE void for_each_row(const Geometry& geometry, int64_t first, const Taps& taps, Visit visit) {
  const int64_t count = taps.count;
  const int last = geometry.rank - 1;
  int64_t position[MAX_RANK] = {};
  for (int axis = last; axis >= 0 && first; --axis) {
    position[axis] = first % geometry.axes[axis].points;
    first /= geometry.axes[axis].points;
  }
  const int64_t left = taps.columns ? position[last] : 0;
  const int64_t right = taps.columns ? left + taps.columns : geometry.axes[last].points;
  for (int64_t start = 0; start < count;) {
    const int64_t length = min(count - start, right - position[last]);
    visit(start, length, position);
    start += length;
    position[last] = left;
    for (int axis = last - 1; axis >= 0 && ++position[axis] == geometry.axes[axis].points; --axis)
      position[axis] = 0;
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
