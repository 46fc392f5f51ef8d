// Scatter: the adjoint of pull. It writes only the offsets that the block owns.
#pragma once

#include "pixels.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {

// Points are scattered 64 at a time: vectors work out their shares, and scalars add them.
template <class Real, int R, int K>
struct Shares {
  static constexpr int POINTS = 64;
  static constexpr int RUN = K == 1 ? 1 : 2;  // neighbouring taps, which are kept side by side
  using Run = Vec<Real, RUN>;

  alignas(64) Real values[TAPS<R, K> / RUN][POINTS][RUN];

  template <class V>
  INLINE void set(int point, const Weights<V, R, K>& weights, V samples) {
    V pair[2];
    weights.spread(samples, [&](int tap, V weight, V value) INLINED {
      if (K == 1) return store(values[0][point], value);
      pair[tap % 2] = weight * value;
      if (tap % 2 == 0) return;
      store(values[tap / 2][point], interleave<0>(pair));
      store(values[tap / 2][point + WIDTH<V> / 2], interleave<1>(pair));
    });
  }

  INLINE Real get(int point, int tap) const { return values[tap / RUN][point][tap % RUN]; }
};

template <class Visit>
INLINE void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

template <class Real, int R, int K>
void push_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  using I = Indices<V>;
  using Tile = Shares<Real, R, K>;
  constexpr int N = TAPS<R, K>;
  const Table<Real, K> table(taps);
  const Ownership<I> lanes(block.owned, geometry.tap_offsets[N - 1]);
  const Ownership<Index> ownership(block.owned, geometry.tap_offsets[N - 1]);
  const bool adjacent = K == 1 || geometry.tap_offsets[1] == 1;
  Weights<V, R, K> weights(geometry);
  Tile shares;
  Real spare = 0;

  for (int64_t c = 0; c < block.channels; ++c) {
    Real* plane = static_cast<Real*>(block.image) + c * block.channel_stride;
    const Real* samples = static_cast<Real*>(block.samples.data) + c * block.samples.channel_stride;
    Real* origins[N];
    UNROLL for (int tap = 0; tap < N; ++tap) origins[tap] = plane + geometry.tap_offsets[tap];

    for (int64_t first = 0; first < table.count; first += Tile::POINTS) {
      const Index* corners = table.corners + first;
      const int count = min<int64_t>(Tile::POINTS, table.count - first);
      std::uint64_t whole = 0, touched = 0;
      for (int i = 0; i < count; i += WIDTH<V>) {
        weights.template read<Lanes::points>(table, first + i);
        shares.set(i, weights, load_first<V>(samples + first + i, count - i));
        whole |= std::uint64_t(sign_bits(lanes.owns_cell(load<I>(corners + i)))) << i;
        touched |= std::uint64_t(sign_bits(lanes.touches_cell(load<I>(corners + i)))) << i;
      }
      const std::uint64_t present = ~std::uint64_t{} >> (Tile::POINTS - count);
      whole &= present;

      if (adjacent) {
        // A load that overlaps half of a recent store stalls, so neighbours take turns.
        constexpr std::uint64_t EVERY_OTHER = 0x5555555555555555;
        for (int turn = 0; turn < 2; ++turn) {
          for_each_bit(whole & EVERY_OTHER << turn, [&](int64_t i) INLINED {
            const int64_t corner = corners[i];
            UNROLL for (int tap = 0; tap < N; tap += Tile::RUN) {
              using Run = typename Tile::Run;
              Real* pixels = origins[tap] + corner;
              store(pixels, load<Run>(pixels) + load<Run>(shares.values[tap / Tile::RUN][i]));
            }
          });
        }
      } else {
        for_each_bit(whole, [&](int64_t i) INLINED {
          const int64_t corner = corners[i];
          UNROLL for (int tap = 0; tap < N; ++tap) origins[tap][corner] += shares.get(i, tap);
        });
      }
      for_each_bit(touched & present & ~whole, [&](int64_t i) INLINED {
        Real* pixels[N];
        find_pixels<R>(geometry, table, first + i, ownership, plane, &spare, pixels);
        UNROLL for (int tap = 0; tap < N; ++tap) *pixels[tap] += shares.get(i, tap);
      });
    }
  }
}

template <class Real, int R, int K>
void push_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  const Real* const samples = static_cast<const Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels;
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](int64_t i, auto& pixels) INLINED {
    weights.template read<Lanes::channels>(table, i);
    for_each_channel_vector<V>(channels, [&](int64_t c, auto fresh) INLINED {
      const V sample = fresh(load<V>(samples + i * stride + c));
      weights.spread(sample, [&](int tap, V weight, V value) INLINED {
        store(pixels[tap] + c, multiply_add(weight, value, load<V>(pixels[tap] + c)));
      });
    });
  };
  for_each_point<R>(geometry, table, block, 0, table.count, visit, [](int64_t) {});
}

}  // namespace gridwarp::GRIDWARP_ISA
