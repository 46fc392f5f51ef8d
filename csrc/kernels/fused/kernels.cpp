// Instantiates the weighted family's kernels, once per ISA.
#include "lists.h"
#include "points.h"
#include "windows.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

template <class Pixel, bool Scatters>
ListKernels kernels_on() {
  ListKernels kernels = {{gather_lists<Pixel>}};
  if constexpr (Scatters) kernels.scatter.each = scatter_lists<Pixel>;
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

template <class T>
ListKernels kernels_for(bool wide) {
  return wide ? kernels_on<WidePixel<T>, !IS_HALF<T>>() : kernels_on<NarrowPixel<T>, !IS_HALF<T>>();
}

ListKernels choose_lists(Dtype pixel, bool wide) {
  if (pixel == Dtype::float16) return kernels_for<Float16>(wide);
  if (pixel == Dtype::bfloat16) return kernels_for<BFloat16>(wide);
  return pixel == Dtype::float32 ? kernels_for<float>(wide) : kernels_for<double>(wide);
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
                                   {filter_rows<float, true>, filter_rows<double, true>}};

}  // namespace gridwarp::GRIDWARP_ISA
