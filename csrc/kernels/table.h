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

// Notes an oddity if the mask is true in any lane.
template <class M>
INLINE void report(const Taps& taps, Oddity oddity, M mask) {
  if (__builtin_expect(sign_bits(mask), 0)) *taps.met |= oddity;
}

// The lanes in which a pixel coordinate is NaN, infinite, or too large for a 64-bit integer.
template <class V>
INLINE Mask<V> is_odd(V x) {
  return ~(abs(x) < Element<V>(0x1p63));
}

// The same for a loop with no branch for the edges, in one instruction per axis: it adds up the
// squares of the first `count` points, and looks at the total afterwards.
template <class V, int R>
INLINE void add_squares(const V (&x)[R], int64_t count, V& squares) {
  V more = squares;
  UNROLL for (int a = 0; a < R; ++a) more = multiply_add(x[a], x[a], more);
  if (__builtin_expect(count >= WIDTH<V>, true)) squares = more;
  else squares = iota<Mask<V>>() < Element<Mask<V>>(count) ? more : squares;
}

template <class V>
INLINE Mask<V> is_odd_square(V squares) {
  return ~(squares < Element<V>(0x1p126));
}

}  // namespace gridwarp::GRIDWARP_ISA
