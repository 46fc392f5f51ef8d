// A call as Python describes it. See backend.py and spec.py for the meaning of each field.
#pragma once

#include <optional>

#include "view.h"

namespace gridwarp {

struct Problem {
  Mode mode;
  Source source;
  bool align_corners, xy_order;
  Padding padding[MAX_RANK];
  int derivative[MAX_RANK];
  double fill;
  std::optional<std::uint64_t> integer_fill;
  Dtype coordinate;

  // Pull has an image, push an image_grad, and slope an image, a grid_grad and perhaps both.
  View grid, samples;
  std::optional<View> image, grid_grad, image_grad;

  std::optional<Stack> stack;  // the plan's own doing: the views then have a batch of 1

  bool pulls() const { return !grid_grad && !image_grad; }
  const View& any_image() const { return image ? *image : *image_grad; }
  int rank() const { return any_image().rank; }
  int taps_per_axis() const { return mode == Mode::nearest ? 1 : mode == Mode::linear ? 2 : 4; }
  int taps() const {
    int count = 1;
    for (int axis = 0; axis < rank(); ++axis) count *= taps_per_axis();
    return count;
  }
  int64_t scratch_budget() const { return any_image().bytes() + samples.bytes(); }
  // The type in which the kernels hold samples.
  Dtype sum() const {
    if (mode == Mode::nearest && pulls()) return samples.dtype;
    return samples.dtype == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  }
};

struct Pointers {
  char *image, *grid, *samples, *grid_grad, *image_grad;
};

}  // namespace gridwarp
