// The B-spline's recursive filter, in place, on lines that lie side by side.
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

// Filters N vectors of lines at once, so that their recursions hide each other's latency.
template <class V, int N>
INLINE void filter_together(const Recursion& recursion, Element<V>* lines, int64_t stride) {
  const V pole = splat<V>(recursion.pole), gain = splat<V>(-6 * recursion.pole);
  V ends[2][N] = {};
  for (int side = 0; side < 2; ++side) {
    for (int term = 0; term < recursion.terms[side]; ++term) {
      const Term beyond = recursion.beyond[side][term];
      UNROLL for (int n = 0; n < N; ++n) {
        ends[side][n] +=
            splat<V>(beyond.weight) * load<V>(lines + beyond.index * stride + n * WIDTH<V>);
      }
    }
  }

  V sums[N];
  UNROLL for (int n = 0; n < N; ++n) sums[n] = ends[0][n];
  const int64_t length = recursion.length;
  for (int64_t i = 0; i < length; ++i) {
    UNROLL for (int n = 0; n < N; ++n) {
      Element<V>* const at = lines + i * stride + n * WIDTH<V>;
      store(at, sums[n] = pole * sums[n] + load<V>(at));
    }
  }
  // The backward sum starts from what it would be, had both sums run over the endless line.
  const V scale = splat<V>(-6 * recursion.pole / (1 - recursion.pole * recursion.pole));
  UNROLL for (int n = 0; n < N; ++n) sums[n] = scale * (pole * sums[n] + ends[1][n]);
  for (int64_t i = length - 1; i >= 0; --i) {
    UNROLL for (int n = 0; n < N; ++n) {
      Element<V>* const at = lines + i * stride + n * WIDTH<V>;
      store(at, sums[n] = pole * sums[n] + gain * load<V>(at));
    }
  }
}

template <class Real>
void filter(const Recursion& recursion, void* data, int64_t stride, int64_t count) {
  Real* const lines = static_cast<Real*>(data);
  constexpr int W = LANES<Real>;
  int64_t line = 0;
  for (; line + 4 * W <= count; line += 4 * W)
    filter_together<Vec<Real>, 4>(recursion, lines + line, stride);
  for (; line + W <= count; line += W)
    filter_together<Vec<Real>, 1>(recursion, lines + line, stride);
  for (; line + 2 <= count; line += 2)
    filter_together<Vec<Real, 2>, 1>(recursion, lines + line, stride);
  if (line < count) filter_together<Vec<Real, 1>, 1>(recursion, lines + line, stride);
}

}  // namespace

Filter choose_filter(Dtype dtype) {
  return dtype == Dtype::float64 ? filter<double> : filter<float>;
}

}  // namespace gridwarp::GRIDWARP_ISA
