// The direct kernels are linear ones for planes that are summed in float32, with 0 outside. They
// need no states and no sorted lists: a point's cell is the nearest box of pixels inside the image,
// and its offset from that box's corner tells both its weights and which of those pixels are its
// taps.
#pragma once

#include "kernels/cell.h"
#include "points.h"

namespace gridwarp::GRIDWARP_ISA::direct {

template <int R>
using Linear = Weights<V, R, 2>;

// The cells of a vector of points. A tap's bits say which pixel it is along each axis.
template <int R>
struct Cells {
  const Index* corners;
  V offsets[R];  // from the corner to the point: 0 up to 1 inside the image, and NaN if it is lost

  INLINE Cells(const Table<float, 2>& table, int64_t i) : corners(table.corners + i) {
    UNROLL for (int a = 0; a < R; ++a) offsets[a] = load<V>(table.weights(a, 1) + i);
  }

  INLINE bool is_run() const { return all(load<I>(corners) - iota<I>() == corners[0]); }

  // Whether every pixel of the boxes is a tap. As unsigned bits, NaN and negatives exceed 1.
  // A last vector that is not full is never inside, since its absent points are lost.
  INLINE bool is_inside() const {
    Words most = Words(offsets[0]);
    UNROLL for (int a = 1; a < R; ++a) most = max(most, Words(offsets[a]));
    return all(most < Words(splat<V>(1)));
  }

  // A corner of a later vector, to prefetch.
  INLINE int64_t soon() const { return corners[DIRECT_LEAD + W / 2]; }

  // For cells that are inside.
  INLINE Linear<R> inner_weights() const {
    return Linear<R>([&](int a, int side) INLINED { return side ? offsets[a] : 1 - offsets[a]; });
  }

  INLINE Linear<R> weights() const {
    return Linear<R>([&](int a, int side) INLINED { return weight(a, side); });
  }

  // The weight of the box's first or second pixel along an axis.
  INLINE V weight(int a, int side) const {
    const V x = offsets[a];
    return max(side ? min(x, 2 - x) : 1 - V(I(x) & INT32_MAX), V{});
  }

  // Whether that pixel is one of the point's taps, even one of no weight.
  INLINE Mask<V> is_tap(int a, int side) const {
    return (offsets[a] >= float(side - 1)) & (offsets[a] < float(side + 1));
  }

  INLINE Mask<V> is_tap(int tap) const {
    Mask<V> mask = is_tap(0, tap >> (R - 1));
    UNROLL for (int a = 1; a < R; ++a) mask &= is_tap(a, tap >> (R - 1 - a) & 1);
    return mask;
  }

  INLINE Mask<V> is_found() const {
    Mask<V> mask = ~Mask<V>{};
    UNROLL for (int a = 0; a < R; ++a) mask &= (offsets[a] >= -1) & (offsets[a] < 2);
    return mask;
  }
};

template <int R>
INLINE bool has_folds(const Geometry& geometry) {
  bool folds = false;
  UNROLL for (int a = 0; a < R; ++a) folds |= geometry.axes[a].padding != Padding::constant;
  return folds;
}

}  // namespace gridwarp::GRIDWARP_ISA::direct
