// A checked call that needs a kernel: no operand is empty, and the weights do not vanish.
#pragma once

#include <optional>

#include "api.h"
#include "view.h"

namespace gridwarp {

struct Problem {
  Mode mode;
  const Source* source;
  bool align_corners, xy_order, rounds_as_torch, gathers;
  Padding padding[MAX_RANK];
  int derivative[MAX_RANK];
  int supersample[MAX_RANK] = {1, 1, 1};
  Fill fill;                    // which alone may be NaN or infinite
  std::vector<Fill> fills;      // by channel, or none
  bool holds_its_fills = true;  // exactly, in the image's type
  bool signed_labels;
  Dtype coordinate;

  // Pull has an image and push an image_grad.
  // Slope has an image, a grid_grad and perhaps an image_grad.
  View grid, samples;
  std::optional<View> image, grid_grad, image_grad;

  std::optional<Stack> stack;  // set by the planner, which then gives the views a batch of 1

  bool pulls() const { return !grid_grad && !image_grad; }
  const View& any_image() const { return image ? *image : *image_grad; }
  int rank() const { return any_image().rank; }
  int taps_per_axis() const { return mode.taps; }
  bool is_nearest() const { return mode.taps == 1; }
  bool has_matrix() const { return source->matrix_shape; }
  int taps() const {
    int count = 1;
    for (int axis = 0; axis < rank(); ++axis) count *= taps_per_axis();
    return count;
  }
  int64_t subsamples() const { return supersample[0] * supersample[1] * supersample[2]; }
  bool averages() const { return subsamples() > 1 && !mode.votes; }
  bool copies_bits() const { return is_nearest() && pulls() && !averages(); }
  // See Variant. Reflection about an outer edge rounds even the coordinates that are inside.
  bool is_plain() const {
    bool plain = pulls() && source->units == Units::pixels;
    for (int a = 0; a < rank(); ++a)
      plain &= !derivative[a] && (align_corners || padding[a] != Padding::reflection);
    return plain;
  }
  // See Variant.
  bool rounds_simply() const {
    bool simply = true;
    for (int a = 0; a < rank(); ++a) {
      const bool folds_taps = mode.folds_taps && padding[a] == Padding::reflection;
      simply &= padding[a] != Padding::circular && !folds_taps && any_image().sizes[a] <= 1 << 24;
    }
    return simply;
  }
  bool mirrors() const {
    return std::count(&padding[0], &padding[0] + rank(), Padding::reflection);
  }
  int64_t scratch_budget() const { return any_image().bytes() + samples.bytes(); }
  // The type in which the kernels hold samples, and weights.
  Dtype sum() const {
    if (copies_bits()) return samples.dtype;
    if (mode.votes) return coordinate;
    return samples.dtype == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  }
};

// Checks the spec against an image, and describes a pull of one point from it.
Problem pull_problem(const Spec& spec, const Operand& image);

// Whether the weights have been differentiated to zero.
bool vanishes(const Spec& spec);

}  // namespace gridwarp
