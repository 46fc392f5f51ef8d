// Instantiates the kernels that interpolate integer pixels.
#include "move.h"
#include "pull.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {

Kernel integer_pull(const Variant& variant) {
  return with_integer_type(variant.image, [&](auto pixel) {
    using T = decltype(pixel);
    constexpr Kernel PULLS[MAX_RANK][2] = {{pull_points<T, 1, 2>, pull_points<T, 1, 4>},
                                           {pull_points<T, 2, 2>, pull_points<T, 2, 4>},
                                           {pull_points<T, 3, 2>, pull_points<T, 3, 4>}};
    return PULLS[variant.rank - 1][variant.taps_per_axis == 4];
  });
}

Move integer_mover(Dtype from, Dtype to) {
  return with_integer_type(is_integer(from) ? from : to, [&](auto pixel) -> Move {
    using T = decltype(pixel);
    return is_integer(from) ? move<T, float> : move<float, T>;
  });
}

}  // namespace gridwarp::GRIDWARP_ISA
