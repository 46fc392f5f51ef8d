// ONNX's GridSample.
#include <cstring>

#include "node.h"
#include "point_by_point.h"

namespace gridwarp::ort {
namespace {

void sample(Spec spec, const Call& call) {
  const Tensor image = call.input(0), grid = call.input(1);
  const int64_t rank = int64_t(image.shape.size()) - 2;
  if (rank < 1 || grid.shape.size() != image.shape.size() || grid.shape.back() != rank ||
      grid.shape[0] != image.shape[0])
    throw std::invalid_argument(
        "X must be (N, C, *spatial) and grid (N, *points, D), with D spatial axes and D point "
        "axes, "
        "got " +
        show(image.shape) + " and " + show(grid.shape));
  Shape shape = {image.shape[0], image.shape[1]};
  shape.insert(shape.end(), grid.shape.begin() + 1, grid.shape.end() - 1);
  const Tensor samples = call.output(image.type, shape);
  if (samples.empty()) return;

  spec.padding = std::vector<Padding>(rank, spec.padding[0]);
  if (image.empty()) {
    if (spec.padding[0] != Padding::constant)
      throw std::invalid_argument("X has no pixel to pad with, got " + show(image.shape));
    std::memset(samples.data, 0, count_from(shape, 0) * item_size(image.type));
  } else if (rank > 3 || (!is_float(image.type) && spec.mode.taps > 1)) {
    sample_point_by_point(spec, image, grid, samples, call);
  } else {
    call.run(Plan::pull(spec, image, grid, samples), {image.data, grid.data, samples.data});
  }
}

// onnxruntime has filled in the attributes' defaults, from ONNX's own schema.
Kernel grid_sample(const Attributes& attributes, const char* linear, const char* cubic) {
  constexpr const char* MODES[] = {"nearest", "linear", "cubic"};
  constexpr Padding PADDINGS[] = {Padding::constant, Padding::border, Padding::reflection};
  const int mode = choice("mode", attributes.text("mode"), {"nearest", linear, cubic});
  const int padding =
      choice("padding_mode", attributes.text("padding_mode"), {"zeros", "border", "reflection"});
  Spec spec = {mode_named(MODES[mode]), {PADDINGS[padding]}};
  spec.align_corners = attributes.integer("align_corners");
  // Two things send ONNX's ties to other pixels than torch's: it unnormalizes with two roundings,
  // and it picks the nearest pixel before it reflects.
  spec.rounds_as_torch = false;
  spec.mode.folds_taps |= spec.mode.taps == 1;
  return [spec](const Call& call) { sample(spec, call); };
}

}  // namespace

Kernel grid_sample_16(const Attributes& attributes) {
  return grid_sample(attributes, "bilinear", "bicubic");
}

Kernel grid_sample_20(const Attributes& attributes) {
  return grid_sample(attributes, "linear", "cubic");
}

}  // namespace gridwarp::ort
