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
  const auto pick = [&](const U* plane, int64_t i) INLINED {
    return generate<V>([&](int lane) INLINED { return plane[corners[i + lane]]; });
  };
  Walker<1> walker(geometry, taps, block, sizeof(U));
  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, samples] = Plane<const U, U>(block, c);
    const V fill = splat<V>(block.fills ? block.fills[c].bits : geometry.fill_bits);
    for (const int64_t i : Starts{taps.runs}) {
      walker.step(plane, samples, i);
      store(samples + i, load<V>(plane + corners[i]));
    }
    for (const int64_t i : Starts{taps.wholes}) {
      walker.step(plane, samples, i);
      store(samples + i, pick(plane, i));
    }
    for (const int64_t i : Starts{taps.edges}) {
      walker.step(plane, samples, i);
      const auto lost = load<Indices<V>>(states + i) == LOST;
      store_first(samples + i, select(lost, fill, pick(plane, i)), count - i);
    }
  }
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
