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
  for (int64_t c = 0; c < block.channels; ++c) {
    const T* plane = static_cast<const T*>(block.image) + c * block.channel_stride;
    Real* samples = static_cast<Real*>(block.samples.data) + c * block.samples.channel_stride;
    const auto visit = [&](int64_t i, auto cell, bool whole) INLINED {
      weights.template read<Lanes::points>(table, i);
      V sample = weights.blend(cell);
      if (!whole) {
        const auto lost = load<Indices<V>>(table.corners + i) == LOST;
        sample = select(lost, splat<V>(geometry.lost), sample);
      }
      store_first(samples + i, sample, table.count - i);
    };
    for_each_vector<T, R, K>(geometry, taps, block, plane, visit);
  }
}

template <class Real, int R, int K>
void pull_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  Real* const samples = static_cast<Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels;
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](int64_t i, auto& pixels) INLINED {
    weights.template read<Lanes::channels>(table, i);
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      const auto cell = [&](int tap) INLINED { return load<V>(pixels[tap] + c); };
      store(samples + i * stride + c, weights.blend(cell));
    });
  };
  const auto fill = [&](int64_t i) INLINED {
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      store(samples + i * stride + c, splat<V>(geometry.lost));
    });
  };
  for_each_point<R>(geometry, table, block, 0, table.count, visit, fill);
}

// Nearest copies bits, as unsigned integers U, so that it is exact for every type.

template <class U>
void pick_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<U, sizeof(U) == 8 ? LANES<double> : LANES<float>>;
  const Index* const corners = static_cast<const Index*>(taps.corners);
  const int64_t count = taps.count;
  const V fill = splat<V>(geometry.fill_bits);
  for (int64_t c = 0; c < block.channels; ++c) {
    const U* plane = static_cast<const U*>(block.image) + c * block.channel_stride;
    U* samples = static_cast<U*>(block.samples.data) + c * block.samples.channel_stride;
    const auto pick = [&](const Index* offsets) INLINED {
      return generate<V>([&](int lane) INLINED { return plane[offsets[lane]]; });
    };
    Prefetcher prefetcher(plane, block, count / WIDTH<V> + 1);
    for (int64_t i = 0; i < count; i += WIDTH<V>) {
      prefetcher.step();
      const auto offsets = load<Indices<V>>(corners + i);
      if (__builtin_expect(sign_bits(offsets), false)) {
        Index places[WIDTH<V>];
        store(places, max(offsets, Indices<V>{}));
        store_first(samples + i, select(offsets < 0, fill, pick(places)), count - i);
      } else {
        store_first(samples + i, pick(corners + i), count - i);
      }
    }
  }
}

template <class U>
void pick_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<U>;
  const Index* const corners = static_cast<const Index*>(taps.corners);
  const int64_t channels = block.channels;
  const V fill = splat<V>(geometry.fill_bits);
  for (int64_t i = 0; i < taps.count; ++i) {
    U* sample = static_cast<U*>(block.samples.data) + i * block.samples.point_stride;
    const bool lost = corners[i] < 0;
    const U* pixel = static_cast<const U*>(block.image) + (lost ? 0 : corners[i]);
    for_each_channel_vector<V>(channels, [&](int64_t c, auto) INLINED {
      store(sample + c, lost ? fill : load<V>(pixel + c));
    });
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
