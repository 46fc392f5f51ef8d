// From a chunk's coordinates to its taps, for R axes with K taps each.
#pragma once

#include "padding.h"
#include "table.h"

namespace gridwarp::GRIDWARP_ISA {

template <class V>
INLINE V polynomial(const double (&coefficients)[4], V t) {
  V value = splat<V>(coefficients[3]);
  UNROLL for (int power = 2; power >= 0; --power) {
    value = multiply_add(value, t, splat<V>(coefficients[power]));
  }
  return value;
}

// Stores one axis's weights for the points from i on. t is the fractional part of the coordinates,
// and `gain` their change in pixels per unit of the grid.
template <bool WithRates = true, class Real, int K, class V>
INLINE void store_weights(const Table<Real, K>& table, int a, const Axis& axis, int64_t i, V t,
                          V gain) {
  if constexpr (K > 1 && WithRates) store(table.gains(a) + i, convert<Real>(gain));
  if constexpr (K == 2) store(table.weights(a, 1) + i, convert<Real>(t));
  if constexpr (K == 4) {
    for (int k = 0; k < K; ++k) {
      store(table.weights(a, k) + i, convert<Real>(polynomial(axis.weight[k], t)));
      if (WithRates && table.rate_rows)
        store(table.rates(a, k) + i, convert<Real>(polynomial(axis.rate[k], t)));
    }
  }
}

// One axis's constants.
template <class V, int K>
struct Ruler {
  V before, scale, after;  // a pixel coordinate is (x + before) * scale + after
  V nudge;                 // added and subtracted, to round as reflection about an outer edge does
  V low, high;             // between these a cell is whole, and no padding rule changes anything
  Indices<V> stride;

  INLINE void set(const Geometry& geometry, const Axis& axis) {
    const bool normalized = geometry.normalized;
    const bool mirrors = !folds_taps<K>(axis) && axis.padding == Padding::reflection;
    const bool clamps = mirrors || (!folds_taps<K>(axis) && axis.padding == Padding::border);
    before = splat<V>(normalized);
    scale = splat<V>(axis.scale);
    after = splat<V>(normalized && !geometry.align_corners ? -0.5 : 0);
    nudge = splat<V>(mirrors && !geometry.align_corners ? 0.5 : 0);
    low = splat<V>(K == 2 && clamps ? 0x1p-100 : TAPS_BEFORE<K>);
    // Just below a tie, adding a half may round up.
    high = splat<V>(axis.size - (K > 1 ? K / 2 : axis.ties_up ? 0.75 : 0.5));
    stride = splat<Indices<V>>(axis.stride);
  }

  INLINE V to_pixels(V x, bool rounds_once) const {
    return rounds_once ? fused(x + before, scale, after) : (x + before) * scale + after;
  }
};

// Locates linear taps near or past an edge, under any padding but circular. The weights of lost
// points are garbage, which no kernel uses.
template <class Real, int R, class V>
INLINE void locate_boxes(const Geometry& geometry, const Table<Real, 2>& table, int64_t i,
                         const Ruler<V, 2> (&rulers)[R], const V (&pixels)[R]) {
  using M = Mask<V>;
  Indices<V> corner = {};
  M state = {}, found = ~M{};
  UNROLL for (int a = 0; a < R; ++a) {
    const Axis& axis = geometry.axes[a];
    V x = pixels[a], gain = rulers[a].scale;
    if (axis.padding != Padding::constant) {
      V direction;
      found &= reaches_image<2>(x, axis);
      x = fold_coordinate<2>(x, axis, geometry.align_corners, direction);
      gain *= direction;
    }
    const V first = floor(x), t = x - first, last = rulers[a].high;
    found &= (first >= -1) & (first <= last);

    // Over an edge the cell is mirrored, so that both of its taps are in the image.
    const M before = first < 0, after = first >= last, mirrored = before | after;
    store_weights(table, a, axis, i, mirrored ? 1 - t : t, mirrored ? -gain : gain);
    corner += convert<Index>(max(min(first, last - 1), V{})) * rulers[a].stride;
    state |= (before & 2 << 2 * a) | (after & 1 << 2 * a);
    if (geometry.outside_is_lost) state |= (before & (t != 1)) | (after & (t != 0));
  }
  store(table.corners + i, corner);
  store(table.states + i, convert<Index>(state | ~found));
}

// The general, slow way to locate taps: for any mode, padding and coordinate.
template <class Real, int K, class V>
NOINLINE void locate_folded(const Geometry& geometry, const Taps& taps, int64_t i,
                            const V* pixels) {
  using I = Indices<V>;
  const Table<Real, K> table(taps);
  I corner = {}, state = {};
  for (int a = 0; a < geometry.rank; ++a) {
    const Axis& axis = geometry.axes[a];
    const Mask<V> reaches = reaches_image<K>(pixels[a], axis);
    state |= convert<Index>(~reaches);
    V direction;
    const V x =
        fold_coordinate<K>(reaches ? pixels[a] : V{}, axis, geometry.align_corners, direction);
    const V first = first_pixel<K>(x, axis.ties_up), t = x - first;
    store_weights(table, a, axis, i, t, direction * Element<V>(axis.scale));

    I indices[K];
    fold_taps<K>(first, axis, geometry.align_corners, indices);
    I lowest = splat<I>(axis.size - 1);
    UNROLL for (I index : indices) lowest = index < 0 ? lowest : min(lowest, index);
    UNROLL for (int k = 0; k < K; ++k) {
      const I outside = indices[k] < 0;
      if constexpr (K > 1) {
        state |= (k ? indices[k] != indices[0] + k : outside) & FOLDED;
        store(table.offsets(a, k) + i, (indices[k] - lowest) * Index(axis.stride) | outside);
        if (geometry.outside_is_lost) {
          const V weight = K == 4 ? polynomial(axis.weight[k], t) : k ? t : 1 - t;
          state |= outside & convert<Index>(weight != 0);
        }
      }
    }
    corner += lowest * Index(axis.stride);
  }
  store(table.corners + i, corner);
  store(table.states + i, state);
}

// Kernels read whole vectors, so the last point is repeated to fill the last vector.
template <class Coord>
INLINE Coord* repeat_last_point(const Taps& taps, int rank) {
  Coord* const coordinates = static_cast<Coord*>(taps.coordinates);
  for (int a = 0; a < rank; ++a) {
    Coord* end = coordinates + a * taps.pitch + taps.count;
    const auto last = splat<Vec<Coord>>(end[-1]);
    for (int i = 0; i < LANES<float>; i += LANES<Coord>) store(end + i, last);
  }
  return coordinates;
}

template <class Coord, class Real, int R, int K>
void locate(const Geometry& geometry, const Taps& taps) {
  using V = Vec<Coord>;
  const Table<Real, K> table(taps);
  const Coord* const coordinates = repeat_last_point<Coord>(taps, R);
  Ruler<V, K> rulers[R];
  UNROLL for (int a = 0; a < R; ++a) rulers[a].set(geometry, geometry.axes[a]);
  Mask<V> odd = {};

  // torch fuses the multiply with the add in 2-D and not in 3-D. Ties depend on it.
  const bool rounds_once = R < 3 && geometry.rounds_once, ties_up = geometry.axes[0].ties_up;
  const int64_t count = (table.count + LANES<float> - 1) / LANES<float> * LANES<float>;
  for (int64_t i = 0; i < count; i += WIDTH<V>) {
    V pixels[R], x[R];
    Mask<V> inside = ~Mask<V>{};
    UNROLL for (int a = 0; a < R; ++a) {
      const Ruler<V, K>& ruler = rulers[a];
      pixels[a] = ruler.to_pixels(load<V>(coordinates + a * table.pitch + i), rounds_once);
      x[a] = K == 4 ? pixels[a] : (pixels[a] + ruler.nudge) - ruler.nudge;
      inside &= (x[a] >= ruler.low) & (x[a] < ruler.high);
    }
    if (__builtin_expect(!all(inside), false)) {
      UNROLL for (int a = 0; a < R; ++a) odd |= is_odd(pixels[a]);
      if constexpr (K == 2) {
        if (geometry.boxed) {
          locate_boxes(geometry, table, i, rulers, pixels);
          continue;
        }
      }
      V copies[R];  // so that `pixels` can stay in registers
      UNROLL for (int a = 0; a < R; ++a) copies[a] = pixels[a];
      locate_folded<Real, K>(geometry, taps, i, copies);
      continue;
    }
    Indices<V> corner = {};
    UNROLL for (int a = 0; a < R; ++a) {
      const Indices<V> first = convert<Index>(K == 1 ? first_pixel<K>(x[a], ties_up) : x[a]);
      corner += rulers[a].stride * (first - TAPS_BEFORE<K>);
      store_weights(table, a, geometry.axes[a], i, x[a] - convert<Coord>(first), rulers[a].scale);
    }
    store(table.corners + i, corner);
    store(table.states + i, splat<Indices<V>>(WHOLE));
  }
  report(taps, ODD_COORDINATE, odd);

  // A linear weight's first derivative is the gain, and its second is zero.
  for (int a = 0; a < R && K == 2; ++a) {
    if (!geometry.axes[a].derivative) continue;
    __builtin_memcpy(table.weights(a, 1), table.gains(a), count * sizeof(Real));
    __builtin_memset(table.gains(a), 0, count * sizeof(Real));
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
