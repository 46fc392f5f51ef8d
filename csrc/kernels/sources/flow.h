// A flow, (N, *points, D): how many pixels from its own position each point reads.
#pragma once

#include "kernels/positions.h"

namespace gridwarp::GRIDWARP_ISA {

// Adds each point's own position to the displacements that the coordinates hold.
template <class Coord>
void place_flow(const Geometry& geometry, const Taps& taps, int64_t first, const double*) {
  using V = Vec<Coord>;
  for_each_row(geometry, first, taps, [&](int64_t start, int64_t count, const int64_t* at) {
    for (int axis = 0; axis < geometry.rank; ++axis) {
      Coord* x = static_cast<Coord*>(taps.coordinates) + axis * taps.pitch + start;
      const Coord step = axis == geometry.rank - 1, origin = at[axis];
      V along = iota<V>();
      for (int64_t i = 0; i < count; i += WIDTH<V>, along += Coord(WIDTH<V>))
        store(x + i, load<V>(x + i) + (along < Coord(count) ? origin + step * along : V{}));
    }
  });
}

constexpr Source FLOW = {"flow", Units::pixels, {place_flow<float>, place_flow<double>}};

}  // namespace gridwarp::GRIDWARP_ISA
