// Reading cells with points in the lanes, from each channel's plane in turn.
#pragma once

#include "cell.h"
#include "simd/gather.h"

namespace gridwarp::GRIDWARP_ISA {

// One of a block's channels.
template <class Pixel, class Sample>
struct Plane {
  Pixel* pixels;
  Sample* samples;

  INLINE Plane(const Block& block, int64_t c)
      : pixels(static_cast<Pixel*>(block.image) + c * block.channel_stride),
        samples(static_cast<Sample*>(block.samples.data) + c * block.samples.channel_stride) {}
};

// The first point of each vector in a list.
struct Starts : List {
  INLINE const std::int32_t* begin() const { return starts; }
  INLINE const std::int32_t* end() const { return starts + count; }
};

// Prefetches the pixels and samples that later vectors will need.
template <int R>
class Walker {
 public:
  INLINE Walker(const Geometry& geometry, const Taps& taps, const Block& block, int64_t item)
      : corners_(static_cast<const Index*>(taps.corners)),
        item_(item),
        far_((geometry.reach + block.lead) * item),
        near_(far_ - geometry.axes[0].stride * item),
        ahead_(block.ahead) {}

  // For each vector in turn, with its first point.
  template <class Sample>
  INLINE void step(const void* plane, const Sample* samples, int64_t i) {
    prefetch(ahead_.address);
    prefetch(ahead_.address + ahead_.second);
    ahead_.address += ahead_.step;
    prefetch(samples + i, SAMPLES_LEAD);
    const char* const corner = static_cast<const char*>(plane) + corners_[i] * item_;
    prefetch(corner, far_);
    if (R == 3) prefetch(corner, near_);
  }

  INLINE void skip(List vectors) { ahead_.address += vectors.count * ahead_.step; }

 private:
  const Index* const corners_;
  const int64_t item_;        // the bytes of a pixel
  const int64_t far_, near_;  // from a corner to what its last two slices will need a few rows on
  Ahead ahead_;
};

template <class T, int K>
constexpr bool READS_FOURS = TUNED && K == 4 && std::is_same_v<T, float>;

// Reads folded cells of four taps a row at a time, from an image whose last axis is contiguous. A
// row's taps are among four neighbours unless they wrap around. If they do, or if those neighbours
// would pass the image's end at `span`, it declines.
template <int R>
NOINLINE bool read_folded_rows(const Geometry& geometry, const Taps& taps, const void* plane,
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
    gather_fours(static_cast<const float*>(plane), places, near);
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

// Reads `count` taps at their `offsets`, which are null if every cell is whole.
template <class T, class V = Vec<Sum<T>>>
void read_taps(const Geometry& geometry, const void* pixels, const Index* corners,
               const Indices<V>* offsets, int count, V outside, V* cells) {
  const T* const plane = static_cast<const T*>(pixels);
  if (!offsets) {
    int64_t places[WIDTH<V>];
    UNROLL for (int lane = 0; lane < WIDTH<V>; ++lane) places[lane] = corners[lane];
    for (int tap = 0; tap < count; ++tap)
      cells[tap] = gather(plane + geometry.tap_offsets[tap], places);
    return;
  }
  for (int tap = 0; tap < count; ++tap) {
    Index places[WIDTH<V>];
    store(places, max(offsets[tap], Indices<V>{}));
    cells[tap] = select(offsets[tap] < 0, outside, gather(plane, places));
  }
}

// The general, slow way to visit a channel's cells: any states, any strides. Only `read` knows the
// type of the pixels, so this is compiled once for all of them.
template <class Visitor, int R, int K, class Real>
NOINLINE void visit_any_cells(const Geometry& geometry, const Taps& taps, const Block& block,
                              int64_t c, const void* plane, Real* samples, List vectors,
                              Walker<R> walker, decltype(read_taps<Real>) read) {
  using V = Vec<Real>;
  using I = Indices<V>;
  constexpr int N = TAPS<R, K>;
  const Table<Real, K> table(taps);
  const V outside = splat<V>(block.fills ? block.fills[c].value : geometry.outside);
  Visitor visitor = {geometry, block, table};
  V cells[N];
  const auto read_cells = [&](int64_t i) INLINED {
    if constexpr (READS_FOURS<Real, K>) {
      const bool has_rows = read == read_taps<float> && geometry.tap_offsets[1] == 1;
      if (has_rows &&
          read_folded_rows<R>(geometry, taps, plane, block.owned.end, i, outside, cells))
        return;
    }
    const I states = load<I>(table.states + i);
    if (all(states == WHOLE)) {
      read(geometry, plane, table.corners + i, nullptr, N, outside, cells);
    } else if (all(states == LOST)) {
      for (V& cell : cells) cell = outside;
    } else {
      I offsets[N];
      for (int tap = 0; tap < N; ++tap) offsets[tap] = tap_offset<R, I>(geometry, table, i, tap);
      read(geometry, plane, nullptr, offsets, N, outside, cells);
    }
  };
  for (const int64_t i : Starts{vectors}) {
    walker.step(plane, samples, i);
    read_cells(i);
    visitor.visit(samples, c, i, cells, true);
  }
}

// Reads boxes for which `reads_pairs` holds.
template <int R, int K, class T, class V>
INLINE void read_rows(const T* const* rows, const Index* corners, V* cells) {
  repeat<TAPS<R, K> / K, SMALL<R, K>>([&](int row) INLINED {
    if constexpr (READS_FOURS<T, K>) return gather_fours(rows[row], corners, cells + row * K);
    UNROLL for (int k = 0; k < K; k += 2) {
      const bool is_late = K == 4 ? k > 0 : row >= TAPS<R, K> / K / 2;
      gather_pairs(rows[row] + k, corners, cells[row * K + k], cells[row * K + k + 1], is_late);
    }
  });
}

// Calls a Visitor's visit(samples, c, i, cells, edge) for each channel and each vector of points
// from i on. Only with `edge` may points be lost, or the vector not full. The loops are written
// out, since GCC optimizes a body anew at each level of lambdas that it is inlined through.
template <class Visitor, class T, int R, int K>
void for_each_cell(const Geometry& geometry, const Taps& taps, const Block& block) {
  using Real = Sum<T>;
  using V = Vec<Real>;
  constexpr int N = TAPS<R, K>;
  constexpr bool FAST_PATHS = TUNED && K == 2 && !IS_HALF<T>;
  const Table<Real, K> table(taps);
  const bool adjacent = TUNED && reads_pairs<T, R, K>(geometry), boxed = geometry.boxed;
  Walker<R> walker(geometry, taps, block, sizeof(T));
  Visitor visitor = {geometry, block, table};
  const auto visit_any = [&](int64_t c, const T* plane, Real* samples, List vectors) INLINED {
    if (!vectors.count) return;
    visit_any_cells<Visitor, R, K>(geometry, taps, block, c, plane, samples, vectors, walker,
                                   read_taps<T>);
    walker.skip(vectors);
  };

  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, samples] = Plane<const T, Real>(block, c);
    const T* rows[N / K];
    UNROLL_4 for (int row = 0; row < N / K; ++row) {
      rows[row] = plane + (row ? geometry.tap_offsets[row * K] : 0);
    }
    V cells[N];

    if constexpr (TUNED && K == 2) {
      for (const int64_t i : Starts{taps.runs}) {
        walker.step(plane, samples, i);
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = load_values(rows[tap / K] + table.corners[i] + tap % K);
        }
        visitor.visit(samples, c, i, cells, false);
      }
    }
    if (adjacent) {
      for (const int64_t i : Starts{taps.wholes}) {
        walker.step(plane, samples, i);
        read_rows<R, K>(rows, table.corners + i, cells);
        visitor.visit(samples, c, i, cells, false);
      }
    } else if (FAST_PATHS) {
      for (const int64_t i : Starts{taps.wholes}) {
        walker.step(plane, samples, i);
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = gather(plane + geometry.tap_offsets[tap], table.corners + i);
        }
        visitor.visit(samples, c, i, cells, false);
      }
    } else {
      visit_any(c, plane, samples, taps.wholes);
    }
    if (FAST_PATHS && adjacent && boxed) {
      const V outside = splat<V>(block.fills ? block.fills[c].value : geometry.outside);
      for (const int64_t i : Starts{taps.edges}) {
        walker.step(plane, samples, i);
        const auto states = load<Indices<V>>(table.states + i);
        read_rows<R, K>(rows, table.corners + i, cells);
        UNROLL for (int tap = 0; tap < N; ++tap) {
          cells[tap] = select((states & outside_bits<R, K>(tap)) == 0, cells[tap], outside);
        }
        visitor.visit(samples, c, i, cells, true);
      }
    } else {
      visit_any(c, plane, samples, taps.edges);
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
