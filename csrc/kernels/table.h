// The table of taps, as the kernels see it: R axes with K taps each.
#pragma once

#include "kernels.h"
#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

template <int R, int K>
constexpr int TAPS = K * (R > 1 ? K : 1) * (R > 2 ? K : 1);

// A typed view of `Taps`. A local copy stays in registers, since no store can alias it.
template <class Real, int K>
struct Table {
  int64_t count, pitch;
  Index *corners, *states, *offset_rows;
  Real *weight_rows, *rate_rows, *gain_rows, *slope_rows;

  INLINE explicit Table(const Taps& taps)
      : count(taps.count),
        pitch(taps.pitch),
        corners(static_cast<Index*>(taps.corners)),
        states(static_cast<Index*>(taps.states)),
        offset_rows(static_cast<Index*>(taps.offsets)),
        weight_rows(static_cast<Real*>(taps.weights)),
        rate_rows(static_cast<Real*>(taps.rates)),
        gain_rows(static_cast<Real*>(taps.gains)),
        slope_rows(static_cast<Real*>(taps.slopes)) {}

  INLINE Index* offsets(int axis, int k) const { return offset_rows + (axis * K + k) * pitch; }
  INLINE Real* weights(int axis, int k) const {
    return weight_rows + (K == 2 ? axis : axis * K + k) * pitch;
  }
  INLINE Real* rates(int axis, int k) const { return rate_rows + (axis * K + k) * pitch; }
  INLINE Real* gains(int axis) const { return gain_rows + axis * pitch; }
  INLINE Real* slopes(int axis) const { return slope_rows + axis * pitch; }
};

}  // namespace gridwarp::GRIDWARP_ISA
