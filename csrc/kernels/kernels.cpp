// Instantiates the kernels. This file is compiled once per ISA, each in a namespace of its own.
#include "move.h"
#include "pull.h"
#include "push.h"
#include "slope.h"
#include "sort.h"
#include "sources/flow.h"
#include "sources/grid.h"
#include "sources/matrix.h"
#include "sources/theta.h"
#include "stack.h"
#include "taps.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

constexpr Source SOURCES[] = {NORMALIZED_GRID, PIXEL_GRID, FLOW, AFFINE, MATRIX, HOMOGRAPHY, {}};

template <int R>
Kernels nearest_kernels(const Variant& variant) {
  Kernels kernels = {};
  kernels.locate = variant.coordinate == Dtype::float32 ? locate<float, float, R, 1>
                                                        : locate<double, float, R, 1>;
  kernels.push =
      variant.sum == Dtype::float32 ? push_channels<float, 1, 1> : push_channels<double, 1, 1>;
  add_nearest(kernels, variant);
  return kernels;
}

template <int R, int K>
Kernels weighted_kernels(const Variant& variant) {
  // Integers and labels take only the taps from the floats' kernels.
  const bool has_floats = !is_integer(variant.image) && !variant.votes;
  Kernels kernels = {};
  with_float_type(has_floats ? variant.image : variant.sum, [&](auto pixel) {
    using T = decltype(pixel);
    using Real = Sum<T>;
    const bool points = variant.lanes == Lanes::points;
    kernels.locate = variant.coordinate == Dtype::float32 ? locate<Real, Real, R, K>
                                                          : locate<double, Real, R, K>;
    kernels.sort = sort_vectors<Real>;
    using Pixel = std::conditional_t<TUNED, T, Real>;  // see Rule::choose
    kernels.pull = points ? pull_points<T, R, K> : pull_channels<Pixel, R, K>;
    kernels.push = points ? push_points<Real, R, K> : push_channels<Real, R, K>;
    kernels.slope = points ? slope_points<T, R, K> : slope_channels<Pixel, R, K>;
    kernels.finish_slopes = finish_slopes<Real>;
  });
  const auto puller = [](auto pixel) { return pull_points<decltype(pixel), R, K>; };
  if (is_integer(variant.image)) kernels.pull = with_integer_type(variant.image, puller);
  return kernels;
}

Kernels choose_kernels(const Variant& variant) {
  Kernels kernels = with_rank(variant.rank, [&](auto rank) {
    if (variant.taps_per_axis == 1) return nearest_kernels<rank>(variant);
    return variant.taps_per_axis == 2 ? weighted_kernels<rank, 2>(variant)
                                      : weighted_kernels<rank, 4>(variant);
  });
  if constexpr (TUNED) {
    add_backward(kernels, variant);
    if (variant.walk != Walk::none) {
      add_direct_locate(kernels.direct, variant);
      add_direct_gathers(kernels.direct, variant);
      add_direct_push(kernels.direct, variant);
    }
  }
  kernels.span = find_span;
  kernels.stack = stack_corners;
  if (variant.lanes == Lanes::quads && variant.taps_per_axis > 1) kernels.pull = quad_pull(variant);
  if (variant.plain && variant.rank > 1 && variant.taps_per_axis > 1 &&
      variant.sum == Dtype::float32)
    kernels.locate = pixel_locator(variant);
  if (variant.averages) add_averaging(kernels, variant);
  if (variant.votes) add_voting(kernels, variant);
  return kernels;
}

Move choose_mover(Dtype from, Dtype to) {
  if (from == Dtype::byte) return move<std::uint8_t, std::uint8_t>;
  if (is_integer(from) || is_integer(to)) {  // the other one is float32, or the same
    return with_integer_type(is_integer(from) ? from : to, [&](auto pixel) -> Move {
      if (from == to) return move<decltype(pixel), decltype(pixel)>;
      return is_integer(from) ? move<decltype(pixel), float> : move<float, decltype(pixel)>;
    });
  }
  return with_float_type(from, [&](auto source) {
    return with_float_type(to, [](auto target) -> Move {
      using From = decltype(source);
      using To = decltype(target);
      if constexpr (IS_HALF<From> && IS_HALF<To>) return move<std::uint16_t, std::uint16_t>;
      else return move<From, To>;
    });
  });
}

}  // namespace

extern const FusedIsa fused_isa;
extern const Isa isa = {GRIDWARP_VECTOR_BYTES, sizeof(Index), &fused_isa,    choose_kernels,
                        choose_mover,          SOURCES,       choose_filter, zero_past_cache};

}  // namespace gridwarp::GRIDWARP_ISA
