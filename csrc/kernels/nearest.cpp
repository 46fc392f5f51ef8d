// Nearest: finding each point's pixel with no branch, and copying it or adding to it. A copy takes
// unsigned integers U, so that it is exact for every type.
#include "direct/points.h"
#include "pixels.h"
#include "planes.h"
#include "taps.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

// Rounds coordinates to whole pixels, and notes the odd ones.
template <class V, int R>
class Rounder {
 public:
  INLINE explicit Rounder(const Geometry& geometry)
      : geometry_(geometry),
        normalized_(geometry.normalized),
        rounds_once_(R < 3 && geometry.rounds_once),
        ties_up_(geometry.axes[0].ties_up) {
    UNROLL for (int a = 0; a < R; ++a) {
      rulers_[a].set(geometry, geometry.axes[a]);
      mirrors_[a] = geometry.axes[a].padding == Padding::reflection;
    }
  }

  // Only the first `count` lanes need hold points.
  INLINE void round(V (&x)[R], int64_t count) {
    if (normalized_) {
      UNROLL for (int a = 0; a < R; ++a) x[a] = rulers_[a].to_pixels(x[a], rounds_once_);
      add_squares(x, count, squares_);
    }
    UNROLL for (int a = 0; a < R; ++a) {
      if (mirrors_[a]) x[a] = mirrored(x[a], a);
      x[a] = first_pixel<1>(x[a], ties_up_);
    }
  }

  INLINE void finish(const Taps& taps) const {
    report(taps, ODD_COORDINATE, is_odd_square(squares_));
  }

 private:
  // One that is lost becomes NaN.
  INLINE V mirrored(V x, int a) const {
    const Ruler<V, 1>& ruler = rulers_[a];
    const V nudged = (x + ruler.nudge) - ruler.nudge;
    if (all((nudged >= ruler.low) & (nudged < ruler.high))) return nudged;
    const Axis& axis = geometry_.axes[a];
    V direction;
    const V folded = fold_coordinate<1>(x, axis, geometry_.align_corners, direction);
    return V(Mask<V>(folded) | ~reaches_image<1>(x, axis));
  }

  const Geometry& geometry_;
  const bool normalized_, rounds_once_, ties_up_;
  bool mirrors_[R];
  Ruler<V, 1> rulers_[R];
  V squares_ = {};
};

// read(i, nearest) gives the rounded coordinates from point i on.
template <int R, class Read>
INLINE void find_nearest(const Geometry& geometry, const Taps& taps, Read read) {
  using V = Floats;
  const Table<float, 1> table(taps);
  V lasts[R], margins[R];  // how far outside a point may be, and not be lost
  Indices<V> strides[R];
  UNROLL for (int a = 0; a < R; ++a) {
    const Axis& axis = geometry.axes[a];
    lasts[a] = splat<V>(axis.size - 1);
    margins[a] = splat<V>(axis.padding == Padding::border ? __builtin_inf() : 0);
    strides[a] = splat<Indices<V>>(axis.stride);
  }
  for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
    V nearest[R];
    read(i, nearest);
    Indices<V> corner = {};
    Mask<V> found = ~Mask<V>{};
    UNROLL for (int a = 0; a < R; ++a) {
      const V inside = min(max(nearest[a], V{}), lasts[a]);
      found &= magnitude(nearest[a] - inside) <= margins[a];
      corner += convert<Index>(inside) * strides[a];
    }
    store(table.corners + i, corner);
    store(table.states + i, convert<Index>(~found));
  }
}

template <class Coord, int R>
void locate_nearest(const Geometry& geometry, const Taps& taps) {
  using V = Vec<Coord>;
  constexpr int PARTS = LANES<float> / WIDTH<V>;
  const Coord* const coordinates = repeat_last_point<Coord>(taps, R);
  const int64_t pitch = taps.pitch;
  Rounder<V, R> rounder(geometry);
  find_nearest<R>(geometry, taps, [&](int64_t i, Floats(&nearest)[R]) INLINED {
    V x[PARTS][R];
    UNROLL for (int part = 0; part < PARTS; ++part) {
      UNROLL for (int a = 0; a < R; ++a) x[part][a] =
          load<V>(coordinates + a * pitch + i + part * WIDTH<V>);
      rounder.round(x[part], WIDTH<V>);
    }
    UNROLL for (int a = 0; a < R; ++a) {
      if constexpr (PARTS == 1) nearest[a] = x[0][a];
      else nearest[a] = join(convert<float>(x[0][a]), convert<float>(x[1][a]));
    }
  });
  rounder.finish(taps);
}

template <int R>
void locate_nearest_in_place(const Geometry& geometry, const Taps& taps, const Matrix& tuples) {
  const int64_t count = taps.count;
  const direct::Vectors<R> grid(geometry, tuples, count);
  Rounder<Floats, R> rounder(geometry);
  find_nearest<R>(geometry, taps, [&](int64_t i, Floats(&nearest)[R]) INLINED {
    grid.template read<true>(i, nearest);
    rounder.round(nearest, count - i);
  });
  rounder.finish(taps);
}

// Locates and copies in one pass, in 2-D with constant or border padding. A gather instruction
// needs no table of offsets, and the next points are located while it runs.
template <class V>
void gather_in_place(const Geometry& geometry, const Taps& taps, const Matrix& tuples,
                     const Block& source) {
  using U = std::uint32_t;
  const Block block = source;  // a copy, which the stores cannot change
  const int64_t count = taps.count;
  const bool rounds_once = geometry.rounds_once;
  const direct::Vectors<2> grid(geometry, tuples, count);
  Ruler<V, 1> rulers[2];
  V lows[2], highs[2], squares = {};
  Words sizes[2], fills[MAX_LANES];
  UNROLL for (int a = 0; a < 2; ++a) {
    const Axis& axis = geometry.axes[a];
    const bool clamps = axis.padding == Padding::border;
    rulers[a].set(geometry, axis);
    lows[a] = splat<V>(clamps ? 0 : -1);
    highs[a] = splat<V>(axis.size - clamps);
    sizes[a] = splat<Words>(axis.size);
  }
  for (int64_t c = 0; c < block.channels; ++c)
    fills[c] = splat<Words>(block.fills ? block.fills[c].bits : geometry.fill_bits);
  const auto locate = [&](int64_t i) INLINED {
    V x[2];
    Words at[2];
    grid.template read<true>(i, x);
    UNROLL for (int a = 0; a < 2; ++a) {
      x[a] = rulers[a].to_pixels(x[a], rounds_once);
      at[a] = nearest_words(min(highs[a], max(lows[a], x[a])));  // in this order they keep NaN
    }
    add_squares(x, count - i, squares);
    const Words corners = at[0] * Words(rulers[0].stride) + at[1] * Words(rulers[1].stride);
    return std::pair(Indices<V>(corners), (at[0] < sizes[0]) & (at[1] < sizes[1]));
  };
  auto next = locate(0);
  for (int64_t i = 0; i < count; i += WIDTH<V>) {
    const auto [corners, found] = next;
    if (i + WIDTH<V> < count) next = locate(i + WIDTH<V>);
    for (int64_t c = 0; c < block.channels; ++c) {
      const auto [plane, samples] = Plane<const U, U>(block, c);
      prefetch(plane, corners[0] + block.lead);
      store_first(samples + i, gather_at_once(plane, corners, found, fills[c]), count - i);
    }
  }
  if (geometry.normalized) report(taps, ODD_COORDINATE, is_odd_square(squares));
}

// With points in the lanes. A gather instruction reads a word, even for a smaller pixel.
template <class U, bool Gathers>
void pick_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<U, sizeof(U) == 8 ? LANES<double> : LANES<float>>;
  using I = Indices<V>;
  const Table<float, 1> table(taps);
  const Index last = block.owned.end - 4 / int64_t(sizeof(U));  // at which a word fits the plane
  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, samples] = Plane<const U, U>(block, c);
    const U bits = block.fills ? block.fills[c].bits : geometry.fill_bits;
    const int64_t lead = block.lead;
    for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
      const I corners = load<I>(table.corners + i), states = load<I>(table.states + i);
      const Index* offsets = table.corners + i;
      prefetch(plane, offsets[0] + lead);
      prefetch(samples + i, SAMPLES_LEAD);
      if constexpr (Gathers) {
        if (sizeof(U) == 4 || all(corners <= last)) {
          const Words words = gather_at_once(plane, corners, states >= 0, splat<Words>(bits));
          // In two steps, since GCC would narrow words to bytes a lane at a time.
          using Step = std::conditional_t<sizeof(U) == 1, std::uint16_t, U>;
          store_first(samples + i, convert<U>(convert<Step>(words)), table.count - i);
          continue;
        }
      }
      V pixels;
      if (all(corners - iota<I>() == offsets[0])) {
        pixels = load<V>(plane + offsets[0]);
      } else if constexpr (sizeof(U) == 4) {
        pixels = gather_words(plane, offsets);
      } else {
        forget(offsets);
        pixels = generate<V>([&, plane = plane](int lane) INLINED { return plane[offsets[lane]]; });
      }
      store_first(samples + i, select(states < 0, splat<V>(bits), pixels), table.count - i);
    }
  }
}

// With channels in the lanes.
template <class U>
void pick_channels(const Geometry&, const Taps& taps, const Block& block) {
  using V = Vec<U>;
  const Table<float, 1> table(taps);
  const int64_t channels = block.channels;
  for (int64_t i = 0; i < table.count; ++i) {
    U* sample = static_cast<U*>(block.samples.data) + i * block.samples.point_stride;
    const U* pixel = table.states[i] == LOST
                         ? static_cast<const U*>(block.spare_pixel)
                         : static_cast<const U*>(block.image) + table.corners[i];
    for_each_channel_vector<V>(
        channels, [&](int64_t c, auto) INLINED { store(sample + c, load<V>(pixel + c)); });
  }
}

// Stores the first few bytes of each word side by side, and some garbage after them.
class Packer {
 public:
  INLINE explicit Packer(int bytes) : bytes_(bytes) {
    alignas(16) char picks[16] = {};
    for (int i = 0, kept = 0; i < 16; ++i) {
      if (i % 4 < bytes) picks[kept++] = i;
    }
    picks_ = Words(load_groups<Floats>([&](int) { return reinterpret_cast<float*>(picks); }));
  }

  INLINE void write(void* to, Words words) const {
    char* const start = static_cast<char*>(to);
#ifdef SHUFFLES_BYTES
    store_groups(Floats(shuffle_bytes(words, picks_)),
                 [&](int g) INLINED { return reinterpret_cast<float*>(start + 4 * g * bytes_); });
#else
    for (int i = 0; i < WIDTH<Words>; ++i) store(start + i * bytes_, words[i]);
#endif
  }

 private:
  int64_t bytes_;
  Words picks_;
};

// For a channels-last pixel that fits a `Word`: one load, and one store that runs over into the
// next point's place. The samples are staged, with room after them.
template <class U, class Word, bool Gathers = false>
void pick_small_pixels(const Geometry&, const Taps& taps, const Block& block) {
  using I = Indices<Floats>;
  const Table<float, 1> table(taps);
  const U *const image = static_cast<const U*>(block.image), *const spare = static_cast<const U*>(
                                                                 block.spare_pixel);
  const int64_t channels = block.channels;
  // From a later corner, a word would pass the image's end.
  const Index last = block.owned.end - 1 + channels - int64_t(sizeof(Word) / sizeof(U));
  const Packer packer(channels * sizeof(U));
  U* sample = static_cast<U*>(block.samples.data);
  for (int64_t first = 0; first < table.count; first += WIDTH<I>) {
    const I corners = load<I>(table.corners + first), lost = load<I>(table.states + first);
    const auto pixel = [&](int64_t i)
                           INLINED { return table.states[i] ? spare : image + table.corners[i]; };
    if (all(corners <= last)) {
      if constexpr (sizeof(Word) == 4) {
        const Words fill = splat<Words>(load<Word>(spare));
        if constexpr (Gathers)
          packer.write(sample, gather_at_once(image, corners, lost >= 0, fill));
        else
          packer.write(sample, select(lost < 0, fill, gather_words(image, table.corners + first)));
        sample += WIDTH<I> * channels;
      } else {
        UNROLL_4 for (int64_t i = first; i < first + WIDTH<I>; ++i, sample += channels)
            store(sample, load<Word>(pixel(i)));
      }
    } else {
      for (int64_t i = first; i < first + WIDTH<I>; ++i, sample += channels)
        copy_few(pixel(i), sample, channels);
    }
  }
}

// The push with points in the lanes. Two points may hit one pixel, unless they form a run.
template <class Real>
void add_points(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Real>;
  using I = Indices<V>;
  const Table<Real, 1> table(taps);
  const Ownership<I> ownership(block.owned, geometry);
  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, first_sample] = Plane<Real, const Real>(block, c);
    const int64_t lead = block.lead;
    for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
      const Index* const offsets = table.corners + i;
      const Real* const samples = first_sample + i;
      prefetch(plane, offsets[0] + lead);
      prefetch(samples, SAMPLES_LEAD);
      const I corners = load<I>(offsets);
      const I wanted = (load<I>(table.states + i) == WHOLE) & ownership.owns(corners) &
                       (iota<I>() < Index(table.count - i));
      const auto add = [&, plane = plane](int lane)
                           INLINED { plane[offsets[lane]] += samples[lane]; };
      if (!all(wanted)) {
        for_each_bit(sign_bits(wanted), add);
      } else if (all(corners - iota<I>() == offsets[0])) {
        store(plane + offsets[0], load<V>(plane + offsets[0]) + load<V>(samples));
      } else {
        repeat<WIDTH<V>, true>(add);
      }
    }
  }
}

}  // namespace

void add_nearest(Kernels& kernels, const Variant& variant) {
  if (variant.rounds_simply) {
    with_rank(variant.rank, [&](auto rank) {
      const bool single = variant.coordinate == Dtype::float32;
      kernels.locate = single ? locate_nearest<float, rank> : locate_nearest<double, rank>;
      if constexpr (TUNED && rank > 1) {
        if (single) kernels.locate_in_place = locate_nearest_in_place<rank>;
      }
    });
  }
  if constexpr (HAS_GATHER) {
    if (variant.gathers && variant.rounds_simply && !variant.mirrors && variant.rank == 2 &&
        variant.lanes == Lanes::points && variant.image == Dtype::float32 &&
        variant.coordinate == Dtype::float32)
      kernels.pull_in_place = gather_in_place<Floats>;
  }
  if (variant.lanes == Lanes::points)
    kernels.push = variant.sum == Dtype::float32 ? add_points<float> : add_points<double>;
  kernels.pull = with_bits_type(variant.image, [&](auto bits) -> Kernel {
    using U = decltype(bits);
    constexpr bool GATHERS = HAS_GATHER && sizeof(U) <= 4;
    if (variant.lanes == Lanes::channels) return pick_channels<U>;
    if (variant.lanes == Lanes::points)
      return variant.gathers ? pick_points<U, GATHERS> : pick_points<U, false>;
    if (variant.sample_bytes <= 4)
      return variant.gathers ? pick_small_pixels<U, std::uint32_t, GATHERS>
                             : pick_small_pixels<U, std::uint32_t>;
    return variant.sample_bytes <= 16 ? pick_small_pixels<U, Vec<char, 16>>
                                      : pick_small_pixels<U, Vec<char>>;
  });
}

}  // namespace gridwarp::GRIDWARP_ISA
