// A leaner `locate` for a plain pull in float32 whose coordinates are in pixels. It finds the same
// taps, but scales nothing, keeps no gains, and narrows float64 coordinates as early as it can.
#include "simd/shuffle.h"
#include "taps.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

template <class V, int R, int K>
NOINLINE void locate_near_edges(const Geometry& geometry, const Taps& taps,
                                const Ruler<V, K> (&rulers)[R], int64_t first) {
  const Table<float, K> table(taps);
  const auto* const coordinates = static_cast<const Element<V>*>(taps.coordinates);
  for (int64_t i = first; i < first + LANES<float>; i += WIDTH<V>) {
    V pixels[R];
    Mask<V> reaches = ~Mask<V>{};
    UNROLL for (int a = 0; a < R; ++a) {
      pixels[a] = load<V>(coordinates + a * table.pitch + i);
      reaches &= reaches_image<K>(pixels[a], geometry.axes[a]);
    }
    if (!sign_bits(reaches)) {
      store(table.corners + i, Indices<V>{});
      store(table.states + i, splat<Indices<V>>(LOST));
    } else if (K == 4 || !geometry.boxed) {
      locate_folded<float, K>(geometry, taps, i, pixels);
    } else if constexpr (K == 2) {
      locate_boxes(geometry, table, i, rulers, pixels);
    }
  }
}

template <class Coord, int R, int K>
void locate_pixels(const Geometry& geometry, const Taps& taps) {
  using V = Vec<Coord>;
  using I = Indices<V>;
  const Table<float, K> table(taps);
  const Coord* const coordinates = repeat_last_point<Coord>(taps, R);
  Ruler<V, K> rulers[R];
  V highs[R];
  I strides[R];
  UNROLL for (int a = 0; a < R; ++a) {
    rulers[a].set(geometry, geometry.axes[a]);
    highs[a] = rulers[a].high;
    strides[a] = rulers[a].stride;
  }
  constexpr int PARTS = LANES<float> / WIDTH<V>;
  for (int64_t first = 0; first < table.count; first += LANES<float>) {
    V cells[PARTS][R];
    Mask<V> inside = ~Mask<V>{};
    UNROLL for (int part = 0; part < PARTS; ++part) {
      const int64_t i = first + part * WIDTH<V>;
      UNROLL for (int a = 0; a < R; ++a) {
        const V x = load<V>(coordinates + a * table.pitch + i);
        inside &= (x >= TAPS_BEFORE<K>)&(x < highs[a]);
        cells[part][a] = floor(x);
        store_weights<false>(table, a, geometry.axes[a], i, x - cells[part][a], V{});
      }
    }
    if (__builtin_expect(!all(inside), false)) {
      locate_near_edges(geometry, taps, rulers, first);
      continue;
    }
    UNROLL for (int part = 0; part < PARTS; ++part) {
      I corner = {};
      UNROLL for (int a = 0; a < R; ++a) {
        corner += strides[a] * (convert<Index>(cells[part][a]) - TAPS_BEFORE<K>);
      }
      store(table.corners + first + part * WIDTH<V>, corner);
    }
    store(table.states + first, splat<Indices<Floats>>(WHOLE));
  }
}

template <int R, int K>
Locate of_precision(Dtype coordinate) {
  return coordinate == Dtype::float32 ? locate_pixels<float, R, K> : locate_pixels<double, R, K>;
}

}  // namespace

Locate pixel_locator(const Variant& variant) {
  if (variant.taps_per_axis == 2)
    return (variant.rank == 2 ? of_precision<2, 2> : of_precision<3, 2>)(variant.coordinate);
  return (variant.rank == 2 ? of_precision<2, 4> : of_precision<3, 4>)(variant.coordinate);
}

}  // namespace gridwarp::GRIDWARP_ISA
