// Pull from a channels-last picture of two to four channels. Each pixel takes one load and four
// lanes, a quad, so a vector holds the samples of several points.
#include "cell.h"
#include "simd/shuffle.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

constexpr int POINTS = LANES<float>, QUADS = POINTS / 4;
using Quad = Vec<float, 4>;

// Fills each quad with its own lane `Turn`. So four turns serve a vector of points.
template <int Turn>
struct Spread {
  static constexpr int source(int lane, int) { return lane / 4 * 4 + Turn; }
};

template <int Q>
struct TakeQuad {
  static constexpr int source(int lane, int width) { return lane + (lane / 4 == Q) * width; }
};

// The vector whose quad q is that of whole(q).
template <int Q = QUADS - 1, class Whole>
INLINE Words join_quads(Whole whole) {
  if constexpr (Q == 0) return whole(0);
  else return shuffle<TakeQuad<Q>>(join_quads<Q - 1>(whole), whole(Q));
}

// Fills each quad with the eight bytes at address(q), twice.
template <class Address>
INLINE Words spread_pairs(Address address) {
#ifdef __AVX512F__  // GCC would shuffle, which only one port can do
  const auto pair = [&](int q) INLINED { return splat<Vec<double, 2>>(load<double>(address(q))); };
  __m512d pairs = _mm512_broadcastsd_pd(pair(0));
  UNROLL for (int q = 1; q < QUADS; ++q) pairs =
      _mm512_mask_broadcastsd_pd(pairs, 3 << 2 * q, pair(q));
  return Words(pairs);
#else
  return join_quads([&](int q) INLINED {
    return Words(splat<Vec<std::uint64_t>>(load<std::uint64_t>(address(q))));
  });
#endif
}

struct PairUp {
  static constexpr int source(int lane, int) { return lane / 4 * 4 + lane % 4 / 2; }
};

// Four elements from each pixel(q). Those past its channels are read too, and never used.
template <class T, class Pixel>
INLINE Floats load_quads(Pixel pixel) {
  const Words bits = iota<Words>() * unsigned(8 * sizeof(T)) % 32;
  if constexpr (sizeof(T) == 1) {
    const auto bytes = [&](int q) INLINED { return splat<Words>(load<std::uint32_t>(pixel(q))); };
    return widen<T>(join_quads(bytes) >> bits);
  } else if constexpr (sizeof(T) == 2) {
    const Words pairs = spread_pairs(pixel);
    return widen<T>(shuffle<PairUp>(pairs, pairs) >> bits);
  } else {
    return load_groups<Floats>(pixel);
  }
}

// Reads the pixels of whole cells. Where bytes can be shuffled, two narrow pixels that lie side
// by side take one load, of PAIR elements.
template <class T>
class PairReader {
 public:
  static constexpr int PAIR = 8;

  INLINE explicit PairReader(int step) : step_(step) {
    constexpr unsigned BYTES = sizeof(T) == 1 ? 0x80808000 : 0x80800100;
    UNROLL for (int side = 0; side < 2; ++side) {
      const Words first = (iota<Words>() % 4 + unsigned(side * step)) * unsigned(sizeof(T));
      picks_[side] = first * (sizeof(T) == 1 ? 1 : 0x101) + BYTES;
    }
  }

  // From each left(q), that pixel's quad, or with a `side` of 1 the next one's.
  template <class Pixel>
  INLINE Floats read(Pixel left, int side) const {
#ifdef SHUFFLES_BYTES
    if constexpr (IS_NARROW<T>) {
      Words bytes;
      if constexpr (sizeof(T) == 1) {
        bytes = spread_pairs(left);
      } else {
        bytes = Words(load_groups<Floats>(
            [&](int q) INLINED { return reinterpret_cast<const float*>(left(q)); }));
      }
      const Words values = shuffle_bytes(bytes, picks_[side]);
      return IS_HALF<T> || std::is_signed_v<std::underlying_type_t<T>>
                 ? widen<T>(values)
                 : convert<float>(Ints(values));
    }
#endif
    return load_quads<T>([&](int q) INLINED { return left(q) + side * step_; });
  }

 private:
  int64_t step_;
  Words picks_[2];  // which byte of a pair each byte of a quad takes, or 0x80 for none
};

// Blends cell(turn, tap) for the points from i on, and stores their samples. Each store runs over
// into the next point's place, so they go in order.
template <class T, int K, class Cell, class Finish>
INLINE void blend_points(Weights<Floats, 2, K>& weights, const Table<float, K>& table, int64_t i,
                         float* samples, int64_t channels, Cell cell, Finish finish) {
  const auto blend = [&](auto turn) INLINED {
    const auto spread = [](auto x) INLINED { return shuffle<Spread<decltype(turn)::value>>(x, x); };
    weights.read_with(table,
                      [&](const float* row) INLINED { return spread(load<Floats>(row + i)); });
    const auto quads = [&](int tap) INLINED { return cell(turn, tap); };
    return finish(weights.blend(quads), spread);
  };
  using std::integral_constant;
  const Floats turns[] = {blend(integral_constant<int, 0>{}), blend(integral_constant<int, 1>{}),
                          blend(integral_constant<int, 2>{}), blend(integral_constant<int, 3>{})};
  UNROLL for (int point = 0; point < POINTS; ++point) {
    const Floats both = turns[point % 4];
    store(samples + point * channels,
          generate<Quad>([&](int lane) INLINED { return both[point / 4 * 4 + lane]; }));
  }
}

// What the points near an edge read in place of a pixel of the image.
template <class T>
struct Substitutes {
  T outside[4];
  T last[4];  // a copy of the last pixel, after which no memory may be read
  Floats lost;
};

template <class T, int K>
NOINLINE void pull_edge(const Geometry& geometry, const Taps& taps, const Block& block,
                        const Substitutes<T>& substitutes, int64_t i, float* samples) {
  const Table<float, K> table(taps);
  const Ints lost = convert<std::int32_t>(load<Indices<Floats>>(table.states + i) == LOST);
  if (all(lost)) {
    for (int point = 0; point < POINTS; ++point)
      store(samples + point * block.channels, load<Quad>(&substitutes.lost));
    return;
  }
  const T* const image = static_cast<const T*>(block.image);
  const Index last = block.owned.end - 1;
  const T* pixels[K * K][POINTS];
  NO_UNROLL for (int tap = 0; tap < K * K; ++tap) {
    const auto offsets = tap_offset<2, Indices<Floats>>(geometry, table, i, tap);
    UNROLL for (int point = 0; point < POINTS; ++point) {
      const Index offset = offsets[point];
      const T* const inside = offset == last ? substitutes.last : image + offset;
      pixels[tap][point] = offset < 0 ? substitutes.outside : inside;
    }
  }
  Weights<Floats, 2, K> weights(geometry);
  blend_points<T>(
      weights, table, i, samples, block.channels,
      [&](int turn, int tap) INLINED {
        return load_quads<T>([&](int q) INLINED { return pixels[tap][4 * q + turn]; });
      },
      [&](Floats sample, auto spread) INLINED { return spread(lost) ? substitutes.lost : sample; });
}

// Fetches pixels before they are read, and the lines that the staged samples will be written to.
template <class T>
class Prefetcher {
 public:
  INLINE Prefetcher(const Geometry& geometry, const Taps& taps, const Block& block)
      : image_(static_cast<const T*>(block.image)),
        corners_(static_cast<const Index*>(taps.corners)),
        count_(taps.count),
        columns_(taps.columns ? taps.columns : count_),
        reach_(geometry.reach),
        // The next tile's pixels lie as far on as this tile's first row is long.
        lead_(reach_ + (taps.columns ? corners_[columns_ - 1] - corners_[0] : block.lead)),
        row_(block.ahead),
        written_(row_.address) {
    const auto far = [&](int64_t point) INLINED {
      return point < count_ && abs<int64_t>(corners_[point] - corners_[0]) > 3 * reach_;
    };
    sparse_ = far(1) || far(columns_);
  }

  // For each vector of points in turn.
  INLINE void step(int64_t i) {
    prefetch(written_);
    if (sizeof(T) == 4) prefetch(written_ + 64);
    written_ += row_.step;
    if ((column_ += POINTS) >= columns_) column_ = 0, written_ = row_.address += row_.second;

    constexpr int SOON = 32;  // points
    if (!sparse_) {
      UNROLL for (int p = 0; p < POINTS; p += 2) prefetch(image_ + corners_[i + p], lead_);
    } else if (i + SOON + POINTS <= count_) {
      UNROLL for (int p = SOON; p < SOON + POINTS; ++p) {
        prefetch(image_, corners_[i + p]);
        prefetch(image_, corners_[i + p] + reach_);
      }
    }
  }

 private:
  const T* const image_;
  const Index* const corners_;
  const int64_t count_, columns_, reach_, lead_;
  Ahead row_;
  std::uintptr_t written_;
  int64_t column_ = 0;
  bool sparse_;  // neighbouring points share no lines, so no guess would hit theirs
};

// The samples are staged, with room after them. Every stride of the image is 0 or at least the
// number of channels, so only its last pixel is within a quad of its end. Along a row it is at most
// 4, so that one load holds a pair.
template <class T, int K>
void pull_quads(const Geometry& geometry, const Taps& taps, const Block& block) {
  using I = Indices<Floats>;
  const Table<float, K> table(taps);
  const T* const image = static_cast<const T*>(block.image);
  const int64_t channels = block.channels, last = block.owned.end - 1;
  Substitutes<T> substitutes = {};
  for (int c = 0; c < channels; ++c) {
    substitutes.outside[c] =
        convert_value<T>(float(block.fills ? block.fills[c].value : geometry.outside));
    substitutes.last[c] = image[last + c];
    for (int q = 0; q < QUADS; ++q)
      substitutes.lost[4 * q + c] = block.fills ? block.fills[c].value : geometry.lost;
  }

  Weights<Floats, 2, K> weights(geometry);
  const T* starts[K * K / 2];
  UNROLL for (int tap = 0; tap < K * K; tap += 2) starts[tap / 2] =
      image + geometry.tap_offsets[tap];
  const PairReader<T> reader(geometry.tap_offsets[1]);
  const Index limit = last - geometry.reach - reader.PAIR;
  Prefetcher<T> prefetcher(geometry, taps, block);
  float* samples = static_cast<float*>(block.samples.data);
  for (int64_t i = 0; i < table.count; i += POINTS, samples += POINTS * channels) {
    prefetcher.step(i);
    if (!all((load<I>(table.states + i) == WHOLE) & (load<I>(table.corners + i) < limit))) {
      pull_edge<T, K>(geometry, taps, block, substitutes, i, samples);
      continue;
    }
    blend_points<T>(
        weights, table, i, samples, channels,
        [&](int turn, int tap) INLINED {
          const auto left = [&](int q) INLINED {
            return starts[tap / 2] + table.corners[i + 4 * q + turn];
          };
          return reader.read(left, tap % 2);
        },
        [](Floats sample, auto) INLINED { return sample; });
  }
}

}  // namespace

Kernel quad_pull(const Variant& variant) {
  const auto choose = [&](auto pixel) -> Kernel {
    using T = decltype(pixel);
    return variant.taps_per_axis == 2 ? pull_quads<T, 2> : pull_quads<T, 4>;
  };
  if (is_integer(variant.image)) return with_integer_type(variant.image, choose);
  if (variant.image == Dtype::float32) return choose(float{});
  return variant.image == Dtype::float16 ? choose(Float16{}) : choose(BFloat16{});
}

}  // namespace gridwarp::GRIDWARP_ISA
