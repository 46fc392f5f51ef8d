// Gather: each sample is the weighted sum of its taps.
#pragma once

#include "pixels.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {

template <class T, int R, int K>
void pull_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using Real = Sum<T>;
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](Real* samples, int64_t c, int64_t i, auto cell, bool edge) INLINED {
    weights.template read<Lanes::points>(table, i);
    const V sample = weights.blend(cell);
    if (!edge) return store(samples + i, sample);
    const auto lost = load<Indices<V>>(table.states + i) == LOST;
    const V fill = splat<V>(block.fills ? block.fills[c].value : geometry.lost);
    store_first(samples + i, select(lost, fill, sample), table.count - i);
  };
  for_each_cell<T, R, K>(geometry, taps, block, visit);
}

template <class Real, int R, int K>
void pull_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  Real* const samples = static_cast<Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels, lead = block.lead;
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](int64_t i, auto& pixels) INLINED {
    weights.template read<Lanes::channels>(table, i);
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      fetch_lead(pixels, samples + i * stride, c, lead);
      const auto cell = [&](int tap) INLINED { return load<V>(pixels[tap] + c); };
      store(samples + i * stride + c, weights.blend(cell));
    });
  };
  const auto fill = [&](int64_t i) INLINED {
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      store(samples + i * stride + c, block.fills
                                          ? load<V>(static_cast<Real*>(block.spare_pixel) + c)
                                          : splat<V>(geometry.lost));
    });
  };
  for_each_point<R, false>(geometry, table, block, 0, table.count, visit, fill);
}

// Nearest copies bits, as unsigned integers U, so that it is exact for every type.

template <class U>
void pick_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<U, sizeof(U) == 8 ? LANES<double> : LANES<float>>;
  const Index* const corners = static_cast<const Index*>(taps.corners);
  const Index* const states = static_cast<const Index*>(taps.states);
  const int64_t count = taps.count;
  Walker<1> walker(geometry, taps, block);
  for_each_plane<const U, U>(block, [&](const U* plane, U* samples, int64_t c) INLINED {
    const V fill = splat<V>(block.fills ? block.fills[c].bits : geometry.fill_bits);
    const auto pick = [&](int64_t i) INLINED {
      return generate<V>([&](int lane) INLINED { return plane[corners[i + lane]]; });
    };
    walker.walk(taps.runs, plane, samples,
                [&](int64_t i) INLINED { store(samples + i, load<V>(plane + corners[i])); });
    walker.walk(taps.wholes, plane, samples,
                [&](int64_t i) INLINED { store(samples + i, pick(i)); });
    walker.walk(taps.edges, plane, samples, [&](int64_t i) INLINED {
      const auto lost = load<Indices<V>>(states + i) == LOST;
      store_first(samples + i, select(lost, fill, pick(i)), count - i);
    });
  });
}

template <class U>
void pick_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<U>;
  const Index* const corners = static_cast<const Index*>(taps.corners);
  const Index* const states = static_cast<const Index*>(taps.states);
  const int64_t channels = block.channels;
  for (int64_t i = 0; i < taps.count; ++i) {
    U* sample = static_cast<U*>(block.samples.data) + i * block.samples.point_stride;
    const U* pixel = states[i] == LOST ? static_cast<const U*>(block.spare_pixel)
                                       : static_cast<const U*>(block.image) + corners[i];
    for_each_channel_vector<V>(
        channels, [&](int64_t c, auto) INLINED { store(sample + c, load<V>(pixel + c)); });
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
