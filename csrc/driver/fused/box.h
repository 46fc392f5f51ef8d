// Boxes of whole pixels, in an image that its padding has extended for ever. They always have three
// axes, of which those that the image lacks come first.
#pragma once

#include <algorithm>

#include "kernels/fused/kernels.h"

namespace gridwarp {

struct Box {
  int64_t begin[MAX_RANK], end[MAX_RANK];

  int64_t length(int a) const { return end[a] - begin[a]; }
  // A double, since a box around two far corners of a long image may overflow an integer.
  double volume() const { return double(length(0)) * length(1) * length(2); }
  int64_t index(int64_t z, int64_t y, int64_t x) const {
    return ((z - begin[0]) * length(1) + y - begin[1]) * length(2) + x - begin[2];
  }

  Box around(Box other) const {
    for (int a = 0; a < MAX_RANK; ++a) {
      other.begin[a] = std::min(other.begin[a], begin[a]);
      other.end[a] = std::max(other.end[a], end[a]);
    }
    return other;
  }

  // Calls visit(z, y) for each row.
  template <class Visit>
  void for_each_row(Visit visit) const {
    for (int64_t z = begin[0]; z < end[0]; ++z) {
      for (int64_t y = begin[1]; y < end[1]; ++y) visit(z, y);
    }
  }
};

// With mirrors on the outer centres, a linear sample may fold its taps in place of its coordinate.
inline int64_t period_of(const Axis& axis) {
  return axis.padding == Padding::circular ? axis.size : std::max<int64_t>(2 * axis.size - 2, 1);
}

inline int64_t folded_offset(const Axis& axis, int64_t index) {
  if (index >= 0 && index < axis.size) return index * axis.stride;
  if (axis.padding == Padding::border) return index < 0 ? 0 : (axis.size - 1) * axis.stride;
  const int64_t period = period_of(axis), phase = (index % period + period) % period;
  return (phase < axis.size ? phase : period - phase) * axis.stride;
}

// Lists the offsets of a box that is not empty, and that lies inside wherever padding is constant.
inline void list_box(const Box& box, const Axis (&axes)[MAX_RANK], int64_t* offsets) {
  const auto row_offset = [&](int64_t z, int64_t y) {
    return folded_offset(axes[0], z) + folded_offset(axes[1], y);
  };
  const int64_t width = box.length(2), first = row_offset(box.begin[0], box.begin[1]);
  for (int64_t x = 0; x < width; ++x) offsets[x] = first + folded_offset(axes[2], box.begin[2] + x);
  int64_t* row = offsets;
  box.for_each_row([&](int64_t z, int64_t y) {
    const int64_t shift = row_offset(z, y) - first;
    for (int64_t x = 0; x < width; ++x) *row++ = offsets[x] + shift;
  });
}

}  // namespace gridwarp
