// The GridSamples that the core has no kernel for: more than three spatial axes, and interpolated
// integers. They run in scalar code, with sums in float64.
#pragma once

#include "node.h"

namespace gridwarp::ort {

// The shapes must agree, and none may be empty.
void sample_point_by_point(const Spec& spec, const Tensor& image, const Tensor& grid,
                           const Tensor& samples, const Call& call);

}  // namespace gridwarp::ort
