// Theta, (N, D, D + 1): an affine map from normalized positions to normalized coordinates.
#pragma once

#include "kernels/positions.h"

namespace gridwarp::GRIDWARP_ISA {

// How far a coordinate along `image` moves per point along `points`, for each unit of theta.
inline double stretch(const Axis& image, const Axis& points, bool align_corners) {
  return double(image.extent) / max<int64_t>(points.points - align_corners, 1);
}

inline double centre(int64_t size) { return double(size - 1) / 2; }

// Rounds as the reference does, so that the identity is exact and ties fall on the same side.
template <class Coord>
void place_affine(const Geometry& geometry, const Taps& taps, int64_t first, const double* theta) {
  using V = Vec<Coord>;
  const int rank = geometry.rank, last = rank - 1;
  Coord origins[MAX_RANK], steps[MAX_RANK][MAX_RANK], centres[MAX_RANK];
  for (int axis = 0; axis < rank; ++axis) {
    const Axis& image = geometry.axes[axis];
    const double* row = theta + image.component * (rank + 1);
    origins[axis] = Coord(row[rank]) * Coord(image.extent / 2.0) + Coord(centre(image.size));
    centres[axis] = centre(image.points);
    for (int along = 0; along < rank; ++along) {
      const Axis& points = geometry.axes[along];
      steps[axis][along] =
          Coord(row[points.component]) * Coord(stretch(image, points, geometry.align_corners));
    }
  }
  for_each_row(geometry, first, taps, [&](int64_t start, int64_t count, const int64_t* at) {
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
void theta_slopes(const Geometry& geometry, const Taps& taps, int64_t first, const double*,
                  double* gradient) {
  using V = Vec<Real>;
  const int rank = geometry.rank, last = rank - 1;
  for (int axis = 0; axis < rank; ++axis) {
    const Real* slopes = static_cast<const Real*>(taps.slopes) + axis * taps.pitch;
    V total = {}, moments[MAX_RANK] = {};
    for_each_row(geometry, first, taps, [&](int64_t start, int64_t count, const int64_t* at) {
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
    double* row = gradient + image.component * (rank + 1);
    row[rank] = sum_lanes(total) * image.extent / 2;
    for (int along = 0; along < rank; ++along) {
      const Axis& points = geometry.axes[along];
      row[points.component] =
          sum_lanes(moments[along]) * stretch(image, points, geometry.align_corners);
    }
  }
}

constexpr Source AFFINE = {"affine",
                           Units::pixels,
                           {place_affine<float>, place_affine<double>},
                           [](int rank) { return MatrixShape{rank, rank + 1}; },
                           {theta_slopes<float>, theta_slopes<double>}};

}  // namespace gridwarp::GRIDWARP_ISA
