// Gather, scatter and dot on lists of taps, with channels in the lanes.
#pragma once

#include "kernels.h"
#include "simd/half.h"
#include "simd/shuffle.h"

namespace gridwarp::GRIDWARP_ISA {

// Reads a pixel a vector at a time.
template <class T>
struct WidePixel {
  using Real = Sum<T>;
  using Value = Vec<Real>;
  static constexpr int STEP = LANES<Real>;
  T* data;

  INLINE WidePixel() = default;
  INLINE WidePixel(const Pixels& pixels, int64_t offset, int64_t first) {
    // Arithmetic in place of a choice, which the compiler would make a branch that mispredicts.
    const auto address = [](const void* at) INLINED { return std::uintptr_t(at); };
    const std::uintptr_t inside = address(pixels.data) + sizeof(T) * pixels.unit * offset;
    data = reinterpret_cast<T*>(inside ^ ((inside ^ address(pixels.spare)) & offset >> 63)) + first;
  }

  static INLINE WidePixel inside(const Pixels& pixels, int64_t offset, int64_t first) {
    WidePixel pixel;
    pixel.data = static_cast<T*>(pixels.data) + first + pixels.unit * offset;
    return pixel;
  }

  INLINE Value get(int64_t c) const { return load_values(data + c); }
  INLINE void set(int64_t c, Value value) const { store(data + c, value); }
  static INLINE Value spread(Real x) { return splat<Value>(x); }
  static INLINE Value add_product(Value a, Value b, Value sum) { return multiply_add(a, b, sum); }
};

// Reads a pixel a channel at a time, whatever the strides.
template <class T>
struct NarrowPixel {
  using Real = Sum<T>;
  using Value = Real;
  static constexpr int STEP = 1;
  T* data;
  int64_t stride;

  INLINE NarrowPixel() = default;
  INLINE NarrowPixel(const Pixels& pixels, int64_t offset, int64_t first)
      : data(WidePixel<T>(pixels, offset, 0).data), stride(pixels.channel_stride & ~offset >> 63) {
    data += first * stride;
  }

  INLINE Value get(int64_t c) const { return convert_value<Real>(data[c * stride]); }
  INLINE void set(int64_t c, Value value) const { data[c * stride] = value; }
  static INLINE Value spread(Real x) { return x; }
  static INLINE Value add_product(Value a, Value b, Value sum) { return a * b + sum; }
};

// The last vector of some channels. If they do not fill it, it starts early and overlaps.
template <class Pixel>
struct Tail {
  using V = typename Pixel::Value;
  int64_t start, overlap;

  // `place` is where it would start if it were full.
  INLINE Tail(int64_t channels, int64_t place)
      : start(min<int64_t>(place, channels - Pixel::STEP)), overlap(place - start) {}

  // `value` in the lanes that no earlier vector holds, and `old` in the others.
  INLINE V fresh(V value, V old) const {
    if constexpr (Pixel::STEP == 1) return value;
    else return iota<Mask<V>>() >= Element<Mask<V>>(overlap) ? value : old;
  }
};

// How far on in a list's arrays to prefetch: to a later query's pixel, or to a lone query's later
// tap.
constexpr int LEAD = 2;

// The start of a pixel. The offset may be any number.
template <class Pixel>
INLINE void fetch_pixel(const Pixels& pixels, int64_t offset) {
  const std::uintptr_t at =
      std::uintptr_t(pixels.data) + sizeof(*Pixel::data) * pixels.unit * offset;
  prefetch(at);
  if (Pixel::STEP > 1) prefetch(at + 64);
}

// Calls visit(n, first) for blocks of n = 8, 4, 2 or 1 steps, which stay in registers.
template <int Step, int N = 8, class Visit>
INLINE void for_each_block(int64_t first, int64_t channels, Visit visit) {
  for (; first + N * Step <= channels; first += N * Step)
    visit(std::integral_constant<int, N>{}, first);
  if constexpr (N > 1) for_each_block<Step, N / 2>(first, channels, visit);
}

// The gather or the scatter.
template <class Pixel, bool Scatters>
void weigh_each(const Pixels& image, const Lists& lists, const Vectors& vectors) {
  using Real = typename Pixel::Real;
  using V = typename Pixel::Value;
  const Pixels pixels = image;
  const int64_t queries = lists.queries, entries = queries * lists.taps;
  const int64_t* offsets = lists.offsets;
  const Real* shares = static_cast<const Real*>(lists.values);
  const int64_t padded = (pixels.channels + Pixel::STEP - 1) / Pixel::STEP * Pixel::STEP;
  for_each_block<Pixel::STEP>(0, padded, [&](auto steps, int64_t first) INLINED {
    constexpr int N = steps;
    const Tail<Pixel> tail(pixels.channels - first, (N - 1) * Pixel::STEP);
    const auto at = [&](int n) INLINED { return n < N - 1 ? n * Pixel::STEP : tail.start; };
    for (int64_t query = 0; query < queries; ++query) {
      Real* vector = static_cast<Real*>(vectors.data) + query * vectors.pitch + first;
      V held[N];
      UNROLL for (int n = 0; n < N; ++n) held[n] = load<V>(vector + at(n));
      for (int64_t i = query; i < entries; i += queries) {
        fetch_pixel<Pixel>(pixels, offsets[i + LEAD]);
        if (Scatters && offsets[i] < 0) continue;
        const Pixel pixel(pixels, offsets[i], first);
        const V share = Pixel::spread(shares[i]);
        V sums[N];
        UNROLL for (int n = 0; n < N; ++n) {
          const V value = pixel.get(at(n));
          if constexpr (!Scatters) held[n] = Pixel::add_product(share, value, held[n]);
          else sums[n] = Pixel::add_product(share, held[n], value);
          if (Scatters && n == N - 1) sums[n] = tail.fresh(sums[n], value);
        }
        // The tail goes first, so that the vector before it has the last word on their overlap.
        if constexpr (Scatters) {
          UNROLL for (int n = N - 1; n >= 0; --n) pixel.set(at(n), sums[n]);
        }
      }
      if (Scatters) continue;
      held[N - 1] = tail.fresh(held[N - 1], load<V>(vector + tail.start));
      UNROLL for (int n = N - 1; n >= 0; --n) store(vector + at(n), held[n]);
    }
  });
}

// The same for several queries, with one load of each pixel for all of them.
template <class Pixel, bool Scatters>
void weigh_shared(const Pixels& image, const Lists& given, void* const* vectors) {
  using Real = typename Pixel::Real;
  using V = typename Pixel::Value;
  constexpr int G = MAX_SHARERS, STEP = Pixel::STEP;
  const Pixels pixels = image;
  const Lists lists = given;
  for_each_block<STEP, 2>(0, pixels.channels, [&](auto steps, int64_t first) INLINED {
    constexpr int N = steps;
    const auto place = [&](int i) INLINED {
      return static_cast<Real*>(vectors[i / N]) + first + i % N * STEP;
    };
    V held[G * N];
    UNROLL for (int i = 0; i < G * N; ++i) held[i] = load<V>(place(i));
    const Real* shares = static_cast<const Real*>(lists.values);
    for (int64_t tap = 0; tap < lists.taps; ++tap, shares += G) {
      const Pixel pixel = Pixel::inside(pixels, lists.offsets[tap], first);
      prefetch(pixel.data, 2 * N * STEP);
      V values[N];
      UNROLL for (int n = 0; n < N; ++n) values[n] = pixel.get(n * STEP);
      UNROLL for (int i = 0; i < G * N; ++i) {
        const V share = splat<V>(shares[i / N]);
        if constexpr (Scatters) values[i % N] = multiply_add(share, held[i], values[i % N]);
        else held[i] = multiply_add(share, values[i % N], held[i]);
      }
      if constexpr (Scatters) {
        UNROLL for (int n = 0; n < N; ++n) pixel.set(n * STEP, values[n]);
      }
    }
    UNROLL for (int i = 0; i < G * N * !Scatters; ++i) store(place(i), held[i]);
  });
}

// Adds up the lanes of each of N vectors. `totals` has room for a whole number of vectors.
template <int N, class V, class Real>
INLINE void add_lanes(const V (&sums)[N], Real* totals) {
  if constexpr (std::is_same_v<V, Real>) {
    UNROLL for (int n = 0; n < N; ++n) totals[n] = sums[n];
  } else {
    UNROLL for (int first = 0; first < N; first += WIDTH<V>) {
      V rows[WIDTH<V>];
      UNROLL for (int n = 0; n < WIDTH<V>; ++n) rows[n] = first + n < N ? sums[first + n] : V{};
      store(totals + first, sum_rows(rows));
    }
  }
}

// G vectors against P pixels at a time, so that each load of a pixel serves G products. A product
// has the same bits for any G and P.
template <class Pixel, int G, int P>
void dot_lists(const Pixels& image, void* const* vectors, const int64_t* offsets, int64_t taps,
               int64_t step, void* results, int64_t dots_step) {
  using Real = typename Pixel::Real;
  using V = typename Pixel::Value;
  const Pixels pixels = image;
  const Real* queries[G];
  UNROLL for (int g = 0; g < G; ++g) queries[g] = static_cast<const Real*>(vectors[g]);
  Real* dots = static_cast<Real*>(results);
  const int64_t whole = pixels.channels / Pixel::STEP * Pixel::STEP;
  const Tail<Pixel> tail(pixels.channels, whole);
  for (int64_t tap = 0; tap < taps; tap += P) {
    Pixel block[P];
    UNROLL for (int p = 0; p < P; ++p) {
      const int64_t* offset = offsets + min(tap + p, taps - 1) * step;
      block[p] = Pixel(pixels, *offset, 0);
      if (G == 1) fetch_pixel<Pixel>(pixels, offset[LEAD]);
    }
    V sums[P * G];
    UNROLL for (V& sum : sums) sum = V{};
    int64_t c = 0;
    [[maybe_unused]] const auto* later =
        Pixel(pixels, offsets[min(tap + 2 * P, taps - 1) * step], 0).data;
    do {
      V values[P];
      // Along a row of a box, the pixels of a later round are adjacent.
      if constexpr (G > 1) prefetch(later, P * c), prefetch(later, P * c + 2 * Pixel::STEP);
      UNROLL for (int p = 0; p < P; ++p) values[p] = block[p].get(c);
      UNROLL for (int g = 0; g < G; ++g) {
        const V query = load<V>(queries[g] + c);
        UNROLL for (int p = 0; p < P; ++p) {
          sums[p * G + g] = Pixel::add_product(query, values[p], sums[p * G + g]);
        }
      }
    } while ((c += Pixel::STEP) < whole);
    if (G == 1 && whole < pixels.channels) {  // several queries always take whole vectors
      const V query = load<V>(queries[0] + tail.start);
      UNROLL for (int p = 0; p < P; ++p) {
        sums[p] = tail.fresh(Pixel::add_product(query, block[p].get(tail.start), sums[p]), sums[p]);
      }
    }
    Real totals[P * G + MAX_LANES];
    add_lanes(sums, totals);
    UNROLL for (int p = 0; p < P; ++p) {
      if (tap + p < taps)
        __builtin_memcpy(dots + (tap + p) * dots_step, totals + p * G, G * sizeof(Real));
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
