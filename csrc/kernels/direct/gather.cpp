// The direct kernels that read the image: pull and slope.
#include "kernels/units.h"
#include "planes.h"

namespace gridwarp::GRIDWARP_ISA {
namespace direct {
namespace {

// Calls visit(pixel, samples) for each channel. pixel(tap) gives that pixel of each box.
template <bool Runs, int R, Walk K, class T, class Visit>
INLINE void for_each_box(const Planes<R, K, T>& planes, int64_t i, const Cells<R>& cells,
                         Visit visit) {
  const int64_t soon = cells.soon();
  const auto read_with = [&](auto read_pairs) INLINED {
    planes.for_each(i, [&](T* plane, float* samples) INLINED {
      planes.fetch(plane, samples, soon);
      V pixels[1 << R];
      UNROLL for (int tap = 0; tap < 1 << R; tap += 2) {
        read_pairs(planes.row(plane, tap / 2), pixels[tap], pixels[tap + 1]);
      }
      visit([&](int tap) INLINED { return pixels[tap]; }, samples);
    });
  };
  // In a volume, runs are too rare to repay the mispredicted branches.
  if (Runs && R == 2 && K != Walk::sorted && cells.is_run()) {
    const int64_t corner = cells.corners[0];
    return read_with([&](const T* row, V& left, V& right) INLINED {
      left = load_values(row + corner);
      right = load_values(row + corner + 1);
    });
  }
  int64_t corners[W];
  UNROLL for (int lane = 0; lane < W; ++lane) corners[lane] = cells.corners[lane];
  read_with([&](const T* row, V& left, V& right)
                INLINED { gather_pairs(row, corners, left, right); });
}

// The same near an edge, where a pixel that is no tap reads 0.
template <int R, Walk K, class T, class Visit>
INLINE void for_each_cell(const Planes<R, K, T>& planes, int64_t i, const Cells<R>& cells,
                          Visit visit) {
  Mask<V> are_taps[1 << R];
  UNROLL for (int tap = 0; tap < 1 << R; ++tap) are_taps[tap] = cells.is_tap(tap);
  for_each_box<false>(planes, i, cells, [&](auto pixel, float* samples) INLINED {
    visit([&](int tap) INLINED { return keep(are_taps[tap], pixel(tap)); }, samples);
  });
}

template <int R, Walk K, class T>
void pull(const Geometry& geometry, const Taps& taps, const Block& block) {
  const Table<float, 2> table(taps);
  Planes<R, K, T> planes(geometry, taps, block);
  for (int64_t i = 0; i < table.count; i = opaque(i + W)) {
    const Cells<R> cells(table, i);
    planes.advance(cells);
    if (cells.is_inside()) {
      const auto weights = cells.inner_weights();
      for_each_box<true>(planes, i, cells, [&](auto pixel, float* samples) INLINED {
        store(samples, weights.blend(pixel));
      });
    } else {
      const auto weights = cells.weights();
      for_each_cell(planes, i, cells, [&](auto pixel, float* samples) INLINED {
        store_first(samples, weights.blend(pixel), table.count - i);
      });
    }
  }
}

template <int R, Walk K, class T>
void slope(const Geometry& geometry, const Taps& taps, const Block& block, const Matrix& gradient) {
  const Table<float, 2> table(taps);
  Planes<R, K, T> planes(geometry, taps, block);
  const Vectors<R> slopes(geometry, gradient, table.count);
  const bool accumulate = block.accumulate, folds = has_folds<R>(geometry);
  V scales[R];
  UNROLL for (int a = 0; a < R; ++a) scales[a] = splat<V>(geometry.axes[a].scale);
  for (int64_t i = 0; i < table.count; i = opaque(i + W)) {
    const Cells<R> cells(table, i);
    planes.advance(cells);
    const auto gain = [&](int a)
                          INLINED { return folds ? load<V>(table.gains(a) + i) : scales[a]; };
    V sums[R] = {};
    if (cells.is_inside()) {
      const auto weights = cells.inner_weights();
      for_each_box<true>(planes, i, cells, [&](auto pixel, const float* samples) INLINED {
        weights.add_slopes(pixel, load<V>(samples), sums);
      });
      UNROLL for (int a = 0; a < R; ++a) sums[a] *= gain(a);
    } else {
      const auto weights = cells.weights();
      for_each_cell(planes, i, cells, [&](auto pixel, const float* samples) INLINED {
        weights.add_slopes(pixel, load_first<V>(samples, table.count - i), sums);
      });
      const Mask<V> found = cells.is_found();
      report(taps, ODD_GRADIENT, ~found & (sums[0] != sums[0]));
      UNROLL for (int a = 0; a < R; ++a) {
        // Over an edge, the only tap is the other one of its box.
        const Mask<V> mirrored = (cells.offsets[a] < 0) | (cells.offsets[a] >= 1);
        const V slope = sums[a] * gain(a);
        sums[a] = keep(found, mirrored ? -slope : slope);
      }
    }
    if (accumulate) {
      V earlier[R];
      slopes.has_tuples() ? slopes.template read<true>(i, earlier)
                          : slopes.template read<false>(i, earlier);
      UNROLL for (int a = 0; a < R; ++a) sums[a] += earlier[a];
    }
    slopes.write(i, sums);
  }
}

}  // namespace
}  // namespace direct

void add_direct_gathers(DirectKernels& kernels, const Variant& variant) {
  direct::with_variant(variant, [&](auto rank, auto walk) {
    with_float_type(variant.image, [&](auto pixel) {
      using T = decltype(pixel);
      if constexpr (sizeof(T) == 4 || (IS_HALF<T> && walk != Walk::sorted)) {
        kernels.pull = direct::pull<rank, walk, T>;
        kernels.slope = direct::slope<rank, walk, T>;
      }
    });
  });
}

}  // namespace gridwarp::GRIDWARP_ISA
