// Averaging the subsamples of each point. The totals are float64, since there may be thousands.
#include "planes.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

// Nearest, as numbers that can be added.
template <class T>
void pick_values(const Geometry& geometry, const Taps& taps, const Block& block) {
  using V = Vec<Sum<T>>;
  const Table<Sum<T>, 1> table(taps);
  for (int64_t c = 0; c < block.channels; ++c) {
    const auto [plane, samples] = Plane<const T, Sum<T>>(block, c);
    const V fill = splat<V>(block.fills ? block.fills[c].value : geometry.lost);
    for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
      const auto lost = load<Indices<V>>(table.states + i) == LOST;
      store(samples + i, select(lost, fill, gather(plane, table.corners + i)));
    }
  }
}

template <class Real>
void add_samples(const void* samples, double* totals, int64_t count) {
  using V = Vec<double>;
  for (int64_t i = 0; i < count; i += WIDTH<V>) {
    const auto values = load<Vec<Real, WIDTH<V>>>(static_cast<const Real*>(samples) + i);
    store(totals + i, load<V>(totals + i) + convert<double>(values));
  }
}

template <class Real>
void take_means(const double* totals, void* samples, int64_t count, double divisor) {
  using V = Vec<double>;
  for (int64_t i = 0; i < count; i += WIDTH<V>)
    store(static_cast<Real*>(samples) + i, convert<Real>(load<V>(totals + i) / divisor));
}

}  // namespace

void add_averaging(Kernels& kernels, const Variant& variant) {
  const bool wide = variant.sum == Dtype::float64;
  kernels.add_samples = wide ? add_samples<double> : add_samples<float>;
  kernels.take_means = wide ? take_means<double> : take_means<float>;
  if (variant.taps_per_axis > 1) return;
  const auto picker = [](auto pixel) -> Kernel { return pick_values<decltype(pixel)>; };
  kernels.pull = is_integer(variant.image) ? with_integer_type(variant.image, picker)
                                           : with_float_type(variant.image, picker);
}

}  // namespace gridwarp::GRIDWARP_ISA
