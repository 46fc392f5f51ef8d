// Between a window's samples and the whole pixels under it, with queries in the lanes. As in
// points.h, rows are written in order, each over what ran past the end of the last.
#pragma once

#include "kernels.h"
#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

// Row j of the result is low * row j + high * row j + 1. The adjoint has j - 1 for j + 1.
template <class Real, bool Adjoint>
void filter_rows(const RowFilter& given, const void* source, void* target) {
  using V = Vec<Real>;
  const RowFilter filter = given;
  const Real *low = static_cast<const Real*>(filter.low),
             *high = static_cast<const Real*>(filter.high),
             *from = static_cast<const Real*>(source);
  Real* to = static_cast<Real*>(target);
  const int64_t step = filter.inner * filter.queries, neighbour = Adjoint ? -step : step;
  for (int64_t outer = 0; outer < filter.outer; ++outer) {
    for (int64_t j = 0; j < filter.length + (Adjoint ? 1 : -1); ++j) {
      const int64_t start = (outer * filter.length + j) * step;
      for (int64_t row = start; row < start + step; row += filter.queries, to += filter.queries) {
        for (int64_t i = 0; i < filter.queries; i += WIDTH<V>) {
          const V own = Adjoint && j == filter.length ? V{} : load<V>(from + row + i);
          const V next = Adjoint && j == 0 ? V{} : load<V>(from + (row + neighbour + i));
          const V share = load<V>(high + i);  // if it is 0, a NaN beside the window stays out
          store(to + i, multiply_add(load<V>(low + i), own, share * keep(share != 0, next)));
        }
      }
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
