// The padding rules, along one axis. K is the number of taps: 1, 2 or 4.
#pragma once

#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

template <int K>
constexpr int TAPS_BEFORE = K == 4;  // those that come before the pixel at the coordinate's floor

template <int K, class V>
INLINE V first_pixel(V x) {
  return round<(K > 1)>(x);
}

// Exact, for 0 <= x <= EXACT_INTEGERS and a period that is 1 or even.
template <class V>
INLINE V remainder(V x, Element<V> period) {
  const V rest = x - floor(x / period) * period;
  return rest < 0 ? rest + period : rest;
}

INLINE int64_t mirror_period(const Axis& axis) { return max<int64_t>(2 * axis.extent, 1); }

// Where the coordinate reaches some pixel.
template <int K, class V>
INLINE Mask<V> reaches_image(V x, const Axis& axis) {
  using Coord = Element<V>;
  if (axis.padding == Padding::border) return x == x;
  if (axis.padding != Padding::constant) return abs(x) <= EXACT_INTEGERS<Coord>;
  const V first = first_pixel<K>(x);
  return (first >= Coord(-K / 2)) & (first <= Coord(axis.size - 1 + TAPS_BEFORE<K>));
}

// Linear and nearest fold the coordinate into the image. `direction` is that map's derivative.
template <int K, class V>
INLINE V fold_coordinate(V x, const Axis& axis, bool align_corners, V& direction) {
  using Coord = Element<V>;
  direction = splat<V>(1);
  if (axis.padding == Padding::constant || axis.padding == Padding::circular) return x;
  if (K == 4) {
    const bool clamps = axis.padding == Padding::border;
    return clamps ? min(max(x, splat<V>(-2)), splat<V>(axis.size + 1)) : x;
  }
  if (axis.padding == Padding::reflection) {
    const Coord mirror = align_corners ? 0 : -0.5, period = mirror_period(axis);
    const V phase = remainder(abs(x - mirror), period);
    const Mask<V> returning = phase > period / 2;
    direction = returning ^ (x < mirror) ? -direction : direction;
    x = (returning ? period - phase : phase) + mirror;
  }
  const V last = splat<V>(axis.size - 1);
  direction = keep((x > 0) & (x < last), direction);
  return min(max(x, V{}), last);
}

// The index of each tap, or -1 outside. Cubic, and circular padding, fold the taps one by one.
template <int K, class V>
INLINE void fold_taps(V first, const Axis& axis, bool align_corners, Indices<V> (&taps)[K]) {
  using I = Indices<V>;
  const Index size = axis.size;
  const bool mirrors = K == 4 && axis.padding == Padding::reflection;
  if (mirrors || axis.padding == Padding::circular) {
    const Index period = mirrors ? mirror_period(axis) : 2 * size;
    const Index mirror = period - !align_corners;
    I index = convert<Index>(remainder(abs(first), period));
    index = select(first < 0, -index, index) - TAPS_BEFORE<K>;
    index = index < 0 ? index + period : index;
    UNROLL for (int k = 0; k < K; ++k) {
      taps[k] = mirrors ? min(index, mirror - index) : index < size ? index : index - size;
      index = index + 1 < period ? index + 1 : I{};
    }
    return;
  }
  const bool clamps = K == 4 && axis.padding == Padding::border;
  UNROLL for (int k = 0; k < K; ++k) {
    const I index = convert<Index>(first) + (k - TAPS_BEFORE<K>);
    if (clamps) taps[k] = min(max(index, I{}), splat<I>(size - 1));
    else taps[k] = index < size ? max(index, splat<I>(-1)) : splat<I>(-1);
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
