// The grid's gradient: a pull with differentiated weights, times the samples, summed over channels.
#pragma once

#include "pixels.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {

template <class Real, int R, int K>
struct Sloper {
  using V = Vec<Real>;
  const Geometry& geometry;
  const Block& block;
  const Table<Real, K> table;
  Weights<V, R, K> weights{geometry};

  INLINE void visit(const Real* samples, int64_t, int64_t i, const V* cells, bool edge) {
    weights.template read<Lanes::points, true>(table, i);
    V sums[R];
    UNROLL for (int a = 0; a < R; ++a) sums[a] = load<V>(table.slopes(a) + i);
    const auto cell = [=](int tap) INLINED { return cells[tap]; };
    weights.add_slopes(cell, load_first<V>(samples + i, edge ? table.count - i : WIDTH<V>), sums);
    UNROLL for (int a = 0; a < R; ++a) store(table.slopes(a) + i, sums[a]);
  }
};

template <class T, int R, int K>
void slope_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  if (!block.accumulate) __builtin_memset(taps.slopes, 0, R * taps.pitch * sizeof(Sum<T>));
  for_each_cell<Sloper<Sum<T>, R, K>, T, R, K>(geometry, taps, block);
}

// Calls add(i, pixels, sums) for each point that is not lost. Its slopes are the totals of the
// lanes of `sums`. Those of a lost point are NaN unless its samples are finite.
template <int R, class T, class Real, int K, class Add>
INLINE void sum_over_channels(const Geometry& geometry, const Table<Real, K>& table,
                              const Block& block, Add add) {
  using V = Vec<Real>;
  V by_point[R][WIDTH<V>] = {};  // kept so that one transposition sums the lanes of many points
  for (int64_t first = 0; first < table.count; first += WIDTH<V>) {
    const auto visit = [&](int64_t i, auto& pixels) INLINED {
      V sums[R] = {};
      add(i, pixels, sums);
      UNROLL for (int a = 0; a < R; ++a) by_point[a][i - first] = sums[a];
    };
    const int64_t end = min<int64_t>(first + WIDTH<V>, table.count);
    const auto skip = [&](int64_t i) INLINED {
      const Real* sample = static_cast<Real*>(block.samples.data) + i * block.samples.point_stride;
      V zeros = {};
      for_each_channel_vector<V>(
          block.channels, [&](int64_t c, auto) INLINED { zeros += load<V>(sample + c) * 0; });
      by_point[0][i - first] = zeros;
    };
    for_each_point<R, false, T>(geometry, table, block, first, end, visit, skip);
    for (int a = 0; a < R; ++a) {
      V rows[WIDTH<V>];
      UNROLL for (int lane = 0; lane < WIDTH<V>; ++lane) rows[lane] = by_point[a][lane];
      store(table.slopes(a) + first, sum_rows(rows));
    }
  }
}

template <class T, int R, int K>
void slope_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using Real = Sum<T>;
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  const Real* const samples = static_cast<const Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels, lead = block.lead;
  Weights<V, R, K> weights(geometry);
  sum_over_channels<R, T>(
      geometry, table, block, [&](int64_t i, auto& pixels, V(&sums)[R]) INLINED {
        weights.template read<Lanes::channels, true>(table, i);
        for_each_channel_vector<V>(channels, [&](int64_t c, Mask<V> fresh) INLINED {
          fetch_lead(pixels, samples + i * stride, c, lead);
          const auto cell = [&](int tap) INLINED { return load_values(pixels[tap] + c); };
          weights.add_slopes(cell, keep(fresh, load<V>(samples + i * stride + c)), sums);
        });
      });
}

template <class Real>
void finish_slopes(const Geometry& geometry, const Taps& taps, void* totals, bool accumulate) {
  using V = Vec<Real>;
  const Table<Real, 2> table(taps);
  for (int a = 0; a < geometry.rank; ++a) {
    Real* total = static_cast<Real*>(totals) + a * table.pitch;
    for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
      const V slope = load<V>(table.slopes(a) + i) * load<V>(table.gains(a) + i);
      const auto lost = convert<Element<Mask<V>>>(load<Indices<V>>(table.states + i) == LOST);
      const auto present = iota<Mask<V>>() < Element<Mask<V>>(table.count - i);
      if (a == 0) report(taps, ODD_GRADIENT, lost & present & (slope != slope));
      const V kept = keep(~lost, slope);
      store(total + i, accumulate ? load<V>(total + i) + kept : kept);
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
