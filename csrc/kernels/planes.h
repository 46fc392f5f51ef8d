// Reading cells with points in the lanes, from each channel's plane in turn.
#pragma once

#include "cell.h"
#include "simd/gather.h"

namespace gridwarp::GRIDWARP_ISA {

// Calls visit(plane, samples, c) for each of a block's channels.
template <class Pixel, class Sample, class Visit>
INLINE void for_each_plane(const Block& block, Visit visit) {
  for (int64_t c = 0; c < block.channels; ++c) {
    visit(static_cast<Pixel*>(block.image) + c * block.channel_stride,
          static_cast<Sample*>(block.samples.data) + c * block.samples.channel_stride, c);
  }
}

// Walks a list of vectors, prefetching the pixels and samples that later vectors will need.
template <int R>
class Walker {
 public:
  INLINE Walker(const Geometry& geometry, const Taps& taps, const Block& block)
      : corners_(static_cast<const Index*>(taps.corners)),
        far_(geometry.reach + block.lead),
        near_(far_ - geometry.axes[0].stride),
        ahead_(block.ahead) {}

  // Calls visit(i) with the first point of each vector.
  template <class Pixel, class Sample, class Visit>
  INLINE void walk(List list, const Pixel* plane, const Sample* samples, Visit visit) {
    for (const std::int32_t *start = list.starts, *end = start + list.count; start != end;
         ++start) {
      const int64_t i = *start;
      prefetch(ahead_.address);
      prefetch(ahead_.address + ahead_.second);
      ahead_.address += ahead_.step;
      prefetch(samples + i, SAMPLES_LEAD);
      prefetch(plane + corners_[i], far_);
      if (R == 3) prefetch(plane + corners_[i], near_);
      visit(i);
    }
  }

 private:
  const Index* const corners_;
  const int64_t far_, near_;  // from a corner to what its last two slices will need a few rows on
  Ahead ahead_;
};

// The general, slow way to read the cells of the points from i on: any states, any strides.
template <class T, int R, int K, class V>
NOINLINE void read_any_cells(const Geometry& geometry, const Taps& taps, const T* plane, int64_t i,
                             V outside, V* cells) {
  using I = Indices<V>;
  const Table<Sum<T>, K> table(taps);
  const I states = load<I>(table.states + i);
  if (all(states == WHOLE)) {
    int64_t corners[WIDTH<V>];
    UNROLL for (int lane = 0; lane < WIDTH<V>; ++lane) corners[lane] = table.corners[i + lane];
    for (int tap = 0; tap < TAPS<R, K>; ++tap)
      cells[tap] = gather(plane + geometry.tap_offsets[tap], corners);
  } else if (all(states == LOST)) {
    for (int tap = 0; tap < TAPS<R, K>; ++tap) cells[tap] = outside;
  } else {
    for (int tap = 0; tap < TAPS<R, K>; ++tap) {
      const I offsets = tap_offset<R, I>(geometry, table, i, tap);
      Index places[WIDTH<V>];
      store(places, max(offsets, I{}));
      cells[tap] = select(offsets < 0, outside, gather(plane, places));
    }
  }
}

// Reads folded cells of four taps a row at a time, from an image whose last axis is contiguous. A
// row's taps are among four neighbours unless they wrap around. If they do, or if those neighbours
// would pass the image's end at `span`, it declines.
template <int R>
NOINLINE bool read_folded_rows(const Geometry& geometry, const Taps& taps, const float* plane,
                               Index span, int64_t i, Floats outside, Floats* cells) {
  using I = Indices<Floats>;
  const Table<float, 4> table(taps);
  const I states = load<I>(table.states + i), corners = load<I>(table.corners + i);
  I offsets[R][4], farthest = corners, wraps = {};
  UNROLL for (int a = 0; a < R; ++a) {
    I most = {};
    UNROLL for (int k = 0; k < 4; ++k) {
      const I whole = states == WHOLE ? splat<I>(k * geometry.axes[a].stride) : splat<I>(-1);
      offsets[a][k] = states == FOLDED ? load<I>(table.offsets(a, k) + i) : whole;
      most = max(most, offsets[a][k]);
    }
    if (a < R - 1) farthest += most;
    else wraps = most > 3;
  }
  if (sign_bits(wraps | (farthest > span - 4))) return false;

  NO_UNROLL for (int row = 0; row < TAPS<R, 4> / 4; ++row) {
    I start = corners, absent = {};
    UNROLL for (int a = 0; a < R - 1; ++a) {
      const I along = offsets[a][tap_along<R, 4>(4 * row, a)];
      start += max(along, I{});
      absent |= along;
    }
    Index places[WIDTH<I>];
    store(places, start);
    Floats near[4];
    gather_fours(plane, places, near);
    UNROLL for (int k = 0; k < 4; ++k) {
      const Ints which = convert<std::int32_t>(offsets[R - 1][k]), odd = which << 31;
      const Floats low = odd < 0 ? near[1] : near[0], high = odd < 0 ? near[3] : near[2];
      cells[4 * row + k] = (convert<std::int32_t>(absent >> 31) | which) < 0 ? outside
                           : which << 30 < 0                                 ? high
                                                                             : low;
    }
  }
  return true;
}

// Calls visit(samples, c, i, cell, edge) for each channel and each vector of points from i on.
// cell(tap) gives that tap's pixels. Only with `edge` may points be lost, or the vector not full.
template <class T, int R, int K, class Visit>
INLINE void for_each_cell(const Geometry& geometry, const Taps& taps, const Block& block,
                          Visit visit) {
  using Real = Sum<T>;
  using V = Vec<Real>;
  constexpr int N = TAPS<R, K>;
  const Table<Real, K> table(taps);
  const bool adjacent = TUNED && geometry.tap_offsets[1] == 1;
  constexpr bool FAST_PATHS = TUNED && K == 2 && !IS_HALF<T>;
  const bool masks_edges = FAST_PATHS && adjacent && geometry.boxed;
  constexpr bool FOURS = TUNED && K == 4 && std::is_same_v<T, float>;
  Walker<R> walker(geometry, taps, block);

  for_each_plane<const T, Real>(block, [&](const T* plane, Real* samples, int64_t c) INLINED {
    const Real fill = block.fills ? block.fills[c].value : geometry.outside;
    const T* rows[N / K];
    repeat<N / K, SMALL<R, K>>(
        [&](int row) INLINED { rows[row] = plane + (row ? geometry.tap_offsets[row * K] : 0); });
    const auto read_pairs = [&](int64_t i, V* cells) INLINED {
      repeat<N / K, SMALL<R, K>>([&](int row) INLINED {
        if constexpr (FOURS) return gather_fours(rows[row], table.corners + i, cells + row * K);
        UNROLL for (int k = 0; k < K; k += 2) {
          gather_pairs(rows[row] + k, table.corners + i, cells[row * K + k],
                       cells[row * K + k + 1]);
        }
      });
    };
    const auto walk = [&](List list, bool edge, auto read) INLINED {
      walker.walk(list, plane, samples, [&](int64_t i) INLINED {
        V cells[N];
        read(i, cells);
        const auto cell = [&](int tap) INLINED { return cells[tap]; };
        visit(samples, c, i, cell, edge);
      });
    };

    if constexpr (TUNED && K == 2) {
      walk(taps.runs, false, [&](int64_t i, V* cells) INLINED {
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = load_values(rows[tap / K] + table.corners[i] + tap % K);
        }
      });
    }
    if (adjacent) {
      walk(taps.wholes, false, read_pairs);
    } else if (FAST_PATHS) {
      walk(taps.wholes, false, [&](int64_t i, V* cells) INLINED {
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = gather(plane + geometry.tap_offsets[tap], table.corners + i);
        }
      });
    }
    if (masks_edges) {
      const V outside = splat<V>(fill);
      return walk(taps.edges, true, [&](int64_t i, V* cells) INLINED {
        const auto states = load<Indices<V>>(table.states + i);
        read_pairs(i, cells);
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = select((states & outside_bits<R, K>(tap)) == 0, cells[tap], outside);
        }
      });
    }
    NO_UNROLL for (int edges = adjacent || FAST_PATHS; edges < 2; ++edges) {
      walk(edges ? taps.edges : taps.wholes, true, [&](int64_t i, V* cells) INLINED {
        if constexpr (FOURS) {
          if (adjacent &&
              read_folded_rows<R>(geometry, taps, plane, block.owned.end, i, splat<V>(fill), cells))
            return;
        }
        read_any_cells<T, R, K>(geometry, taps, plane, i, splat<V>(fill), cells);
      });
    }
  });
}

}  // namespace gridwarp::GRIDWARP_ISA
