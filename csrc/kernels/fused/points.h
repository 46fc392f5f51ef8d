// Between weighted points and their lists of taps, with points in the lanes.
//
// The lists' rows have no gaps. They are written in order, so that the vector that runs over the
// end of one row is overwritten by the next.
#pragma once

#include "kernels.h"
#include "kernels/cell.h"
#include "kernels/taps.h"

namespace gridwarp::GRIDWARP_ISA {

// The weight of tap k along an axis or, with `Rate`, its derivative.
template <int K, bool Rate, class V>
INLINE V tap_weight(const Axis& axis, int k, V t, V gain) {
  if constexpr (K == 4) {
    return Rate ? polynomial(axis.rate[k], t) * gain : polynomial(axis.weight[k], t);
  } else if constexpr (K == 2) {
    const int order = axis.derivative + Rate;
    return order == 0 ? (k ? t : 1 - t) : order == 1 ? (k ? gain : -gain) : V{};
  } else {
    return splat<V>(!Rate);
  }
}

// From indices along an axis, which are -1 outside.
template <class I>
INLINE void store_offsets(int64_t* to, I index, int64_t stride, bool small) {
  if (small) {  // few instruction sets multiply 64-bit integers
    const I offsets = index < 0 ? splat<I>(INT32_MIN) : index * Index(stride);
    Index lanes[WIDTH<I>];
    store(lanes, offsets);
    constexpr int W = LANES<int64_t>;
    UNROLL for (int i = 0; i < WIDTH<I>; i += W) {
      store(to + i, generate<Vec<int64_t>>([&](int lane) INLINED { return lanes[i + lane]; }));
    }
  } else {
    for (int lane = 0; lane < WIDTH<I>; ++lane)
      to[lane] = index[lane] < 0 ? OUTSIDE : index[lane] * stride;
  }
}

template <class Coord, class Real, int K>
void locate_points(const Chart& chart, const Points& table, bool dots) {
  using V = Vec<Coord>;
  const Points points = table;
  const Geometry& geometry = chart.geometry;
  const bool rounds_once = geometry.normalized && geometry.rank < 3 && geometry.rounds_once;
  const bool align_corners = geometry.align_corners, small = chart.small;
  const V before = splat<V>(chart.before), after = splat<V>(chart.after);
  const Real* weights = static_cast<const Real*>(points.weights);
  Real* lost = static_cast<Real*>(points.lost);
  for (int a = 0; a < geometry.rank; ++a) {
    const Axis axis = geometry.axes[a];
    const V scale = splat<V>(axis.scale);
    const Coord* given = static_cast<Coord*>(points.coordinates) + axis.component * points.pitch;
    for (int64_t i = 0; i < points.count; i += WIDTH<V>) {
      const V moved = load<V>(given + i) + before;
      const V pixel = rounds_once ? fused(moved, scale, after) : moved * scale + after;
      Mask<V> reaches = reaches_image<K>(pixel, axis);
      V direction;
      const V x = fold_coordinate<K>(keep(reaches, pixel), axis, align_corners, direction);
      const V first = first_pixel<K>(x), t = x - first, gain = direction * scale;
      Indices<V> indices[K];
      fold_taps<K>(first, axis, align_corners, indices);

      using Reals = Vec<Real, WIDTH<V>>;
      const Reals lost_here = convert<Real>(keep(~reaches, splat<V>(1)));
      store(lost + i, a ? load<Reals>(lost + i) + lost_here : lost_here);
      if (!a && !dots) {
        const Reals weight = load<Reals>(weights + i);
        reaches &= __builtin_convertvector(weight != 0, Mask<V>);
      }
      UNROLL for (int k = 0; k < K; ++k) {
        const int64_t at = (a * K + k) * points.pitch + i;
        const Indices<V> index = indices[k] | convert<Index>(~reaches);
        store_offsets(points.offsets + at, index, axis.stride, small);
        store(static_cast<Real*>(points.tap_weights) + at,
              convert<Real>(tap_weight<K, false>(axis, k, t, gain)));
        if (dots)
          store(static_cast<Real*>(points.rates) + at,
                convert<Real>(tap_weight<K, true>(axis, k, t, gain)));
      }
    }
  }
}

// Where the row of a cell's tap starts, in an [axis][tap] array.
template <int R, int K>
INLINE int64_t row_of(const Points& points, int tap, int axis) {
  return (axis * K + tap_along<R, K>(tap, axis)) * points.pitch;
}

template <class Real, int R, int K>
void list_points(const Chart&, const Points& table, const Lists& lists, bool dots) {
  using V = Vec<Real>;
  using Offsets = Vec<int64_t>;
  const Points points = table;
  const Real* tap_weights = static_cast<const Real*>(points.tap_weights);
  NO_UNROLL for (int tap = 0; tap < TAPS<R, K>; ++tap) {
    int64_t rows[R];
    UNROLL for (int a = 0; a < R; ++a) rows[a] = row_of<R, K>(points, tap, a);
    int64_t* offsets = lists.offsets + tap * points.count;
    for (int64_t i = 0; i < points.count; i += WIDTH<Offsets>) {
      Offsets offset = {};
      UNROLL for (int64_t row : rows) offset += load<Offsets>(points.offsets + row + i);
      store(offsets + i, offset);
    }
    Real* shares = static_cast<Real*>(lists.values) + tap * points.count;
    for (int64_t i = 0; i < points.count && !dots; i += WIDTH<V>) {
      V share = load<V>(static_cast<const Real*>(points.weights) + i);
      UNROLL for (int64_t row : rows) share *= load<V>(tap_weights + row + i);
      store(shares + i, share);
    }
  }
}

template <class Real, int R, int K>
void finish_points(const Chart& chart, const Points& table, const Lists& lists) {
  using V = Vec<Real>;
  const Points points = table;
  const auto get = [](const void* rows, int64_t i)
                       INLINED { return load<V>(static_cast<const Real*>(rows) + i); };
  bool differentiated = false;
  UNROLL for (int a = 0; a < R; ++a) differentiated |= chart.geometry.axes[a].derivative > 0;
  for (int64_t i = 0; i < points.count; i += WIDTH<V>) {
    V total = {}, slopes[R] = {};
    repeat<TAPS<R, K>, SMALL<R, K>>([&](int tap) INLINED {
      // Each axis multiplies the product so far, and starts its own slope from it.
      V product = get(lists.values, tap * points.count + i), parts[R];
      UNROLL for (int a = 0; a < R; ++a) {
        const int64_t at = row_of<R, K>(points, tap, a) + i;
        const V weight = get(points.tap_weights, at);
        UNROLL for (int earlier = 0; earlier < a; ++earlier) parts[earlier] *= weight;
        parts[a] = product * get(points.rates, at);
        product *= weight;
      }
      total += product;
      UNROLL for (int a = 0; a < R; ++a) slopes[a] += parts[a];
    });
    const V weight = get(points.weights, i);
    const Mask<V> found = get(points.lost, i) == 0;
    store(static_cast<Real*>(points.dots) + i, differentiated ? keep(found, total) : total);
    UNROLL for (int a = 0; a < R; ++a) {
      store(static_cast<Real*>(points.slopes) + chart.geometry.axes[a].component * points.pitch + i,
            keep(weight != 0, weight * keep(found, slopes[a])));
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
