// A batch of single-channel images with few points each is sampled as one tall image, so that no
// vector is left part empty and no call is made per image.
#pragma once

#include "table.h"

namespace gridwarp::GRIDWARP_ISA {

// Offsets each corner into its own image, and prefetches it, since the images lie far apart.
inline void stack_corners(const Geometry& geometry, const Taps& taps, const Stack& stack,
                          int64_t first, const char* image, int64_t item) {
  using I = Vec<Index>;
  const Table<float, 2> table(taps);
  const Index points = stack.points, stride = stack.stride, last = (stack.images - 1) * stride;
  const int64_t reach = geometry.reach;
  const bool fetches =
      image && stride > 4 * points;  // the hardware prefetches denser points itself
  I position, base;
  for (int64_t lane = 0, point = first % points, entry = first / points; lane < WIDTH<I>; ++lane) {
    position[lane] = point;
    base[lane] = min<int64_t>(entry * stride, last);
    if (++point == points) point = 0, ++entry;
  }
  const Index point_step = WIDTH<I> % points;
  const Index base_step = min<int64_t>(WIDTH<I> / points * int64_t{stride}, last);

  for (int64_t i = 0; i < table.count; i += WIDTH<I>) {
    const I corners = load<I>(table.corners + i) + base;
    store(table.corners + i, corners);
    for (int lane = 0; lane < WIDTH<I> && fetches; lane += 8) {
      prefetch(image, table.corners[i + lane] * item);
      prefetch(image, (table.corners[i + min(lane + 7, WIDTH<I> - 1)] + reach) * item);
    }
    position += point_step;
    const I next = position >= points;
    position -= next & points;
    base = min(base + base_step + (next & stride), splat<I>(last));
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
