// Finding cells with channels in the lanes, one point at a time.
#pragma once

#include "cell.h"

namespace gridwarp::GRIDWARP_ISA {

// Whether a push may write all of a cell, or some of it. I is a vector of indices or a single one.
template <class I>
struct Ownership {
  I begin, end, reach;

  INLINE Ownership(const Range& owned, const Geometry& geometry)
      : begin(Index(owned.begin) - I{}),
        end(Index(owned.end) - I{}),
        reach(Index(geometry.reach) - I{}) {}

  INLINE auto owns(I offset) const { return (offset >= begin) & (offset < end); }
  INLINE auto owns_box(I corner) const { return (corner >= begin) & (corner < end - reach); }
  INLINE auto touches(I corner, I state) const {
    return (state == FOLDED) | ((state != LOST) & (corner >= begin - reach) & (corner < end));
  }
};

template <int R, class Real, int K, class T>
NOINLINE void find_pixels(const Geometry& geometry, Table<Real, K> table, int64_t i,
                          Ownership<Index> ownership, T* image, T* spare, T** pixels) {
  repeat<TAPS<R, K>, SMALL<R, K>>([&](int tap) INLINED {
    const Index offset = tap_offset<R, Index>(geometry, table, i, tap);
    pixels[tap] = ownership.owns(offset) ? image + offset : spare;
  });
}

// Calls visit(i, pixels) for each point from `begin` to `end` that is not lost, and skip(i) for
// the rest. Taps outside the image, or for a push outside what it owns, point at the spare pixel.
template <int R, bool Pushes, class T, class Real, int K, class Visit, class Skip>
INLINE void for_each_point(const Geometry& geometry, const Table<Real, K>& table,
                           const Block& block, int64_t begin, int64_t end, Visit visit, Skip skip) {
  constexpr int N = TAPS<R, K>;
  T* const image = static_cast<T*>(block.image);
  T* const spare = static_cast<T*>(block.spare_pixel);
  const Ownership<Index> ownership(block.owned, geometry);
  const Ahead ahead = block.ahead;
  for (int64_t i = begin; i < end; ++i) {
    prefetch(ahead.address + unsigned(i) % MAX_LANES * ahead.second +
             unsigned(i) / MAX_LANES * ahead.step);
    const Index corner = table.corners[i], state = table.states[i];
    T* pixels[N];
    if (__builtin_expect(unsigned(state) < FOLDED && (!Pushes || ownership.owns_box(corner)),
                         true)) {
      repeat<N, N <= 16>([&](int tap) INLINED {
        pixels[tap] = image + corner + (tap ? geometry.tap_offsets[tap] : 0);
      });
      if (K == 2 && state != WHOLE) {
        UNROLL for (int tap = 0; tap < N; ++tap) {
          pixels[tap] = state & outside_bits<R, K>(tap) ? spare : pixels[tap];
        }
      }
    } else if (Pushes ? ownership.touches(corner, state) : state != LOST) {
      T* found[N];
      find_pixels<R>(geometry, table, i, ownership, image, spare, found);
      repeat<N, N <= 16>([&](int tap) INLINED { pixels[tap] = found[tap]; });
    } else {
      skip(i);
      continue;
    }
    visit(i, pixels);
  }
}

// Prefetches the pixels and samples that the same channels will need some points later.
template <class T, class Real, int N>
INLINE void fetch_lead(T* (&pixels)[N], const Real* sample, int64_t c, int64_t lead) {
  prefetch(pixels[N - 1] + c, lead);
  if (N == 8) prefetch(pixels[N / 2 - 1] + c, lead);
  prefetch(sample + c, SAMPLES_LEAD);
}

// Calls visit(c, fresh) for each vector of channels, of which there is at least one. The last may
// overlap the one before it, so the mask `fresh` marks the lanes that were not visited yet.
template <class V, class Visit>
INLINE void for_each_channel_vector(int64_t channels, Visit visit) {
  const int64_t last = channels - WIDTH<V>;
  Mask<V> fresh = ~Mask<V>{};
  for (int64_t c = 0;;) {
    visit(c, fresh);
    c += WIDTH<V>;
    if (c <= last) continue;
    if (__builtin_expect(c == channels, true)) break;
    fresh = iota<Mask<V>>() >= Element<Mask<V>>(c - last);
    c = last;
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
