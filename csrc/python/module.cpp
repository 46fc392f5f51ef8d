// The Python module: api.h, with addresses as integers. It knows nothing of torch.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api.h"
#include "driver/memory.h"
#include "launch.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace gridwarp;

namespace {

char* at(std::uintptr_t address) { return reinterpret_cast<char*>(address); }

unsigned launch(const Plan& plan, std::uintptr_t image, std::uintptr_t grid, std::uintptr_t samples,
                std::uintptr_t grid_grad, std::uintptr_t image_grad, int threads) {
  return run_on_pool(
      plan, Pointers{at(image), at(grid), at(samples), at(grid_grad), at(image_grad)}, threads);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // cached plans outlive the module
  module.def("supported_isas", supported_isas);
  module.def("has_quick_gathers", has_quick_gathers);
  module.def(
      "prefer_huge_pages",
      [](std::uintptr_t address, int64_t bytes) { prefer_huge_pages(at(address), bytes); },
      "address"_a, "bytes"_a);

  nb::enum_<Type>(module, "Type")
      .value("float16", Type::float16)
      .value("bfloat16", Type::bfloat16)
      .value("float32", Type::float32)
      .value("float64", Type::float64)
      .value("bool", Type::boolean)
      .value("int8", Type::int8)
      .value("int16", Type::int16)
      .value("int32", Type::int32)
      .value("int64", Type::int64)
      .value("uint8", Type::uint8)
      .value("uint16", Type::uint16)
      .value("uint32", Type::uint32)
      .value("uint64", Type::uint64);
  nb::enum_<Padding>(module, "Padding")
      .value("constant", Padding::constant)
      .value("border", Padding::border)
      .value("reflection", Padding::reflection)
      .value("circular", Padding::circular);
  nb::enum_<Pattern>(module, "Pattern")
      .value("scattered", Pattern::scattered)
      .value("turned", Pattern::turned)
      .value("level", Pattern::level);
  nb::enum_<Order>(module, "Order").value("xy", Order::xy).value("ij", Order::ij);

  using Lengths = std::vector<std::int64_t>;
  nb::class_<Operand>(module, "Operand").def(nb::init<Type, Lengths, Lengths>());
  nb::class_<Mode>(module, "Mode").def_static("named", mode_named, nb::rv_policy::copy);
  nb::class_<Spec>(module, "Spec")
      .def(nb::init<Mode, std::vector<Padding>, bool, std::string, Order, Number, std::vector<int>,
                    bool, std::string, std::vector<Number>, Lengths, bool>(),
           "mode"_a, "padding"_a, "align_corners"_a, "source"_a, "order"_a, "fill"_a,
           "derivative"_a, "rounds_as_torch"_a = true, "isa"_a = "",
           "fills"_a = std::vector<Number>{}, "supersample"_a = Lengths{},
           "gathers"_a = has_quick_gathers());
  nb::class_<Plan>(module, "Plan")
      .def_static("pull", Plan::pull)
      .def_static("push", Plan::push)
      .def_static("slope", Plan::slope, "spec"_a, "image"_a, "samples"_a, "grid"_a, "grid_grad"_a,
                  "image_grad"_a.none())
      .def_static("prefilter", Plan::prefilter)
      .def("launch", launch)
      .def(
          "describe",
          [](const Plan& plan, int threads, Pattern pattern) {
            return plan.describe(OpenMp(threads), pattern);
          },
          "threads"_a, "pattern"_a = Pattern::scattered);
  bind_fused(module);
}
