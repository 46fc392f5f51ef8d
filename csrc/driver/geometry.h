// The constants from which the kernels find taps.
#pragma once

#include <cmath>

#include "problem.h"

namespace gridwarp {

// A mode's weights, differentiated `order` times and multiplied by `factor`.
inline void differentiate(const Mode& mode, int order, double factor, double (&polynomials)[4][4]) {
  for (int tap = 0; tap < 4; ++tap) {
    for (int power = 0; power < 4; ++power) {
      double coefficient = power + order < 4 ? mode.weights[tap][power + order] * factor : 0;
      for (int step = 1; step <= order; ++step) coefficient *= power + step;
      polynomials[tap][power] = coefficient;
    }
  }
}

inline Geometry make_geometry(const Problem& problem, const int64_t* strides) {
  Geometry geometry = {};
  const int rank = geometry.rank = problem.rank();
  geometry.normalized = problem.source->units == Units::normalized;
  geometry.rounds_once = problem.rounds_as_torch;
  geometry.align_corners = problem.align_corners;

  const int64_t* sizes = problem.any_image().sizes;
  bool differentiated = false;
  for (int a = 0; a < rank; ++a) {
    Axis& axis = geometry.axes[a];
    axis.size = sizes[a];
    axis.stride = strides[a];
    axis.extent = axis.size - problem.align_corners;
    axis.points = a < problem.samples.rank ? problem.samples.sizes[a] : 1;
    axis.scale = geometry.normalized ? axis.extent / 2.0 : 1;
    axis.padding = problem.padding[a];
    // Not quite zero, so that an infinite coordinate finds the border of a single pixel.
    if (axis.scale == 0 && axis.padding == Padding::border) axis.scale = 0x1p-100;
    axis.folds_taps = problem.mode.folds_taps;
    axis.ties_up = problem.source->ties_up;
    axis.supersample = problem.supersample[a];
    axis.derivative = problem.derivative[a];
    axis.component = problem.xy_order ? rank - 1 - a : a;
    differentiated |= axis.derivative > 0;
    if (problem.mode.taps == 4) {
      const double factor = std::pow(axis.scale, axis.derivative);
      differentiate(problem.mode, axis.derivative, factor, axis.weight);
      differentiate(problem.mode, axis.derivative + 1, factor, axis.rate);
    }
  }
  const int per_axis = geometry.taps_per_axis = problem.taps_per_axis();
  for (int tap = 0; tap < problem.taps(); ++tap) {
    for (int a = rank - 1, rest = tap; a >= 0; --a, rest /= per_axis)
      geometry.tap_offsets[tap] += std::min<int64_t>(rest % per_axis, sizes[a] - 1) * strides[a];
  }
  geometry.reach = geometry.tap_offsets[problem.taps() - 1];
  // A lost subsample still votes, and only a folded cell has weights for it.
  geometry.boxed = per_axis < 4 && !(problem.mode.votes && problem.subsamples() > 1);
  for (int a = 0; a < rank; ++a) {
    const bool wraps = problem.padding[a] == Padding::circular && per_axis > 1;
    geometry.boxed &= !wraps;
    geometry.folded_reach +=
        (wraps ? sizes[a] - 1 : std::min<int64_t>(per_axis, sizes[a]) - 1) * strides[a];
  }

  const double fill = problem.fill.value;
  geometry.outside_is_lost = problem.pulls() && !std::isfinite(fill);
  geometry.outside = std::isfinite(fill) ? fill : 0;
  geometry.lost = differentiated ? 0 : fill;
  geometry.fill_bits = problem.fill.bits;
  geometry.signed_labels = problem.signed_labels;
  return geometry;
}

}  // namespace gridwarp
