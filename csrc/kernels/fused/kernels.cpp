// Instantiates the weighted family's kernels, once per ISA.
#include "kernels/units.h"
#include "lists.h"
#include "points.h"
#include "rows.h"
#include "windows.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

template <class Pixel, bool Scatters>
ListKernels kernels_on() {
  ListKernels kernels = {{weigh_each<Pixel, false>}};
  if constexpr (Scatters) kernels.scatter.each = weigh_each<Pixel, true>;
  if constexpr (Pixel::STEP == 1) {
    kernels.dot[0] = dot_lists<Pixel, 1, 4>;
  } else {
    kernels.gather.shared = weigh_shared<Pixel, false>;
    if constexpr (Scatters) kernels.scatter.shared = weigh_shared<Pixel, true>;
    // Twelve sums, with the operands that they need at once, fill AVX2's sixteen registers.
    kernels.dot[0] = dot_lists<Pixel, 1, 8>;
    kernels.dot[1] = dot_lists<Pixel, 2, 4>;
    kernels.dot[2] = dot_lists<Pixel, 3, 3>;
    kernels.dot[3] = dot_lists<Pixel, 4, 3>;
  }
  return kernels;
}

ListKernels choose_lists(Dtype dtype, bool wide) {
  return with_float_type(dtype, [&](auto pixel) {
    using T = decltype(pixel);
    return wide ? kernels_on<WidePixel<T>, !IS_HALF<T>>()
                : kernels_on<NarrowPixel<T>, !IS_HALF<T>>();
  });
}

template <class Real, int K>
PointKernels kernels_with(int rank, Dtype coordinate) {
  auto locate = locate_points<double, Real, K>;
  // Only nearest samples a float64 image at float32 coordinates.
  if constexpr (K == 1 || sizeof(Real) == 4) {
    if (coordinate == Dtype::float32) locate = locate_points<float, Real, K>;
  }
  if (rank == 1) return {locate, list_points<Real, 1, K>, finish_points<Real, 1, K>};
  if (rank == 2) return {locate, list_points<Real, 2, K>, finish_points<Real, 2, K>};
  return {locate, list_points<Real, 3, K>, finish_points<Real, 3, K>};
}

template <class Real>
PointKernels kernels_in(int rank, int taps_per_axis, Dtype coordinate) {
  return taps_per_axis == 1   ? kernels_with<Real, 1>(rank, coordinate)
         : taps_per_axis == 2 ? kernels_with<Real, 2>(rank, coordinate)
                              : kernels_with<Real, 4>(rank, coordinate);
}

PointKernels choose_points(int rank, int taps_per_axis, Dtype coordinate, Dtype sum) {
  return sum == Dtype::float64 ? kernels_in<double>(rank, taps_per_axis, coordinate)
                               : kernels_in<float>(rank, taps_per_axis, coordinate);
}

}  // namespace

extern const FusedIsa fused_isa = {choose_lists,
                                   choose_points,
                                   {filter_rows<float, false>, filter_rows<double, false>},
                                   {filter_rows<float, true>, filter_rows<double, true>},
                                   {dot_rows<float>, dot_rows<double>},
                                   {weigh_rows<float>, weigh_rows<double>}};

}  // namespace gridwarp::GRIDWARP_ISA
