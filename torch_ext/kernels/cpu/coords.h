// Coordinates that are never stored as a grid: those of a flow and of theta, and theta's gradient.
#pragma once

#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

// Calls visit(start, count, position) for each run of a chunk along the last axis of the points.
template <class Visit>
INLINE void for_each_run(const Geometry& geometry, int64_t first, int64_t count, Visit visit) {
  const int last = geometry.rank - 1;
  int64_t position[MAX_RANK] = {};
  for (int axis = last; axis >= 0 && first; --axis) {
    position[axis] = first % geometry.axes[axis].points;
    first /= geometry.axes[axis].points;
  }
  for (int64_t start = 0; start < count;) {
    const int64_t length = min(count - start, geometry.axes[last].points - position[last]);
    visit(start, length, position);
    start += length;
    position[last] = 0;
    for (int axis = last - 1; axis >= 0 && ++position[axis] == geometry.axes[axis].points; --axis)
      position[axis] = 0;
  }
}

// Adds each point's own position to the displacements that the coordinates hold.
template <class Coord>
void place_flow(const Geometry& geometry, const Taps& taps, int64_t first) {
  using V = Vec<Coord>;
  for_each_run(geometry, first, taps.count, [&](int64_t start, int64_t count, const int64_t* at) {
    for (int axis = 0; axis < geometry.rank; ++axis) {
      Coord* x = static_cast<Coord*>(taps.coordinates) + axis * taps.pitch + start;
      const Coord step = axis == geometry.rank - 1, origin = at[axis];
      V along = iota<V>();
      for (int64_t i = 0; i < count; i += WIDTH<V>, along += Coord(WIDTH<V>))
        store(x + i, load<V>(x + i) + (along < Coord(count) ? origin + step * along : V{}));
    }
  });
}

// How far a coordinate along `image` moves per point along `points`, for each unit of theta.
inline double stretch(const Axis& image, const Axis& points, bool align_corners) {
  return double(image.extent) / max<int64_t>(points.points - align_corners, 1);
}

inline double centre(int64_t size) { return double(size - 1) / 2; }

// Rounds as the reference does, so that the identity is exact and ties fall on the same side.
template <class Coord>
void place_affine(const Geometry& geometry, const Taps& taps, int64_t first, const void* theta) {
  using V = Vec<Coord>;
  const int rank = geometry.rank, last = rank - 1;
  Coord origins[MAX_RANK], steps[MAX_RANK][MAX_RANK], centres[MAX_RANK];
  for (int axis = 0; axis < rank; ++axis) {
    const Axis& image = geometry.axes[axis];
    const Coord* row = static_cast<const Coord*>(theta) + image.component * (rank + 1);
    origins[axis] = row[rank] * Coord(image.extent / 2.0) + Coord(centre(image.size));
    centres[axis] = centre(image.points);
    for (int along = 0; along < rank; ++along) {
      const Axis& points = geometry.axes[along];
      steps[axis][along] =
          row[points.component] * Coord(stretch(image, points, geometry.align_corners));
    }
  }
  for_each_run(geometry, first, taps.count, [&](int64_t start, int64_t count, const int64_t* at) {
    for (int axis = 0; axis < rank; ++axis) {
      Coord* x = static_cast<Coord*>(taps.coordinates) + axis * taps.pitch + start;
      Coord origin = origins[axis];
      for (int along = 0; along < last; ++along)
        origin += steps[axis][along] * (Coord(at[along]) - centres[along]);
      const Coord step = steps[axis][last], middle = centres[last];
      for (int64_t i = 0; i < count; i += WIDTH<V>)
        store(x + i, origin + step * (Coord(at[last] + i) + iota<V>() - middle));
    }
  });
}

// Writes a chunk's share of theta's gradient, from the slopes by pixel coordinate.
template <class Real>
void theta_slopes(const Geometry& geometry, const Taps& taps, int64_t first, double* theta) {
  using V = Vec<Real>;
  const int rank = geometry.rank, last = rank - 1;
  for (int axis = 0; axis < rank; ++axis) {
    const Real* slopes = static_cast<const Real*>(taps.slopes) + axis * taps.pitch;
    V total = {}, moments[MAX_RANK] = {};
    for_each_run(geometry, first, taps.count, [&](int64_t start, int64_t count, const int64_t* at) {
      const auto from_centre = [&](int along) {
        return Real(at[along] - centre(geometry.axes[along].points));
      };
      V sum = {}, moment = {}, along = iota<V>();
      for (int64_t i = 0; i < count; i += WIDTH<V>, along += Real(WIDTH<V>)) {
        const V slope = along < Real(count) ? load<V>(slopes + start + i) : V{};
        sum += slope;
        moment = multiply_add(slope, along + from_centre(last), moment);
      }
      total += sum;
      moments[last] += moment;
      for (int outer = 0; outer < last; ++outer) moments[outer] += sum * from_centre(outer);
    });

    const auto sum_lanes = [](V values) {
      double sum = 0;
      for (int lane = 0; lane < WIDTH<V>; ++lane) sum += values[lane];
      return sum;
    };
    const Axis& image = geometry.axes[axis];
    double* row = theta + image.component * (rank + 1);
    row[rank] = sum_lanes(total) * image.extent / 2;
    for (int along = 0; along < rank; ++along) {
      const Axis& points = geometry.axes[along];
      row[points.component] =
          sum_lanes(moments[along]) * stretch(image, points, geometry.align_corners);
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
