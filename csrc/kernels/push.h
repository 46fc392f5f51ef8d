// Scatter: the adjoint of pull. It writes only the offsets that the block owns.
#pragma once

#include "pixels.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {

// Along a run, each tap is one vector of pixels. A load that overlaps part of a recent store
// stalls, so the left taps of all runs go first, and then the right ones.
template <class Real, int R, int K>
INLINE void push_runs(const Geometry& geometry, const Taps& taps, Walker<R>& walker, Real* plane,
                      const Real* samples) {
  using V = Vec<Real>;
  constexpr int ROWS = TAPS<R, K> / K;
  const Table<Real, K> table(taps);
  Weights<V, R, K> weights(geometry);
  Real* rows[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) rows[row] = plane + geometry.tap_offsets[row * K];
  const auto push = [&](int64_t i, int side) INLINED {
    const int64_t offset = table.corners[i] + side;
    weights.template read<Lanes::points>(table, i);
    weights.spread(load<V>(samples + i), [&](int tap, V weight, V value) INLINED {
      Real* pixels = rows[tap / K] + offset;
      if (tap % K == side) store(pixels, multiply_add(weight, value, load<V>(pixels)));
    });
  };
  const List runs = taps.runs;
  for (const int64_t i : Starts{runs}) walker.step(plane, samples, i), push(i, 0);
  for (int64_t run = 0; run < runs.count; ++run) push(runs.starts[run], 1);
}

// Pushes the points that are not in runs, up to 64 at a time. Vector code works out each tap's
// share, and scalar code adds the shares to the image, since two lanes may hit one pixel.
template <class Real, int R, int K>
class Tile {
 public:
  using V = Vec<Real>;
  using I = Indices<V>;
  static constexpr int POINTS = 64, VECTORS = POINTS / WIDTH<V>;

  INLINE Tile(const Geometry& geometry, const Taps& taps, Range owned)
      : geometry_(geometry), table_(taps), owned_(owned), weights_(geometry) {}

  template <bool Edges>
  INLINE void push(List vectors, Walker<R>& walker, Real* plane, const Real* samples) {
    const Ownership<I> ownership(owned_, geometry_);
    Shares shares;
    std::uint64_t boxes = 0, others = 0;  // points whose cell is an owned box, and the rest
    int64_t p = 0;
    for (const int64_t i : Starts{vectors}) {
      walker.step(plane, samples, i);
      const I corners = load<I>(table_.corners + i), states = load<I>(table_.states + i);
      store(shares.corners + p, corners);
      weights_.template read<Lanes::points>(table_, i);
      const V values = load_first<V>(samples + i, Edges ? table_.count - i : WIDTH<V>);
      share(shares, p, values, Edges && K == 2 ? states : I{});
      if (Edges) {
        const I present = iota<I>() < Index(table_.count - i);
        const I boxed = (states >= 0) & (states < FOLDED) & ownership.owns_box(corners);
        boxes |= std::uint64_t(sign_bits(present & boxed)) << p;
        others |= std::uint64_t(sign_bits(present & ~boxed & ownership.touches(corners, states)))
                  << p;
      }
      p += WIDTH<V>;
    }
    if (!Edges) boxes = ~std::uint64_t{} >> (POINTS - p);
    if (TUNED && geometry_.tap_offsets[1] == 1) add_pairs(geometry_, shares, boxes, plane);
    else add_singly(geometry_, shares, boxes, plane);
    if (others) add_others(geometry_, table_, owned_, vectors, shares, others, plane);
  }

 private:
  static constexpr int N = TAPS<R, K>, PAIR = 2;
  using Pair = Vec<Real, PAIR>;

  struct alignas(64) Shares {
    Index corners[POINTS];
    Real pairs[N / PAIR][POINTS][PAIR];

    INLINE Real at(int64_t p, unsigned tap) const { return pairs[tap / PAIR][p][tap % PAIR]; }
  };

  INLINE void share(Shares& shares, int64_t p, V values, I states) const {
    V pair[2] = {};
    weights_.spread(values, [&](unsigned tap, V weight, V value) INLINED {
      const V share = keep((states & outside_bits<R, K>(tap)) == 0, weight * value);
      if (tap % 2 == 0) return void(pair[0] = share);
      pair[1] = share;
      store(shares.pairs[tap / 2][p], interleave<0>(pair));
      store(shares.pairs[tap / 2][p + WIDTH<V> / 2], interleave<1>(pair));
    });
  }

  static NOINLINE void add_pairs(const Geometry& geometry, const Shares& shares,
                                 std::uint64_t points, Real* plane) {
    Real* rows[N / PAIR];
    repeat<N / PAIR, N <= 16>(
        [&](int row) INLINED { rows[row] = plane + geometry.tap_offsets[row * PAIR]; });
    const auto add = [&](int64_t p) INLINED {
      const int64_t corner = shares.corners[p];
      repeat<N / PAIR, N <= 16>([&](int row) INLINED {
        store(rows[row] + corner,
              load<Pair>(rows[row] + corner) + load<Pair>(shares.pairs[row][p]));
      });
    };
    // Even points go first, then odd ones: loading a pair stalls if half of it was just stored.
    constexpr std::uint64_t EVERY_OTHER = 0x5555555555555555;
    for (int turn = 0; turn < 2; ++turn) {
      if (SMALL<R, K> && !~points) {
        UNROLL_4 for (int64_t p = 0; p < POINTS; p += 2) add(p + turn);
      } else {
        for_each_bit(points & EVERY_OTHER << turn, add);
      }
    }
  }

  static NOINLINE void add_singly(const Geometry& geometry, const Shares& shares,
                                  std::uint64_t points, Real* plane) {
    for_each_bit(points, [&](int64_t p) INLINED {
      Real* corner = plane + shares.corners[p];
      repeat<N, SMALL<R, K>>(
          [&](int tap) INLINED { corner[geometry.tap_offsets[tap]] += shares.at(p, tap); });
    });
  }

  static NOINLINE void add_others(const Geometry& geometry, Table<Real, K> table, Range owned,
                                  List vectors, const Shares& shares, std::uint64_t points,
                                  Real* plane) {
    const Ownership<Index> ownership(owned, geometry);
    for_each_bit(points, [&](unsigned p) INLINED {
      const int64_t i = vectors.starts[p / WIDTH<V>] + p % WIDTH<V>;
      for (int tap = 0; tap < N; ++tap) {
        const Index offset = tap_offset<R, Index>(geometry, table, i, tap);
        if (ownership.owns(offset)) plane[offset] += shares.at(p, tap);
      }
    });
  }

  const Geometry& geometry_;
  const Table<Real, K> table_;
  const Range owned_;
  Weights<V, R, K> weights_;
};

template <class Real, int R, int K>
void push_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  constexpr int VECTORS = Tile<Real, R, K>::VECTORS;
  Walker<R> walker(geometry, taps, block, sizeof(Real));
  Tile<Real, R, K> tile(geometry, taps, block.owned);
  const auto part = [](List list, int64_t first) {
    return List{list.starts + first, min<int64_t>(VECTORS, list.count - first)};
  };
  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, samples] = Plane<Real, const Real>(block, c);
    if constexpr (TUNED && K < 4) push_runs<Real, R, K>(geometry, taps, walker, plane, samples);
    for (int64_t first = 0; first < taps.wholes.count; first += VECTORS)
      tile.template push<false>(part(taps.wholes, first), walker, plane, samples);
    for (int64_t first = 0; first < taps.edges.count; first += VECTORS)
      tile.template push<true>(part(taps.edges, first), walker, plane, samples);
  }
}

template <class Real, int R, int K>
void push_channels(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  const Table<Real, K> table(taps);
  const Real* const samples = static_cast<const Real*>(block.samples.data);
  const int64_t stride = block.samples.point_stride, channels = block.channels, lead = block.lead;
  Weights<V, R, K> weights(geometry);
  const auto visit = [&](int64_t i, auto& pixels) INLINED {
    weights.template read<Lanes::channels>(table, i);
    for_each_channel_vector<V>(channels, [&](int64_t c, Mask<V> fresh) INLINED {
      fetch_lead(pixels, samples + i * stride, c, lead);
      const V sample = keep(fresh, load<V>(samples + i * stride + c));
      weights.spread(sample, [&](int tap, V weight, V value) INLINED {
        store(pixels[tap] + c, multiply_add(weight, value, load<V>(pixels[tap] + c)));
      });
    });
  };
  for_each_point<R, true, Real>(geometry, table, block, 0, table.count, visit, [](int64_t) {});
}

}  // namespace gridwarp::GRIDWARP_ISA
