// A grid, (N, *points, D). It holds the coordinates themselves, so there is nothing to compute.
#pragma once

#include "kernels/kernels.h"

namespace gridwarp::GRIDWARP_ISA {

constexpr Source NORMALIZED_GRID = {"normalized", Units::normalized};
constexpr Source PIXEL_GRID = {"pixel", Units::pixels};

}  // namespace gridwarp::GRIDWARP_ISA
