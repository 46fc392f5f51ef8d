// Names each call's operands for the driver, and deals with the cases that need no kernel.
#include "fused.h"

#include <cstring>

#include "driver/check.h"
#include "driver/fused/job.h"
#include "driver/problem.h"

namespace gridwarp {
namespace {

const Operand* given(const Optional& operand) { return operand ? &*operand : nullptr; }

std::string image_axes(const Spec& spec) { return "nc" + std::string(spec.padding.size(), 's'); }

Spec attention_spec(const std::vector<Level>& levels, const std::string& isa) {
  if (levels.empty()) refuse("an attention must have at least one level");
  Spec spec = {mode_named("linear"), {levels[0].sizes.size(), Padding::constant}, false, "pixel"};
  spec.isa = isa;
  return spec;
}

}  // namespace

struct FusedPlan::Steps {
  std::vector<int> needed;                     // the operands that have elements
  std::vector<std::pair<int, int64_t>> zeros;  // results that no pass writes, and their bytes
  std::optional<Job> job;
};

FusedPlan::FusedPlan(const FusedCall& call) {
  check(call);
  Steps steps;
  bool all_zero = vanishes(call.spec);
  for (size_t slot = 0; slot < call.arguments.size(); ++slot) {
    const Argument& argument = call.arguments[slot];
    if (!argument.operand) continue;
    const int64_t bytes = element_count(*argument.operand) * item_size(argument.operand->type);
    all_zero |= !bytes;
    if (bytes) steps.needed.push_back(slot);
    if (bytes && argument.role >= IMAGE_GRAD) steps.zeros.push_back({slot, bytes});
  }
  if (!all_zero && !steps.zeros.empty()) {
    steps.zeros.clear();
    steps.job = make_job(call);
  }
  steps_ = std::make_shared<const Steps>(std::move(steps));
}

FusedPlan FusedPlan::weigh(const Spec& spec, const Operand& image, const Operand& grid,
                           const Operand& weights, const Operand& sums) {
  return FusedPlan({spec,
                    {{"the image", IMAGE, image_axes(spec), &image},
                     {"grid", COORDINATES, "nqkd", &grid},
                     {"weights", WEIGHTS, "nqk", &weights},
                     {"sums", VECTORS_GRAD, "ncq", &sums}}});
}

FusedPlan FusedPlan::weigh_backward(const Spec& spec, const Optional& image, const Operand& sums,
                                    const Operand& grid, const Optional& weights,
                                    const Optional& image_grad, const Optional& grid_grad,
                                    const Optional& weights_grad) {
  if (!image && (grid_grad || weights_grad || !image_grad))
    refuse("the image must be given, unless its gradient is the only one wanted");
  if (!weights && (grid_grad || image_grad))
    refuse("weights must be given, unless their gradient is the only one wanted");
  return FusedPlan({spec,
                    {{"the image", IMAGE, image_axes(spec), given(image)},
                     {"sums", VECTORS, "ncq", &sums},
                     {"grid", COORDINATES, "nqkd", &grid},
                     {"weights", WEIGHTS, "nqk", given(weights)},
                     {"image_grad", IMAGE_GRAD, image_axes(spec), given(image_grad)},
                     {"grid_grad", COORDINATES_GRAD, "nqkd", given(grid_grad)},
                     {"weights_grad", WEIGHTS_GRAD, "nqk", given(weights_grad)}}});
}

FusedPlan FusedPlan::attend(const std::vector<Level>& levels, const std::string& isa,
                            const Operand& value, const Operand& locations, const Operand& weights,
                            const Operand& result) {
  return FusedPlan({attention_spec(levels, isa),
                    {{"value", IMAGE, "nshc", &value},
                     {"locations", COORDINATES, "nqhkd", &locations},
                     {"weights", WEIGHTS, "nqhk", &weights},
                     {"the result", VECTORS_GRAD, "nqhc", &result}},
                    levels});
}

FusedPlan FusedPlan::attend_backward(const std::vector<Level>& levels, const std::string& isa,
                                     const Operand& value, const Operand& locations,
                                     const Operand& weights, const Operand& grad,
                                     const Optional& value_grad, const Optional& locations_grad,
                                     const Optional& weights_grad) {
  return FusedPlan({attention_spec(levels, isa),
                    {{"value", IMAGE, "nshc", &value},
                     {"locations", COORDINATES, "nqhkd", &locations},
                     {"weights", WEIGHTS, "nqhk", &weights},
                     {"grad", VECTORS, "nqhc", &grad},
                     {"value_grad", IMAGE_GRAD, "nshc", given(value_grad)},
                     {"locations_grad", COORDINATES_GRAD, "nqhkd", given(locations_grad)},
                     {"weights_grad", WEIGHTS_GRAD, "nqhk", given(weights_grad)}},
                    levels});
}

FusedPlan FusedPlan::correlate(const Spec& spec, const std::vector<int64_t>& radius,
                               const Operand& queries, const Operand& image, const Operand& centres,
                               const Operand& result) {
  window_size(radius);
  return FusedPlan({spec,
                    {{"queries", VECTORS, "ncq", &queries},
                     {"the image", IMAGE, image_axes(spec), &image},
                     {"centres", COORDINATES, "nqd", &centres},
                     {"the result", WEIGHTS_GRAD, "nkq", &result}},
                    {},
                    radius});
}

FusedPlan FusedPlan::correlate_backward(const Spec& spec, const std::vector<int64_t>& radius,
                                        const Operand& queries, const Operand& image,
                                        const Operand& centres, const Operand& grad,
                                        const Optional& queries_grad, const Optional& image_grad,
                                        const Optional& centres_grad) {
  window_size(radius);
  return FusedPlan({spec,
                    {{"queries", VECTORS, "ncq", &queries},
                     {"the image", IMAGE, image_axes(spec), &image},
                     {"centres", COORDINATES, "nqd", &centres},
                     {"grad", WEIGHTS, "nkq", &grad},
                     {"queries_grad", VECTORS_GRAD, "ncq", given(queries_grad)},
                     {"image_grad", IMAGE_GRAD, image_axes(spec), given(image_grad)},
                     {"centres_grad", COORDINATES_GRAD, "nqd", given(centres_grad)}},
                    {},
                    radius});
}

void FusedPlan::run(const Data& data, Executor& executor) const {
  if (executor.threads < 1) refuse("the executor must have at least one thread");
  for (const int slot : steps_->needed) {
    if (!data[slot]) refuse("an operand that has elements has no memory");
  }
  for (const auto& [slot, bytes] : steps_->zeros) std::memset(data[slot], 0, bytes);
  if (steps_->job) run_job(*steps_->job, data, executor);
}

double FusedPlan::cycles() const { return steps_->job ? steps_->job->pass_cycles : 0; }

}  // namespace gridwarp
