// From a chunk's coordinates to its taps, for R axes with K taps each.
#pragma once

#include "padding.h"

namespace gridwarp::GRIDWARP_ISA {

template <int R, int K>
constexpr int TAPS = R == 1 ? K : R == 2 ? K * K : K * K * K;

// A typed view of `Taps`. As a local it stays in registers, whatever the kernels store.
template <class Real, int K>
struct Table {
  int64_t count, pitch;
  Index *corners, *offset_rows;
  Real *weight_rows, *rate_rows, *gain_rows, *slope_rows;

  INLINE explicit Table(const Taps& taps)
      : count(taps.count),
        pitch(taps.pitch),
        corners(static_cast<Index*>(taps.corners)),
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

template <class V>
INLINE V polynomial(const double (&coefficients)[4], V t) {
  V value = splat<V>(coefficients[3]);
  UNROLL for (int power = 2; power >= 0; --power) {
    value = multiply_add(value, t, splat<V>(coefficients[power]));
  }
  return value;
}

// For points from i on, with fractional parts t and `gain` pixels per unit of the grid.
template <class Real, int K, class V>
INLINE void store_weights(const Table<Real, K>& table, int a, const Axis& axis, int64_t i, V t,
                          V gain) {
  if constexpr (K == 2) {
    store(table.weights(a, 1) + i, convert<Real>(axis.derivative ? gain : t));
    if (table.gain_rows) store(table.gains(a) + i, convert<Real>(axis.derivative ? V{} : gain));
  } else if constexpr (K == 4) {
    UNROLL for (int k = 0; k < K; ++k) {
      store(table.weights(a, k) + i, convert<Real>(polynomial(axis.weight[k], t)));
    }
    if (!table.gain_rows) return;
    store(table.gains(a) + i, convert<Real>(gain));
    UNROLL for (int k = 0; k < K; ++k) {
      store(table.rates(a, k) + i, convert<Real>(polynomial(axis.rate[k], t)));
    }
  }
}

template <int K, class V>
INLINE Mask<V> has_weight(const Axis& axis, int k, V t) {
  return (K == 4 ? polynomial(axis.weight[k], t) : k ? t : 1 - t) != 0;
}

// The general case, for a vector of points at any pixel coordinates.
template <class Real, int R, int K, class V>
INLINE void locate_anywhere(const Geometry& geometry, const Table<Real, K>& table, int64_t i,
                            const V (&pixels)[R]) {
  using I = Indices<V>;
  I corner = {}, broken = {}, lost = {};
  UNROLL for (int a = 0; a < R; ++a) {
    const Axis& axis = geometry.axes[a];
    const Mask<V> reaches = reaches_image<K>(pixels[a], axis);
    lost |= convert<Index>(~reaches);
    V direction;
    const V x =
        fold_coordinate<K>(reaches ? pixels[a] : V{}, axis, geometry.align_corners, direction);
    const V first = first_pixel<K>(x);
    store_weights(table, a, axis, i, x - first, direction * Element<V>(axis.scale));

    I indices[K];
    fold_taps<K>(first, axis, geometry.align_corners, indices);
    UNROLL for (int k = 0; k < K; ++k) {
      const I outside = indices[k] < 0, offset = indices[k] * Index(axis.stride) | outside;
      if (k == 0) corner += offset;
      broken |= k ? indices[k] != indices[0] + k : outside;
      if constexpr (K > 1) {
        store(table.offsets(a, k) + i, offset);
        if (geometry.outside_is_lost)
          lost |= outside & convert<Index>(has_weight<K>(axis, k, x - first));
      }
    }
  }
  store(table.corners + i, lost ? splat<I>(LOST) : broken ? splat<I>(BROKEN) : corner);
}

// One axis's constants for the common case.
template <class V, int K>
struct Ruler {
  V before, scale, after;  // unnormalize
  V nudge;                 // reflection about an outer edge rounds even what it leaves in place
  V low, high;             // between these a cell is whole, and no padding rule changes anything
  Indices<V> stride;

  INLINE void set(const Geometry& geometry, const Axis& axis) {
    const bool normalized = geometry.source == Source::normalized;
    const bool mirrors = K < 4 && axis.padding == Padding::reflection;
    const bool clamps = mirrors || (K < 4 && axis.padding == Padding::border);
    before = splat<V>(normalized);
    scale = splat<V>(axis.scale);
    after = splat<V>(normalized && !geometry.align_corners ? -0.5 : 0);
    nudge = splat<V>(mirrors && !geometry.align_corners ? 0.5 : 0);
    low = splat<V>(K == 2 && clamps ? 0x1p-100 : TAPS_BEFORE<K>);
    high = splat<V>(axis.size - (K == 1 ? 0.5 : K / 2));
    stride = splat<Indices<V>>(axis.stride);
  }
};

template <class Coord, class Real, int R, int K>
void locate(const Geometry& geometry, const Taps& taps) {
  using V = Vec<Coord>;
  const Table<Real, K> table(taps);
  Coord* const coordinates = static_cast<Coord*>(taps.coordinates);
  Ruler<V, K> rulers[R];
  UNROLL for (int a = 0; a < R; ++a) {
    rulers[a].set(geometry, geometry.axes[a]);
    // Kernels read whole vectors, so the last point is repeated to the end of its own.
    Coord* end = coordinates + a * table.pitch + table.count;
    const V last = splat<V>(end[-1]);
    for (int i = 0; i < LANES<float>; i += WIDTH<V>) store(end + i, last);
  }

  const int64_t count = (table.count + LANES<float> - 1) / LANES<float> * LANES<float>;
  for (int64_t i = 0; i < count; i += WIDTH<V>) {
    V pixels[R], x[R];
    Mask<V> inside = ~Mask<V>{};
    UNROLL for (int a = 0; a < R; ++a) {
      // torch fuses the multiply with the add in 2-D and not in 3-D. Ties depend on it.
      const Ruler<V, K>& ruler = rulers[a];
      const V moved = load<V>(coordinates + a * table.pitch + i) + ruler.before;
      pixels[a] = R == 3 ? moved * ruler.scale + ruler.after
                         : fused(moved, ruler.scale, ruler.after);
      x[a] = K == 4 ? pixels[a] : (pixels[a] + ruler.nudge) - ruler.nudge;
      inside &= (x[a] >= ruler.low) & (x[a] < ruler.high);
    }
    if (__builtin_expect(!all(inside), false)) {
      locate_anywhere(geometry, table, i, pixels);
      continue;
    }
    Indices<V> corner = {};
    UNROLL for (int a = 0; a < R; ++a) {
      const Indices<V> first = convert<Index>(K == 1 ? round(x[a]) : x[a]);
      corner += (first - TAPS_BEFORE<K>) * rulers[a].stride;
      store_weights(table, a, geometry.axes[a], i, x[a] - convert<Coord>(first), rulers[a].scale);
    }
    store(table.corners + i, corner);
  }
}

template <int R, int K>
Range span(const Geometry& geometry, const Taps& taps) {
  using I = Indices<Vec<float>>;
  const Table<float, K> table(taps);
  const I none = splat<I>(~std::make_unsigned_t<Index>{} >> 1);
  const Index reach = geometry.tap_offsets[TAPS<R, K> - 1];
  I low = none, high = splat<I>(-1);
  for (int64_t i = 0; i < table.count; i += WIDTH<I>) {
    const I corner = load<I>(table.corners + i);
    if (!sign_bits(corner)) {
      low = min(low, corner);
      high = max(high, corner + reach);
      continue;
    }
    I first = {}, last = {};
    UNROLL for (int a = 0; a < (K > 1 ? R : 0); ++a) {
      I lowest = none, highest = {};
      UNROLL for (int k = 0; k < K; ++k) {
        const I offset = load<I>(table.offsets(a, k) + i);
        lowest = min(lowest, offset < 0 ? none : offset);
        highest = max(highest, offset);
      }
      first += corner == BROKEN ? lowest : I{};
      last += corner == BROKEN ? highest : I{};
    }
    low = min(low, corner == LOST ? none : corner < 0 ? first : corner);
    high = max(high, corner == LOST ? corner : corner < 0 ? last : corner + reach);
  }
  Range range = {low[0], high[0] + 1};
  UNROLL for (int lane = 1; lane < WIDTH<I>; ++lane) {
    range = {min<int64_t>(range.begin, low[lane]), max<int64_t>(range.end, high[lane] + 1)};
  }
  return range;
}

}  // namespace gridwarp::GRIDWARP_ISA
