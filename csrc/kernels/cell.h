// A cell is the K^R pixels under a point's taps. This is the arithmetic on it, in either layout.
#pragma once

#include "table.h"

namespace gridwarp::GRIDWARP_ISA {

// Which of its K taps along `axis` a tap of the cell is.
template <int R, int K>
constexpr int tap_along(unsigned tap, int axis) {
  for (int inner = axis + 1; inner < R; ++inner) tap /= K;
  return tap % K;
}

constexpr int SAMPLES_LEAD = 1024;  // how many elements in advance samples are fetched

// Whether a cell has few enough taps to unroll the loops over them.
template <int R, int K>
constexpr bool SMALL = TUNED && TAPS<R, K> <= 8;

// Whether one load can fetch two taps of a box. A pair of bytes comes with two more, which lie
// within the box if its first and second half are that far apart.
template <class T, int R, int K>
INLINE bool reads_pairs(const Geometry& geometry) {
  const bool has_room = sizeof(T) > 1 || K == 4 || geometry.tap_offsets[TAPS<R, K> / 2] >= 2;
  return has_room && geometry.tap_offsets[1] == 1;
}

// The bits of a boxed cell's state that make a tap read the fill.
template <int R, int K>
constexpr Index outside_bits(int tap) {
  Index bits = 0;
  for (int a = 0; a < R; ++a) bits |= 1 << (2 * a + tap_along<R, K>(tap, a));
  return bits;
}

// A tap's offset, negative where it reads the fill. I is a vector of indices or a single one.
template <int R, class I, class Real, int K>
INLINE I tap_offset(const Geometry& geometry, const Table<Real, K>& table, int64_t i, int tap) {
  const I state = load<I>(table.states + i), none = Index(-1) - I{};
  const I corner = load<I>(table.corners + i), boxed = corner + Index(geometry.tap_offsets[tap]);
  if (K == 1 || (K == 2 && geometry.boxed)) return state & outside_bits<R, K>(tap) ? none : boxed;
  I sum = corner, signs = state;
  UNROLL for (int a = 0; a < R; ++a) {
    const I along = state == FOLDED ? load<I>(table.offsets(a, tap_along<R, K>(tap, a)) + i) : I{};
    sum += along;
    signs |= along;
  }
  return signs < 0 ? none : state == WHOLE ? boxed : sum;
}

template <class V, int R, int K>
class Weights {
 public:
  using Real = Element<V>;

  INLINE explicit Weights(const Geometry& geometry) {
    UNROLL for (int a = 0; a < R; ++a) totals_[a] = splat<V>(!geometry.axes[a].derivative);
  }

  // Takes each linear weight from weight(axis, tap).
  template <class Weight>
  INLINE explicit Weights(Weight weight) {
    UNROLL for (int a = 0; a < R; ++a) {
      UNROLL for (int k = 0; k < K; ++k) weights_[a][k] = weight(a, k);
    }
  }

  // Loads the weights of the points from i on or, with Lanes::channels, of point i in every lane.
  template <Lanes L, bool WithRates = false>
  INLINE void read(const Table<Real, K>& table, int64_t i) {
    read_with<WithRates>(table, [&](const Real* row) INLINED {
      return L == Lanes::points ? load<V>(row + i) : splat<V>(row[i]);
    });
  }

  // Takes each vector of weights from get(row), for a row of the table.
  template <bool WithRates = false, class Get>
  INLINE void read_with(const Table<Real, K>& table, Get get) {
    UNROLL for (int a = 0; a < R; ++a) {
      if constexpr (K == 2) {
        weights_[a][1] = get(table.weights(a, 1));
        weights_[a][0] = totals_[a] - weights_[a][1];
      } else if constexpr (K == 4) {
        UNROLL for (int k = 0; k < K; ++k) weights_[a][k] = get(table.weights(a, k));
        UNROLL for (int k = 0; k < K * WithRates; ++k) rates_[a][k] = get(table.rates(a, k));
      }
    }
  }

  // The weighted sum of pixel(tap), or its derivative along axis `By`.
  template <int By = -1, int A = 0, class Pixel>
  INLINE V blend(Pixel pixel, int tap = 0) const {
    constexpr int STEP = A < R - 1 ? TAPS<R - 1 - A, K> : 1;
    if constexpr (A == R && K == 2 && By >= 0) {
      // Subtracting first keeps the precision of a small slope on large values.
      return pixel(tap + (1 << (R - 1 - By))) - pixel(tap);
    } else if constexpr (A == R) {
      return pixel(tap);
    } else if constexpr (A == By && K == 2) {
      return blend<By, A + 1>(pixel, tap);
    } else {
      const V(&factors)[K] = A == By ? rates_[A] : weights_[A];
      V sum = {};
      if constexpr (UNROLLS<A>) {
        UNROLL for (int k = 0; k < K; ++k) {
          const V part = blend<By, A + 1>(pixel, tap + k * STEP);
          sum = k == 0 ? factors[k] * part : multiply_add(factors[k], part, sum);
        }
      } else {
        NO_UNROLL for (int k = 0; k < K; ++k) {
          sum = multiply_add(factors[k], blend<By, A + 1>(pixel, tap + k * STEP), sum);
        }
      }
      return sum;
    }
  }

  // Adds to each axis's sum the derivative of the blend, times `value`.
  template <class Pixel>
  INLINE void add_slopes(Pixel pixel, V value, V (&sums)[R]) const {
    sums[0] = multiply_add(blend<0>(pixel), value, sums[0]);
    if constexpr (R > 1) sums[1] = multiply_add(blend<1>(pixel), value, sums[1]);
    if constexpr (R > 2) sums[2] = multiply_add(blend<2>(pixel), value, sums[2]);
  }

  // The adjoint of `blend`. Calls give(tap, weight, value); the tap's share is weight * value.
  template <int A = 0, class Give>
  INLINE void spread(V value, Give give, int tap = 0) const {
    repeat<K, UNROLLS<A>>([&](int k) INLINED {
      if constexpr (K == 1) give(0, splat<V>(1), value);
      else if constexpr (A == R - 1) give(tap * K + k, weights_[A][k], value);
      else spread<A + 1>(weights_[A][k] * value, give, tap * K + k);
    });
  }

 private:
  template <int A>
  static constexpr bool UNROLLS = SMALL<R, K> || A == R - 1;

  V totals_[R];  // the sum of an axis's linear weights: 1, or 0 once they are differentiated
  V weights_[R][K], rates_[R][K];
};

}  // namespace gridwarp::GRIDWARP_ISA
