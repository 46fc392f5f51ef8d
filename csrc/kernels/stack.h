// A batch of single-channel images with few points each is sampled as one tall image, so that no
// vector is left part empty and no call is made per image.
#pragma once

#include "table.h"

namespace gridwarp::GRIDWARP_ISA {

// Where the image of each point starts, for one vector of points after another.
class StackBases {
 public:
  using I = Vec<Index>;

  INLINE void start(const Stack& stack, int64_t first) {
    const int64_t points = stack.points, last = (stack.images - 1) * stack.stride;
    Index positions[WIDTH<I>], bases[WIDTH<I>];
    for (int64_t lane = 0, point = first % points, entry = first / points; lane < WIDTH<I>;
         ++lane) {
      positions[lane] = point;
      bases[lane] = min(entry * stack.stride, last);
      if (++point == points) point = 0, ++entry;
    }
    position_ = load<I>(positions);
    base_ = load<I>(bases);
    points_ = splat<I>(points);
    stride_ = splat<I>(stack.stride);
    last_ = splat<I>(last);
    point_step_ = splat<I>(WIDTH<I> % points);
    base_step_ = splat<I>(min(WIDTH<I> / points * stack.stride, last));
  }

  INLINE I next() {
    const I base = base_;
    position_ += point_step_;
    const I moves_on = position_ >= points_;
    position_ -= moves_on & points_;
    base_ = min(base_ + base_step_ + (moves_on & stride_), last_);
    return base;
  }

 private:
  I position_ = {}, base_ = {}, points_ = {}, stride_ = {}, last_ = {}, point_step_ = {},
    base_step_ = {};
};

// Offsets each corner into its own image, and prefetches it, since the images lie far apart.
inline void stack_corners(const Geometry& geometry, const Taps& taps, const Stack& stack,
                          int64_t first, const char* image, int64_t item) {
  using I = Vec<Index>;
  const Table<float, 2> table(taps);
  const int64_t reach = geometry.reach;
  // The hardware prefetches denser points itself.
  const bool fetches = image && stack.stride > 4 * stack.points;
  StackBases bases;
  bases.start(stack, first);
  for (int64_t i = 0; i < table.count; i += WIDTH<I>) {
    const I corners = load<I>(table.corners + i) + bases.next();
    store(table.corners + i, corners);
    for (int lane = 0; lane < WIDTH<I> && fetches; lane += 8) {
      prefetch(image, table.corners[i + lane] * item);
      prefetch(image, (table.corners[i + min(lane + 7, WIDTH<I> - 1)] + reach) * item);
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
