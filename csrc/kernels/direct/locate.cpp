// From a chunk's points to their cells, with no branch that depends on where they lie.
#include "cells.h"
#include "kernels/stack.h"
#include "kernels/taps.h"
#include "kernels/units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace direct {
namespace {

// For a flow: the positions of one vector of points after another. A row holds a vector or more.
template <int R>
class Positions {
 public:
  INLINE void start(const Geometry& geometry, int64_t first) {
    UNROLL for (int a = R - 1; a >= 0; --a) {
      const int64_t length = geometry.axes[a].points;
      lengths_[a] = splat<V>(length);
      positions_[a] = splat<V>(first % length);
      first /= length;
    }
    advance(iota<V>());
  }

  INLINE void add_to(V (&coordinates)[R]) {
    UNROLL for (int a = 0; a < R; ++a) coordinates[a] += positions_[a];
    advance(splat<V>(W));
  }

 private:
  INLINE void advance(V step) {
    UNROLL for (int a = R - 1; a > 0; --a) {
      const auto wraps = positions_[a] >= lengths_[a] - step;
      positions_[a] += step - keep(wraps, lengths_[a]);
      step = keep(wraps, splat<V>(1));
    }
    positions_[0] += step;
  }

  V lengths_[R] = {}, positions_[R] = {};
};

// Folds a coordinate into the image. One that is lost becomes NaN.
INLINE void fold(const Geometry& geometry, const Axis& axis, const Ruler<V, 2>& ruler, V& x,
                 V& gain) {
  if (axis.padding == Padding::border) {
    gain = keep((x > 0) & (x < ruler.high), gain);
    x = min(ruler.high, max(V{}, x));  // in this order, NaN stays
  } else if (axis.padding == Padding::reflection) {
    const V nudged = (x + ruler.nudge) - ruler.nudge;
    if (all((nudged >= ruler.low) & (nudged < ruler.high))) return void(x = nudged);
    V direction;
    const V folded = fold_coordinate<2>(x, axis, geometry.align_corners, direction);
    x = V(I(folded) | ~reaches_image<2>(x, axis));
    gain *= direction;
  }
}

// The most common calls are `Plain`: they neither fold, nor stack images, nor add positions.
template <int R, bool Tuples, bool Plain>
NOINLINE void locate_as(const Geometry& geometry, const Taps& taps, const Stream& points) {
  const Table<float, 2> table(taps);
  const Vectors<R> grid(geometry, points.grid, table.count);
  const bool is_flow = !Plain && points.is_flow, is_stack = !Plain && points.stack;
  const bool folds = !Plain && has_folds<R>(geometry);
  const bool rounds_once = R < 3 && geometry.rounds_once && geometry.normalized;
  Ruler<V, 2> rulers[R];
  V last_corners[R];
  UNROLL for (int a = 0; a < R; ++a) {
    rulers[a].set(geometry, geometry.axes[a]);
    last_corners[a] = rulers[a].high - 1;
  }
  Positions<R> positions;
  StackBases bases;
  if (is_flow) positions.start(geometry, points.first);
  if (is_stack) bases.start(*points.stack, points.first);

  V squares = {};
  for (int64_t i = 0; i < table.count; i += W) {
    V x[R];
    grid.template read<Tuples>(i, x);
    if (is_flow) {
      positions.add_to(x);
    } else {
      UNROLL for (int a = 0; a < R; ++a) x[a] = rulers[a].to_pixels(x[a], rounds_once);
    }
    add_squares(x, table.count - i, squares);
    I corners = is_stack ? bases.next() : I{};
    UNROLL for (int a = 0; a < R; ++a) {
      if (folds) {
        V gain = rulers[a].scale;
        fold(geometry, geometry.axes[a], rulers[a], x[a], gain);
        if (table.rate_rows) store(table.gains(a) + i, gain);
      }
      const I first = convert<Index>(min(max(x[a], V{}), last_corners[a]));
      store(table.weights(a, 1) + i, x[a] - convert<float>(first));
      corners += a < R - 1 ? first * rulers[a].stride : first;
    }
    store(table.corners + i, corners);
  }
  report(taps, ODD_COORDINATE, is_odd_square(squares));
}

template <int R>
void locate(const Geometry& geometry, const Taps& taps, const Stream& points) {
  const bool plain = !points.is_flow && !points.stack && !has_folds<R>(geometry);
  const auto of_tuples = plain ? locate_as<R, true, true> : locate_as<R, true, false>;
  const auto of_planes = plain ? locate_as<R, false, true> : locate_as<R, false, false>;
  (points.grid.point_stride == 1 ? of_planes : of_tuples)(geometry, taps, points);

  // A guess at the next chunk's first corners, which are only prefetched.
  Index* const next = static_cast<Index*>(taps.corners) + (taps.count + W - 1) / W * W;
  const I last = splat<I>(static_cast<Index*>(taps.corners)[taps.count - 1]);
  for (Index i = 0; i < DIRECT_LEAD; i += W) store(next + i, last + i);
}

Range span(const Geometry& geometry, const Taps& taps) {
  const Index* const corners = static_cast<const Index*>(taps.corners);
  I low = splat<I>(corners[taps.count - 1]), high = low;
  int64_t i = 0;
  for (; i + W <= taps.count; i += W) {
    low = min(low, load<I>(corners + i));
    high = max(high, load<I>(corners + i));
  }
  const I last = iota<I>() < Index(taps.count - i) ? load<I>(corners + i) : low;
  return {reduce(min(low, last), [](I a, I b) { return min(a, b); }),
          reduce(max(high, last), [](I a, I b) { return max(a, b); }) + geometry.reach + 1};
}

}  // namespace
}  // namespace direct

void add_direct_locate(DirectKernels& kernels, const Variant& variant) {
  kernels.locate = variant.rank == 2 ? direct::locate<2> : direct::locate<3>;
  kernels.span = direct::span;
}

}  // namespace gridwarp::GRIDWARP_ISA
