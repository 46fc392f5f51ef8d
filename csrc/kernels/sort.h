// Sorting a chunk's vectors by kind, so that the kernels' loops have no branch to mispredict.
#pragma once

#include "simd/shuffle.h"
#include "table.h"

namespace gridwarp::GRIDWARP_ISA {

// A vector that reaches beyond `owned` counts as an edge.
template <class Real>
void sort_vectors(const Geometry& geometry, Taps& taps, Range owned) {
  using I = Indices<Vec<Real>>;
  const Table<Real, 2> table(taps);
  const Index first = owned.begin, last = owned.end - geometry.reach - 1;
  // Plain loads serve linear taps, if the image's last axis is contiguous.
  const bool has_runs =
      TUNED && geometry.taps_per_axis < 4 && geometry.axes[geometry.rank - 1].stride == 1;
  const I steps = has_runs ? iota<I>() : splat<I>(1);
  std::int32_t *runs = taps.runs.starts, *wholes = taps.wholes.starts, *edges = taps.edges.starts;

  int64_t i = 0;
  for (; i + WIDTH<I> <= table.count; i += WIDTH<I>) {
    const I corners = load<I>(table.corners + i), states = load<I>(table.states + i);
    const int64_t edge = sign_bits(states | -states | (corners - first) | (last - corners)) != 0;
    const int64_t run = ~edge & all(corners - steps == table.corners[i]);
    *runs = *wholes = *edges = i;
    runs += run;
    wholes += 1 - run - edge;
    edges += edge;
  }
  if (i < table.count) *edges++ = i;
  taps.runs.count = runs - taps.runs.starts;
  taps.wholes.count = wholes - taps.wholes.starts;
  taps.edges.count = edges - taps.edges.starts;
}

inline Range find_span(const Geometry& geometry, const Taps& taps) {
  using I = Vec<Index>;
  const Table<float, 2> table(taps);
  const Index extra = geometry.folded_reach - geometry.reach;
  const Index largest = ~std::make_unsigned_t<Index>{} >> 1;
  I low = splat<I>(largest), high = splat<I>(-1);
  for (int64_t i = 0; i < table.count; i += WIDTH<I>) {
    const I states = load<I>(table.states + i), corners = load<I>(table.corners + i) | (states < 0);
    low = min(low, corners & largest);
    high = max(high, corners + ((states == FOLDED) & extra));
  }
  return {reduce(low, [](I a, I b) { return min(a, b); }),
          reduce(high, [](I a, I b) { return max(a, b); }) + geometry.reach + 1};
}

}  // namespace gridwarp::GRIDWARP_ISA
