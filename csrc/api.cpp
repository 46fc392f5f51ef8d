// From a caller's spec and operands to the driver's Problem, and the cases that need no kernel.
#include "api.h"

#include <cstring>

#include "driver/check.h"
#include "driver/coordinates.h"
#include "driver/isa.h"
#include "driver/prefilter.h"
#include "driver/run.h"
#include "driver/schedule.h"

namespace gridwarp {
namespace {

constexpr Mode MODES[] = {
#include "modes.inc"
};

// The driver sees a grid's components as channels, so they move from the last axis to the second.
View view_of(Operand operand, bool components_last = false) {
  auto& [type, shape, strides] = operand;
  if (components_last) {
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  }
  return View(dtype_of(type), shape.size(), shape.data(), strides.data());
}

Problem problem_of(const Spec& spec, const Isa& isa, const Source& source,
                   const Operands& operands) {
  const Operand& image = operands.any_image();
  Problem problem = {
      spec.mode,   &source, spec.align_corners, spec.order == Order::xy, spec.rounds_as_torch,
      spec.gathers};
  std::copy(spec.padding.begin(), spec.padding.end(), problem.padding);
  std::copy(spec.derivative.begin(), spec.derivative.end(), problem.derivative);
  std::copy(spec.supersample.begin(), spec.supersample.end(), problem.supersample);
  problem.signed_labels = is_signed(image.type);
  const auto fill_of = [&](const Number& number) {
    Fill fill = {value_of(number), 0};
    if (!is_float(image.type)) return Fill{fill.value, integer_bits(number)};
    isa.mover(Dtype::float64, dtype_of(image.type))({&fill.value, 0, 0}, {&fill.bits, 0, 0}, 1, 1);
    double held;
    isa.mover(dtype_of(image.type), Dtype::float64)({&fill.bits, 0, 0}, {&held, 0, 0}, 1, 1);
    problem.holds_its_fills &= item_size(image.type) > 2 || held == fill.value || held != held;
    return fill;
  };
  problem.fill = fill_of(spec.fills.empty() ? spec.fill : spec.fills[0]);
  if (spec.fills.size() > 1)
    std::transform(spec.fills.begin(), spec.fills.end(), back_inserter(problem.fills), fill_of);
  problem.coordinate = dtype_of(coordinate_type(spec.mode, image, operands.grid->type));
  problem.grid = view_of(*operands.grid, !source.matrix_shape);
  problem.samples = view_of(*operands.samples);
  if (operands.image) problem.image = view_of(*operands.image);
  if (operands.image)
    problem.image->dtype = problem.samples.dtype = dtype_of(image.type, sums_pixels(spec));
  if (operands.grid_grad) problem.grid_grad = view_of(*operands.grid_grad, !source.matrix_shape);
  if (operands.image_grad) problem.image_grad = view_of(*operands.image_grad);
  return problem;
}

}  // namespace

Dtype dtype_of(Type type, bool summed) {
  if (summed && type == Type::uint8) return Dtype::uint8;
  if (summed && type == Type::int8) return Dtype::int8;
  if (summed && type == Type::uint16) return Dtype::uint16;
  if (summed && type == Type::int16) return Dtype::int16;
  if (type == Type::bfloat16) return Dtype::bfloat16;
  const int64_t item = item_size(type);
  if (item == 1) return Dtype::byte;
  return item == 2 ? Dtype::float16 : item == 4 ? Dtype::float32 : Dtype::float64;
}

// The weights' degree is below the number of taps.
bool vanishes(const Spec& spec) {
  return std::any_of(spec.derivative.begin(), spec.derivative.end(),
                     [&](int order) { return order >= spec.mode.taps; });
}

Problem pull_problem(const Spec& spec, const Operand& image) {
  const Isa& isa = isa_named(spec.isa);
  const Source& source = source_named(isa, spec.source);
  const Operand grid = {Type::float32, {1, 1, int64_t(spec.padding.size())}, {1, 1, 1}};
  const Operand samples = {image.type, {1, image.shape[1], 1}, {1, 1, 1}};
  const Operands operands = {&image, &grid, &samples};
  check(spec, source, operands);
  return problem_of(spec, isa, source, operands);
}

struct Plan::Steps {
  using Slot = char* Pointers::*;
  std::vector<Slot> needed;                     // the operands that have elements
  std::vector<std::pair<Slot, int64_t>> zeros;  // results that no pass writes, and their bytes
  std::vector<Pass> passes;
  std::vector<Pass> if_turned, if_level;  // in their place, if any: see Pattern
  std::optional<Prefilter> prefilter;

  const std::vector<Pass>& passes_for(Pattern pattern) const {
    if (pattern == Pattern::scattered || if_level.empty()) return passes;
    return pattern == Pattern::level ? if_level : if_turned;
  }
};

Plan::Plan(Steps steps) : steps_(std::make_shared<const Steps>(std::move(steps))) {}

Plan::Plan(const Spec& spec, const Operands& given) {
  const Isa& widest = isa_named(spec.isa);
  const Source& source = source_named(widest, spec.source);
  check(spec, source, given);

  Steps steps;
  const bool all_zero = !element_count(*given.samples) || vanishes(spec);
  const bool flat = spec.mode.taps == 1;
  const auto note = [&](const Operand* operand, Steps::Slot slot, bool zero) {
    const int64_t bytes = operand ? element_count(*operand) * item_size(operand->type) : 0;
    if (bytes) steps.needed.push_back(slot);
    if (bytes && zero) steps.zeros.push_back({slot, bytes});
  };
  note(given.image, &Pointers::image, false);
  note(given.grid, &Pointers::grid, false);
  note(given.samples, &Pointers::samples, all_zero && given.pulls());
  note(given.grid_grad, &Pointers::grid_grad, all_zero || flat);
  note(given.image_grad, &Pointers::image_grad, all_zero);

  // One tap has no slope, so of that call only the push is left, if it has one.
  Operands operands = given;
  if (flat && given.grid_grad) operands.image = operands.grid_grad = nullptr;
  if (!all_zero && (operands.image || operands.image_grad)) {
    Problem problem = problem_of(spec, widest, source, operands);
    const Isa& isa = isa_for(problem, widest);
    problem.source = &source_named(isa, spec.source);
    steps.passes = make_passes(problem, isa, Pattern::scattered);
    if (heeds_pattern(problem, isa)) {
      steps.if_turned = make_passes(problem, isa, Pattern::turned);
      steps.if_level = make_passes(problem, isa, Pattern::level);
    }
  }
  steps_ = std::make_shared<const Steps>(std::move(steps));
}

Plan Plan::pull(const Spec& spec, const Operand& image, const Operand& grid,
                const Operand& samples) {
  return Plan(spec, {&image, &grid, &samples, nullptr, nullptr});
}

Plan Plan::push(const Spec& spec, const Operand& samples, const Operand& grid,
                const Operand& image_grad) {
  return Plan(spec, {nullptr, &grid, &samples, nullptr, &image_grad});
}

Plan Plan::slope(const Spec& spec, const Operand& image, const Operand& samples,
                 const Operand& grid, const Operand& grid_grad,
                 const std::optional<Operand>& image_grad) {
  return Plan(spec, {&image, &grid, &samples, &grid_grad, image_grad ? &*image_grad : nullptr});
}

Plan Plan::prefilter(const Spec& spec, const Operand& image, const Operand& samples) {
  const Isa& isa = isa_named(spec.isa);
  check_prefilter(spec, image, samples);
  Steps steps;
  if (element_count(image)) {
    steps.needed = {&Pointers::image, &Pointers::samples};
    steps.prefilter.emplace(spec, isa, view_of(image), view_of(samples));
  }
  return Plan(std::move(steps));
}

unsigned Plan::run(const Pointers& data, Executor& executor) const {
  if (executor.threads < 1) refuse("the executor must have at least one thread");
  for (const auto slot : steps_->needed) {
    if (!(data.*slot)) refuse("an operand that has elements has no memory");
  }
  for (const auto& [slot, bytes] : steps_->zeros) std::memset(data.*slot, 0, bytes);
  const Pattern pattern =
      steps_->if_level.empty() ? Pattern::scattered : find_pattern(steps_->passes[0], data.grid);
  unsigned met = 0;
  for (const Pass& pass : steps_->passes_for(pattern)) met |= run_pass(pass, data, executor);
  if (steps_->prefilter) steps_->prefilter->run(data.image, data.samples, executor);
  return met;
}

double Plan::cycles() const {
  if (steps_->prefilter) return steps_->prefilter->cycles();
  return steps_->passes.empty() ? 0 : steps_->passes[0].cycles;
}

std::vector<std::string> Plan::describe(const Executor& executor, Pattern pattern) const {
  std::vector<std::string> texts;
  for (const Pass& pass : steps_->passes_for(pattern)) {
    const Schedule schedule = make_schedule(pass, executor);
    const Strategy& strategy = pass.strategy;
    constexpr const char* LANES[] = {"planes", "pixels", "quads"};
    std::string text = LANES[int(strategy.lanes)];
    if (strategy.direct()) text += strategy.sorts() ? " sorted" : " direct";
    if (strategy.columns) text += " tiled";
    if (pass.problem.stack) text += " stacked";
    if (strategy.copies_image || strategy.sums_in_scratch) text += " copied";
    if (schedule.together) text += ", by points";
    else if (schedule.splits > 1) text += ", by channels";
    else if (schedule.threads > 1) text += ", by images";
    texts.push_back(text);
  }
  return texts;
}

const Mode& mode_named(const std::string& name) {
  std::string names;
  for (const Mode& mode : MODES) {
    if (name == mode.name) return mode;
    names += std::string(mode.name) + ", ";
  }
  refuse("mode must be one of " + names + "got '" + name + "'");
}

int64_t item_size(Type type) {
  constexpr int64_t BYTES[] = {2, 2, 4, 8, 1, 1, 2, 4, 8, 1, 2, 4, 8};
  return BYTES[int(type)];
}

// Nearest ignores the image's type, so that a label map and its image pick the same pixels.
Type coordinate_type(const Mode& mode, const Operand& image, Type grid) {
  bool wide = grid == Type::float64 || (image.type == Type::float64 && mode.taps > 1);
  for (size_t axis = 2; axis < image.shape.size(); ++axis) wide |= image.shape[axis] > 1 << 24;
  return wide ? Type::float64 : Type::float32;
}

}  // namespace gridwarp
