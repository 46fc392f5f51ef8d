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

// The vector whose quad q is that of whole(q).
template <class Whole>
INLINE Words join_quads(Whole whole) {
  Words joined = whole(0);
  UNROLL for (int q = 1; q < QUADS; ++q) joined = iota<Ints>() >= 4 * q ? whole(q) : joined;
  return joined;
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
    const Words pairs = join_quads([&](int q) INLINED {
      return Words(splat<Vec<std::uint64_t>>(load<std::uint64_t>(pixel(q))));
    });
    return widen<T>(shuffle<PairUp>(pairs, pairs) >> bits);
  } else {
    return load_groups<Floats>(pixel);
  }
}

// Calls cell(point, tap) for the pixels of the points from i on, and stores their samples. Each
// store runs over into the next point's place, so they go in order.
template <class T, int K, class Cell, class Finish>
INLINE void blend_points(Weights<Floats, 2, K>& weights, const Table<float, K>& table, int64_t i,
                         float* samples, int64_t channels, Cell cell, Finish finish) {
  const auto blend = [&](auto turn) INLINED {
    const auto spread = [](auto x) INLINED { return shuffle<Spread<decltype(turn)::value>>(x, x); };
    weights.read_with(table,
                      [&](const float* row) INLINED { return spread(load<Floats>(row + i)); });
    const auto quads = [&](int tap) INLINED {
      return load_quads<T>([&](int q) INLINED { return cell(4 * q + turn, tap); });
    };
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
      [&](int point, int tap) INLINED { return pixels[tap][point]; },
      [&](Floats sample, auto spread) INLINED { return spread(lost) ? substitutes.lost : sample; });
}

// The samples are staged, with room after them. Every stride of the image is 0 or at least the
// number of channels, so only its last pixel is within a quad of its end.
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
  const T* starts[K * K];
  UNROLL for (int tap = 0; tap < K * K; ++tap) starts[tap] = image + geometry.tap_offsets[tap];
  const Index limit = last - geometry.reach;
  float* samples = static_cast<float*>(block.samples.data);
  for (int64_t i = 0; i < table.count; i += POINTS, samples += POINTS * channels) {
    if (!all((load<I>(table.states + i) == WHOLE) & (load<I>(table.corners + i) < limit))) {
      pull_edge<T, K>(geometry, taps, block, substitutes, i, samples);
      continue;
    }
    blend_points<T>(
        weights, table, i, samples, channels,
        [&](int point, int tap) INLINED { return starts[tap] + table.corners[i + point]; },
        [](Floats sample, auto) INLINED { return sample; });
  }
}

}  // namespace

Kernel quad_pull(const Variant& variant) {
  const auto choose = [&](auto pixel) -> Kernel {
    using T = decltype(pixel);
    return variant.taps_per_axis == 2 ? pull_quads<T, 2> : pull_quads<T, 4>;
  };
  return is_integer(variant.image) ? with_integer_type(variant.image, choose) : choose(float{});
}

}  // namespace gridwarp::GRIDWARP_ISA
