// The Python module's part for fused.h.
#include "fused.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "launch.h"

namespace nb = nanobind;

namespace gridwarp {

void bind_fused(nb::module_& module) {
  const auto launch = [](const FusedPlan& plan, const std::vector<std::uintptr_t>& addresses,
                         int threads) {
    FusedPlan::Data data = {};
    for (size_t i = 0; i < addresses.size(); ++i)
      data.at(i) = reinterpret_cast<char*>(addresses[i]);
    run_on_pool(plan, data, threads);
  };
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::class_<Level>(module, "Level").def(nb::init<std::vector<std::int64_t>, std::int64_t>());
  nb::class_<FusedPlan>(module, "FusedPlan")
      .def_static("weigh", FusedPlan::weigh)
      .def_static("weigh_backward", FusedPlan::weigh_backward, any, optional, any, any, optional,
                  optional, optional, optional)
      .def_static("attend", FusedPlan::attend)
      .def_static("attend_backward", FusedPlan::attend_backward, any, any, any, any, any, any,
                  optional, optional, optional)
      .def_static("correlate", FusedPlan::correlate)
      .def_static("correlate_backward", FusedPlan::correlate_backward, any, any, any, any, any, any,
                  optional, optional, optional)
      .def("launch", launch);
}

}  // namespace gridwarp
