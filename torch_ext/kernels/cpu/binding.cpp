// The Python module. It takes sizes, strides and addresses, and knows nothing of torch.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "driver/isa.h"
#include "driver/run.h"
#include "driver/schedule.h"

namespace nb = nanobind;

namespace gridwarp {
namespace {

using Sizes = std::vector<int64_t>;
using Operand = std::tuple<Sizes, Sizes, int>;  // shape, strides, dtype

View view_of(Operand operand, bool components_last = false) {
  auto& [shape, strides, dtype] = operand;
  if (shape.size() < 3 || shape.size() > 2 + MAX_RANK || strides.size() != shape.size())
    throw nb::value_error("an operand needs 3 to 5 axes, and a stride for each");
  if (components_last) {
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  }
  return View(Dtype(dtype), shape.size(), shape.data(), strides.data());
}

struct Launcher {
  Plan plan;

  Launcher(size_t widest, int mode, int source, bool align_corners, bool xy_order,
           const Sizes& padding, const Sizes& derivative, double fill,
           std::optional<std::uint64_t> integer_fill, int coordinate,
           const std::optional<Operand>& image, const Operand& grid, const Operand& samples,
           const std::optional<Operand>& grid_grad, const std::optional<Operand>& image_grad) {
    Problem problem = {};
    problem.mode = Mode(mode);
    problem.source = Source(source);
    problem.align_corners = align_corners;
    problem.xy_order = xy_order;
    problem.fill = fill;
    problem.integer_fill = integer_fill;
    problem.coordinate = Dtype(coordinate);
    const bool components_last = problem.source != Source::affine;
    problem.grid = view_of(grid, components_last);
    problem.samples = view_of(samples);
    if (image) problem.image = view_of(*image);
    if (grid_grad) problem.grid_grad = view_of(*grid_grad, components_last);
    if (image_grad) problem.image_grad = view_of(*image_grad);
    for (int axis = 0; axis < problem.rank(); ++axis) {
      problem.padding[axis] = Padding(padding.at(axis));
      problem.derivative[axis] = derivative.at(axis);
    }
    plan = make_plan(problem, isa_for(problem, widest));
  }

  void launch(std::uintptr_t image, std::uintptr_t grid, std::uintptr_t samples,
              std::uintptr_t grid_grad, std::uintptr_t image_grad, int threads) const {
    const auto at = [](std::uintptr_t address) { return reinterpret_cast<char*>(address); };
    // Giving up the GIL for less would cost more than it frees.
    constexpr double CYCLES_WORTH_RELEASE = 5e3;
    std::optional<nb::gil_scoped_release> released;
    if (plan.front().cycles > CYCLES_WORTH_RELEASE) released.emplace();
    run(plan, {at(image), at(grid), at(samples), at(grid_grad), at(image_grad)}, threads);
  }

  std::vector<std::string> describe(int threads) const {
    std::vector<std::string> passes;
    for (const Pass& pass : plan) {
      const Schedule schedule = make_schedule(pass, threads);
      const Strategy& strategy = pass.strategy;
      std::string text = strategy.lanes == Lanes::points ? "planes" : "pixels";
      if (pass.problem.stack) text += " stacked";
      if (strategy.copies_image || strategy.sums_in_scratch) text += " copied";
      if (schedule.together) text += ", by points";
      else if (schedule.splits > 1) text += ", by channels";
      else if (schedule.threads > 1) text += ", by images";
      passes.push_back(text);
    }
    return passes;
  }
};

std::vector<std::string> isa_names() {
  std::vector<std::string> names;
  for (const NamedIsa& each : supported_isas()) names.push_back(each.name);
  return names;
}

}  // namespace
}  // namespace gridwarp

NB_MODULE(_native, module) {
  using namespace gridwarp;
  using namespace nb::literals;
  using Optional = const std::optional<Operand>&;
  nb::set_leak_warnings(false);  // cached plans outlive the module
  module.def("supported_isas", isa_names);
  nb::class_<Launcher>(module, "Plan")
      .def(nb::init<size_t, int, int, bool, bool, const Sizes&, const Sizes&, double,
                    std::optional<std::uint64_t>, int, Optional, const Operand&, const Operand&,
                    Optional, Optional>(),
           "widest"_a, "mode"_a, "source"_a, "align_corners"_a, "xy_order"_a, "padding"_a,
           "derivative"_a, "fill"_a, "integer_fill"_a.none(), "coordinate"_a, "image"_a.none(),
           "grid"_a, "samples"_a, "grid_grad"_a.none(), "image_grad"_a.none())
      .def("launch", &Launcher::launch)
      .def("describe", &Launcher::describe);
}
