// Gather: each sample is the weighted sum of its taps.
#pragma once

#include "pixels.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {

template <class Real, int R, int K>
struct Puller {
  using V = Vec<Real>;
  const Geometry& geometry;
  const Block& block;
  const Table<Real, K> table;
  Weights<V, R, K> weights{geometry};

  INLINE void visit(Real* samples, int64_t c, int64_t i, const V* cells, bool edge) {
    weights.template read<Lanes::points>(table, i);
    const V sample = weights.blend([=](int tap) INLINED { return cells[tap]; });
    if (!edge) return store(samples + i, sample);
    const auto lost = load<Indices<V>>(table.states + i) == LOST;
    const V fill = splat<V>(block.fills ? block.fills[c].value : geometry.lost);
    store_first(samples + i, select(lost, fill, sample), table.count - i);
  }
};

template <class T, int R, int K>
constexpr Kernel pull_points = for_each_cell<Puller<Sum<T>, R, K>, T, R, K>;

template <class T, int R, int K>
void pull_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using Real = Sum<T>;
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  Real* const samples = static_cast<Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels, lead = block.lead;
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](int64_t i, auto& pixels) INLINED {
    weights.template read<Lanes::channels>(table, i);
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      fetch_lead(pixels, samples + i * stride, c, lead);
      const auto cell = [&](int tap) INLINED { return load_values(pixels[tap] + c); };
      store(samples + i * stride + c, weights.blend(cell));
    });
  };
  const auto fill = [&](int64_t i) INLINED {
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      store(samples + i * stride + c, block.fills
                                          ? load_values(static_cast<T*>(block.spare_pixel) + c)
                                          : splat<V>(geometry.lost));
    });
  };
  for_each_point<R, false, T>(geometry, table, block, 0, table.count, visit, fill);
}

}  // namespace gridwarp::GRIDWARP_ISA
