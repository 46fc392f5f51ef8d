// Everything that the weighted family's driver and kernels assume of a call is checked here first.
#include "driver/check.h"

#include <map>

#include "driver/isa.h"
#include "job.h"

namespace gridwarp {
namespace {

using Shape = std::vector<int64_t>;

// The length of each axis, by its letter, and what set it.
using Lengths = std::map<char, std::pair<int64_t, std::string>>;

void check_levels(const std::vector<Level>& levels, Lengths& lengths) {
  double pixels = 0, points = 0;
  for (const Level& level : levels) {
    if (level.sizes.size() != levels[0].sizes.size() || level.points < 0 ||
        *std::min_element(level.sizes.begin(), level.sizes.end()) < 1)
      refuse(
          "every level must have the same number of sizes, each at least 1, and at least 0 "
          "points, got " +
          show(level.sizes) + " and " + std::to_string(level.points));
    double product = 1;
    for (int64_t size : level.sizes) product *= size;
    pixels += product;
    points += level.points;
  }
  if (std::max(pixels, points) > 0x1p52)
    refuse("the levels must have at most 2^52 pixels and points");
  lengths['s'] = {pixels, "the levels' sizes"};
  lengths['k'] = {points, "the levels' points"};
}

void check_window(const FusedCall& call, Lengths& lengths) {
  const Spec& spec = call.spec;
  const bool fills = value_of(spec.fill) != 0;
  const bool differentiated =
      std::count(spec.derivative.begin(), spec.derivative.end(), 0) < int(spec.derivative.size());
  if (spec.mode.taps != 2 || spec.source != "pixel" || !spec.align_corners || fills ||
      differentiated)
    refuse(
        "a correlation must be linear, in pixels, with align_corners, no fill and no derivative");
  if (call.radius.size() != spec.padding.size())
    refuse("radius must have an entry per padding, got " + show(call.radius));
  lengths['k'] = {window_size(call.radius), "the radius " + show(call.radius)};
}

void check_axes(const FusedCall& call, const Argument& argument, Lengths& lengths) {
  const Shape& shape = argument.operand->shape;
  if (shape.size() != argument.axes.size())
    refuse(argument.name + (" must have " + std::to_string(argument.axes.size())) + " axes, got " +
           show(shape));
  const bool is_image = argument.role % IMAGE_GRAD == IMAGE;
  const bool may_be_shared = is_image && call.levels.empty() && call.radius.empty();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const char letter = argument.axes[axis];
    if (letter == 's' && call.levels.empty()) {
      if (!shape[axis]) refuse("the image must have no empty spatial axis, got " + show(shape));
    } else if (letter != 'n' || !may_be_shared || shape[axis] != 1) {
      const auto& [wanted, reason] =
          lengths.try_emplace(letter, shape[axis], argument.name + (" " + show(shape)))
              .first->second;
      if (shape[axis] != wanted)
        refuse(argument.name + (" must have a length of " + std::to_string(wanted)) + " on axis " +
               std::to_string(axis) + " for " + reason + ", got " + show(shape));
    }
  }
}

void check_type(const FusedCall& call, const Argument& argument) {
  const Operand& operand = *argument.operand;
  const std::string name = argument.name;
  if (!is_float(operand.type)) refuse(name + " must have a float type");
  const Role primal = Role(argument.role % IMAGE_GRAD);
  const Argument* own = call.find(primal);
  if (own && (own->operand->type != operand.type || own->operand->shape != operand.shape))
    refuse(name + " must have the type and the shape of " + own->name);
  const bool like_image = primal == VECTORS || (primal == WEIGHTS && !call.radius.empty());
  if (like_image && operand.type != call.any_image().operand->type)
    refuse(name + " must have the type of " + call.any_image().name);
}

}  // namespace

int64_t window_size(const Shape& radius) {
  double count = radius.empty() || radius.size() > MAX_RANK ? 0 : 1;
  for (int64_t each : radius) count *= each < 0 ? 0 : 2.0 * each + 1;
  if (count < 1 || count > 65536)
    refuse(
        "radius must be 1 to 3 lengths of at least 0, for a window of at most 65536 pixels, got " +
        show(radius));
  return count;
}

void check(const FusedCall& call) {
  const Spec& spec = call.spec;
  const int64_t rank = spec.padding.size();
  if (rank < 1 || rank > MAX_RANK)
    refuse("there must be 1 to 3 spatial axes, got " + std::to_string(rank));
  const Source& source = source_named(isa_named(spec.isa), spec.source);
  if (source.place[0]) refuse("source must be normalized or pixel, got '" + spec.source + "'");
  if (!spec.fills.empty()) refuse("a weighted sum must have one fill for all channels");

  Lengths lengths = {{'d', {rank, std::to_string(rank) + " spatial axes"}}};
  if (!call.levels.empty()) check_levels(call.levels, lengths);
  if (!call.radius.empty()) check_window(call, lengths);
  for (const Argument& argument : call.arguments) {
    if (!argument.operand) continue;
    check_layout(argument.name, argument.operand, argument.role >= IMAGE_GRAD);
    check_axes(call, argument, lengths);
    check_type(call, argument);
  }
  const Shape ones(rank + 2, 1);
  pull_problem(spec, {call.any_image().operand->type, ones, ones});  // checks the rest of the spec
}

}  // namespace gridwarp
