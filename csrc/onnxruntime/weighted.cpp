// Weigh, Attend and Correlate of the domain "gridwarp". See docs/reference/onnx-domain.md.
// The core checks the operands, so this looks only at what it needs for the output's shape.
#include "node.h"

namespace gridwarp::ort {
namespace {

void require_inputs(const Call& call, size_t count) {
  if (call.input_count() != count)
    throw std::invalid_argument("the node must have " + std::to_string(count) + " inputs");
}

Tensor input(const Call& call, size_t index, const char* name, size_t least_axes) {
  Tensor tensor = call.input(index);
  if (tensor.shape.size() < least_axes)
    throw std::invalid_argument(name + (" must have at least " + std::to_string(least_axes)) +
                                " axes, got " + show(tensor.shape));
  return tensor;
}

std::vector<Level> read_levels(const Tensor& sizes, const Shape& points, int64_t rank) {
  const int64_t count = points.size();
  const bool fits = rank >= 1 && rank <= 3 &&
                    (sizes.shape == Shape{count, rank} || sizes.shape == Shape{count * rank});
  if (sizes.type != Type::int64 || !fits)
    throw std::invalid_argument(
        "sizes must hold int64 lengths, 1 to 3 as the locations have, for "
        "each of " +
        std::to_string(count) + " levels, got a shape " + show(sizes.shape) + " for " +
        std::to_string(rank) + " components");
  std::vector<Level> levels;
  const auto* lengths = reinterpret_cast<const int64_t*>(sizes.data);
  for (int64_t i = 0; i < count; ++i, lengths += rank)
    levels.push_back({{lengths, lengths + rank}, points[i]});
  return levels;
}

}  // namespace

Kernel fused_weigh(const Attributes& attributes) {
  Spec spec = read_spec(attributes);
  spec.fill = attributes.number("fill");
  return [spec](const Call& call) {
    require_inputs(call, 3);
    const Tensor image = input(call, 0, "the image", 3), grid = input(call, 1, "grid", 4);
    const Tensor weights = call.input(2);
    const Tensor sums = call.output(image.type, {grid.shape[0], image.shape[1], grid.shape[1]});
    call.run(FusedPlan::weigh(spec, image, grid, weights, sums),
             {image.data, grid.data, weights.data, sums.data});
  };
}

Kernel fused_attend(const Attributes& attributes) {
  return [points = attributes.integers("points")](const Call& call) {
    require_inputs(call, 4);
    const Tensor value = input(call, 0, "value", 4), locations = input(call, 1, "locations", 5);
    const Tensor weights = call.input(2);
    const auto levels = read_levels(call.input(3), points, locations.shape.back());
    const Tensor result = call.output(
        value.type, {value.shape[0], locations.shape[1], value.shape[2], value.shape[3]});
    call.run(FusedPlan::attend(levels, "", value, locations, weights, result),
             {value.data, locations.data, weights.data, result.data});
  };
}

Kernel fused_correlate(const Attributes& attributes) {
  const Spec spec = {mode_named("linear"), read_padding(attributes), true, "pixel",
                     read_order(attributes)};
  const Shape radius = attributes.integers("radius");
  return [spec, radius, offsets = window_size(radius)](const Call& call) {
    require_inputs(call, 3);
    const Tensor queries = input(call, 0, "queries", 3), image = call.input(1);
    const Tensor centres = call.input(2);
    const Tensor result = call.output(queries.type, {queries.shape[0], offsets, queries.shape[2]});
    call.run(FusedPlan::correlate(spec, radius, queries, image, centres, result),
             {queries.data, image.data, centres.data, result.data});
  };
}

}  // namespace gridwarp::ort
