// Finding cells with channels in the lanes, one point at a time.
#pragma once

#include "cell.h"

namespace gridwarp::GRIDWARP_ISA {

// Whether a push may write all of a cell, a part of it or none. I is a vector or a single index.
template <class I>
struct Ownership {
  I begin, end, reach;

  INLINE Ownership(const Range& owned, int64_t last_tap)
      : begin(Index(owned.begin) - I{}), end(Index(owned.end) - I{}), reach(Index(last_tap) - I{}) {}

  INLINE auto owns(I offset) const { return (offset >= begin) & (offset < end); }
  INLINE auto owns_cell(I corner) const { return (corner >= begin) & (corner < end - reach); }
  INLINE auto touches_cell(I corner) const {
    return (corner == BROKEN) | ((corner >= 0) & (corner >= begin - reach) & (corner < end));
  }
};

// Points each tap of a cell that is not lost at its pixel, or at `spare` if that is not owned.
template <int R, class Real, int K>
INLINE void find_pixels(const Geometry& geometry, const Table<Real, K>& table, int64_t i,
                        const Ownership<Index>& ownership, Real* image, Real* spare,
                        Real* (&pixels)[TAPS<R, K>]) {
  const Index corner = table.corners[i];
  Index offsets[TAPS<R, K>];
  if (K > 1 && corner == BROKEN) {
    broken_offsets<R>(table, i, offsets);
  } else {
    UNROLL for (int tap = 0; tap < TAPS<R, K>; ++tap) {
      offsets[tap] = corner + geometry.tap_offsets[tap];
    }
  }
  UNROLL for (int tap = 0; tap < TAPS<R, K>; ++tap) {
    pixels[tap] = ownership.owns(offsets[tap]) ? image + offsets[tap] : spare;
  }
}

// Calls visit(i, pixels) for each point from `begin` to `end` that touches an owned pixel, and
// skip(i) for the rest.
template <int R, class Real, int K, class Visit, class Skip>
INLINE void for_each_point(const Geometry& geometry, const Table<Real, K>& table,
                           const Block& block, int64_t begin, int64_t end, Visit visit, Skip skip) {
  Real* const image = static_cast<Real*>(block.image);
  Real* const spare = static_cast<Real*>(block.spare_pixel);
  const Ownership<Index> ownership(block.owned, geometry.tap_offsets[TAPS<R, K> - 1]);
  for (int64_t i = begin; i < end; ++i) {
    const Index corner = table.corners[i];
    Real* pixels[TAPS<R, K>];
    if (__builtin_expect(ownership.owns_cell(corner), true)) {
      UNROLL for (int tap = 0; tap < TAPS<R, K>; ++tap) {
        pixels[tap] = image + corner + (tap ? geometry.tap_offsets[tap] : 0);
      }
    } else if (ownership.touches_cell(corner)) {
      find_pixels<R>(geometry, table, i, ownership, image, spare, pixels);
    } else {
      skip(i);
      continue;
    }
    visit(i, pixels);
  }
}

// Calls visit(c, fresh) for vectors that cover at least one vector's worth of channels. The last
// may overlap the one before it; fresh(values) then zeroes the lanes that were already visited.
template <class V, class Visit>
INLINE void for_each_channel_vector(int64_t channels, Visit visit) {
  int64_t c = 0;
  do {
    visit(c, [](V values) INLINED { return values; });
    c += WIDTH<V>;
  } while (c + WIDTH<V> <= channels);
  if (__builtin_expect(c < channels, false)) {
    const Mask<V> seen = iota<V>() < Element<V>(c + WIDTH<V> - channels);
    visit(channels - WIDTH<V>, [&](V values) INLINED { return seen ? V{} : values; });
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
