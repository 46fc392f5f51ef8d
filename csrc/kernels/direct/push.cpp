// The direct push. It writes only the offsets that the block owns.
#include "kernels/pixels.h"
#include "kernels/units.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {
namespace direct {
namespace {

// Calls give(tap, weight) for each pixel of the boxes. Unless they are `Inside`, a pixel that is no
// tap has NaN for a weight: 0 would let a sample that is not finite reach it.
template <bool Inside, int R, class Give>
INLINE void for_each_weight(const Cells<R>& cells, Give give) {
  const Linear<R> weights = Inside ? cells.inner_weights() : cells.weights();
  weights.spread(splat<V>(1), [&](int tap, V inner, V outer) INLINED {
    give(tap, Inside ? inner * outer : V(I(inner * outer) | ~cells.is_tap(tap)));
  });
}

struct Next {
  static constexpr int source(int lane, int) { return lane + 1; }
};

// Each point's right tap is the next one's left, so a row takes one pixel and then one vector. The
// pixel comes first because a load may lie within a recent store, but stalls if it overlaps one.
template <int R, Walk K>
INLINE void push_run(float* pixels, const Planes<R, K>& planes, const Linear<R>& weights,
                     V values) {
  V left;
  weights.spread(values, [&](int tap, V weight, V value) INLINED {
    if (tap % 2 == 0) return void(left = weight * value);
    float* const row = planes.row(pixels, tap / 2);
    row[0] += left[0];
    store(row + 1, load<V>(row + 1) + multiply_add(weight, value, shuffle<Next>(left, V{})));
  });
}

// Collects points that are in no run. Two of them may hit one pixel, so they are added one at a
// time, and a vector holds a square of taps instead.
template <int R>
class Scatter {
 public:
  INLINE void take_values(int64_t c, V values) { store(values_[c] + count_, values); }

  // Follows `take_values` for each channel.
  template <bool Inside>
  INLINE void take_cells(const Cells<R>& cells) {
    const int64_t first = count_;
    store(corners_ + first, load<I>(cells.corners));
    V square[4];
    for_each_weight<Inside>(cells, [&](int tap, V weight) INLINED {
      square[tap % 4] = weight;
      if (tap % 4 < 3) return;
      transpose_fours(square);
      UNROLL for (int k = 0; k < 4; ++k) {
        store_groups(square[k],
                     [&](int g) INLINED { return squares_[first + 4 * g + k][tap / 4]; });
      }
    });
    count_ = first + W;
  }

  // Of the latest vector, forgets all but these lanes.
  INLINE void keep_only(unsigned lanes, int64_t channels) {
    const int64_t first = count_ -= W;
    for_each_bit(lanes, [&](int lane) INLINED {
      const int64_t from = first + lane, to = count_++;
      corners_[to] = corners_[from];
      __builtin_memmove(squares_[to], squares_[from], sizeof squares_[0]);
      for (int64_t c = 0; c < channels; ++c) values_[c][to] = values_[c][from];
    });
  }

  INLINE bool is_full() const { return count_ > POINTS - W; }

  NOINLINE void flush(const Geometry& geometry, const Block& block) {
    const int64_t count = count_;
    for (int64_t c = 0; c < block.channels; ++c) {
      float* const plane = static_cast<float*>(block.image) + c * block.channel_stride;
      float* rows[2 * SQUARES];
      UNROLL for (int row = 0; row < 2 * SQUARES; ++row) {
        rows[row] = opaque(plane + geometry.tap_offsets[2 * row]);
      }
      for (int64_t turn = 0; turn < TURNS; ++turn) {
        UNROLL_4 for (int64_t p = turn; p < count; p += TURNS) {
          const int64_t corner = corners_[p];
          const Square value = splat<Square>(values_[c][p]);
          UNROLL for (int s = 0; s < SQUARES; ++s) {
            add(rows[2 * s] + corner, rows[2 * s + 1] + corner, load<Square>(squares_[p][s]),
                value);
          }
        }
      }
    }
    count_ = 0;
  }

 private:
  static constexpr int POINTS = 128, SQUARES = R - 1;
  static constexpr int TURNS = 6;  // points that lie together would wait for each other's stores
  using Square = Vec<float, 4>;
  using Pairs = Vec<double, 2>;

  static INLINE void add(float* upper, float* lower, Square weights, Square value) {
    const Square pixels = Square(Pairs{load<double>(upper), load<double>(lower)});
    const Pairs sums = Pairs(pixels + keep(weights == weights, weights * value));
    store(upper, sums[0]);
    store(lower, sums[1]);
  }

  alignas(64) float squares_[POINTS][SQUARES][4];
  float values_[MAX_DIRECT_CHANNELS][POINTS];
  Index corners_[POINTS];
  int64_t count_ = 0;
};

// For a vector that is not full, or reaches beyond what the block owns. Points that are lost or
// touch nothing owned are dropped, and those whose cell is partly owned go a tap at a time.
template <int R>
NOINLINE void push_part(const Geometry& geometry, const Taps& taps, const Block& block, int64_t i,
                        Scatter<R>& scatter) {
  const Cells<R> cells(Table<float, 2>(taps), i);
  const I corners = load<I>(cells.corners);
  const Ownership<I> ownership(block.owned, geometry);
  const unsigned wanted = sign_bits(cells.is_found() & ownership.touches(corners, I{}));
  const unsigned owned = wanted & sign_bits(ownership.owns_box(corners));
  const Planes<R, Walk::several> planes(geometry, taps, block);
  if (owned) {
    int64_t c = 0;
    planes.for_each(i, [&](const float*, const float* samples) INLINED {
      scatter.take_values(c++, load_first<V>(samples, taps.count - i));
    });
    scatter.template take_cells<false>(cells);
    scatter.keep_only(owned, c);
  }
  if (wanted == owned) return;
  for_each_weight<false>(cells, [&](int tap, V weight) INLINED {
    const I offsets = corners + Index(geometry.tap_offsets[tap]);
    const unsigned lanes = wanted & ~owned & sign_bits(cells.is_tap(tap) & ownership.owns(offsets));
    for_each_bit(lanes, [&](int lane) INLINED {
      planes.for_each(i + lane, [&](float* plane, const float* sample)
                                    INLINED { plane[offsets[lane]] += weight[lane] * *sample; });
    });
  });
}

template <int R, Walk K>
void push(const Geometry& geometry, const Taps& taps, const Block& block) {
  const Table<float, 2> table(taps);
  Planes<R, K> planes(geometry, taps, block);
  const Ownership<I> ownership(block.owned, geometry);
  const int64_t uncleared = block.uncleared;
  Scatter<R> scatter;
  for (int64_t i = 0; i < table.count; i = opaque(i + W)) {
    if (scatter.is_full()) scatter.flush(geometry, block);
    const Cells<R> cells(table, i);
    planes.advance(cells);
    const bool inside = cells.is_inside();
    if (!inside && !sign_bits(cells.is_found())) continue;
    if (i + W > table.count || !all(ownership.owns_box(load<I>(cells.corners)))) {
      push_part<R>(geometry, taps, block, i, scatter);
      continue;
    }
    const int64_t soon = cells.soon();
    const auto for_each_plane = [&](auto visit) INLINED {
      planes.for_each(i, [&](float* plane, const float* samples) INLINED {
        planes.template fetch<false>(plane, samples, soon);
        if (K != Walk::sorted) prefetch(plane, uncleared + i);
        visit(plane, load<V>(samples));
      });
    };
    if (K != Walk::sorted && inside && cells.is_run()) {
      const Linear<R> weights = cells.inner_weights();
      const int64_t corner = cells.corners[0];
      for_each_plane([&](float* plane, V values)
                         INLINED { push_run(plane + corner, planes, weights, values); });
      continue;
    }
    int64_t c = 0;
    for_each_plane([&](float*, V values) INLINED { scatter.take_values(c++, values); });
    if (inside) scatter.template take_cells<true>(cells);
    else scatter.template take_cells<false>(cells);
  }
  scatter.flush(geometry, block);
}

}  // namespace
}  // namespace direct

void add_direct_push(DirectKernels& kernels, const Variant& variant) {
  direct::with_variant(variant,
                       [&](auto rank, auto walk) { kernels.push = direct::push<rank, walk>; });
}

}  // namespace gridwarp::GRIDWARP_ISA
