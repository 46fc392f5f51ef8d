// The padding rules, along one axis. K is the number of taps: 1, 2 or 4.
#pragma once

#include "kernels.h"
#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

template <int K>
constexpr int TAPS_BEFORE = K == 4;  // taps before the pixel at the coordinate's floor

// The driver accepts either kind of folding for one tap, and only these kinds for two and four.
template <int K>
INLINE bool folds_taps(const Axis& axis) {
  return K == 1 ? axis.folds_taps : K == 4;
}

template <int K, class V>
INLINE V first_pixel(V x, bool ties_up = false) {
  return K == 1 && ties_up ? floor(x + Element<V>(0.5)) : round<(K > 1)>(x);
}

// Exact, for 0 <= x <= EXACT_INTEGERS and a period that is 1 or even.
template <class V>
INLINE V remainder(V x, Element<V> period) {
  const V rest = x - floor(x / period) * period;
  return rest < 0 ? rest + period : rest;
}

INLINE int64_t mirror_period(const Axis& axis) { return max<int64_t>(2 * axis.extent, 1); }

// The lanes in which at least one tap reads a pixel.
template <int K, class V>
INLINE Mask<V> reaches_image(V x, const Axis& axis) {
  using Coord = Element<V>;
  if (axis.padding == Padding::border) return x == x;
  if (axis.padding != Padding::constant) return abs(x) <= EXACT_INTEGERS<Coord>;
  const V first = first_pixel<K>(x, axis.ties_up);
  return (first >= Coord(-K / 2)) & (first <= Coord(axis.size - 1 + TAPS_BEFORE<K>));
}

// Folds the coordinate into the image, unless the mode folds its taps instead. `direction` is the
// derivative of that map.
template <int K, class V>
INLINE V fold_coordinate(V x, const Axis& axis, bool align_corners, V& direction) {
  using Coord = Element<V>;
  direction = splat<V>(1);
  if (axis.padding == Padding::constant || axis.padding == Padding::circular) return x;
  if (folds_taps<K>(axis)) {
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

// The index of each tap, or -1 outside. Circular padding folds the taps of every mode.
template <int K, class V>
INLINE void fold_taps(V first, const Axis& axis, bool align_corners, Indices<V> (&taps)[K]) {
  using I = Indices<V>;
  const Index size = axis.size;
  const bool mirrors = folds_taps<K>(axis) && axis.padding == Padding::reflection;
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
  const bool clamps = folds_taps<K>(axis) && axis.padding == Padding::border;
  UNROLL for (int k = 0; k < K; ++k) {
    const I index = convert<Index>(first) + (k - TAPS_BEFORE<K>);
    if (clamps) taps[k] = min(max(index, I{}), splat<I>(size - 1));
    else taps[k] = index < size ? max(index, splat<I>(-1)) : splat<I>(-1);
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
