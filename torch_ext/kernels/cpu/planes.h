// Reading cells with points in the lanes, one channel's plane at a time.
#pragma once

#include "cell.h"
#include "simd/gather.h"

namespace gridwarp::GRIDWARP_ISA {

// Fetches part of the next plane at each step, so that scattered taps find it in the cache.
class Prefetcher {
 public:
  static constexpr int LINE = 64;

  template <class T>
  INLINE Prefetcher(const T* plane, const Block& block, int64_t steps)
      : next_(reinterpret_cast<std::uintptr_t>(plane) +
              (block.channel_stride + block.prefetch.begin) * sizeof(T)) {
    const int64_t bytes = (block.prefetch.end - block.prefetch.begin) * sizeof(T);
    step_ = bytes > 0 ? bytes / steps + 1 : 0;
  }

  INLINE void step() {
    for (int64_t ahead = 0; ahead < step_; ahead += LINE)
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + ahead), 0, 2);
    next_ += step_;
  }

 private:
  std::uintptr_t next_;
  int64_t step_;
};

// The cells of any points from i on.
template <class T, int R, int K, class V>
NOINLINE void read_any_cells(const Geometry& geometry, const Taps& taps, const T* plane, int64_t i,
                             V (&cells)[TAPS<R, K>]) {
  using I = Indices<V>;
  const Table<Sum<T>, K> table(taps);
  const I corners = load<I>(table.corners + i);
  if (!sign_bits(corners)) {
    Index places[WIDTH<V>];
    store(places, corners);
#pragma GCC unroll 2
    for (int tap = 0; tap < TAPS<R, K>; ++tap)
      cells[tap] = gather(plane + geometry.tap_offsets[tap], places);
    return;
  }
  const V outside = splat<V>(geometry.outside);
  if (all(corners == LOST)) {
    for (V& cell : cells) cell = outside;
    return;
  }
  I offsets[TAPS<R, K>];
  Index places[TAPS<R, K>][WIDTH<V>];
  broken_offsets<R>(table, i, offsets);
  for (int tap = 0; tap < TAPS<R, K>; ++tap) {
    offsets[tap] = corners < 0 ? offsets[tap] : corners + Index(geometry.tap_offsets[tap]);
    store(places[tap], max(offsets[tap], I{}));
  }
  for (int tap = 0; tap < TAPS<R, K>; ++tap)
    cells[tap] = select(offsets[tap] < 0, outside, gather(plane, places[tap]));
}

// Calls visit(i, cell, whole) for each vector of points: cell(tap) is that tap's pixels, and
// `whole` promises that no point is lost.
template <class T, int R, int K, class Visit>
INLINE void for_each_vector(const Geometry& geometry, const Taps& taps, const Block& block,
                            const T* plane, Visit visit) {
  using V = Vec<Sum<T>>;
  constexpr int ROWS = TAPS<R, K> / K;
  const Index* const corners = static_cast<const Index*>(taps.corners);
  const int64_t count = taps.count;
  const unsigned strided = geometry.tap_offsets[1] != 1;
  const T* rows[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) rows[row] = plane + geometry.tap_offsets[row * K];
  Prefetcher prefetcher(plane, block, count / WIDTH<V> + 1);

  for (int64_t i = 0; i < count; i += WIDTH<V>) {
    prefetcher.step();
    if (__builtin_expect(sign_bits(load<Indices<V>>(corners + i)) | strided, false)) {
      V cells[TAPS<R, K>];
      read_any_cells<T, R, K>(geometry, taps, plane, i, cells);
      visit(i, [&](int tap) INLINED { return cells[tap]; }, false);
      continue;
    }
    V cells[TAPS<R, K>];
#pragma GCC unroll 4
    for (int tap = 0; tap < TAPS<R, K>; tap += 2)
      gather_pairs(rows[tap / K] + tap % K, corners + i, cells[tap], cells[tap + 1]);
    visit(i, [&](int tap) INLINED { return cells[tap]; }, true);
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
