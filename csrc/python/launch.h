// What the module's two kinds of plan share.
#pragma once

#include <nanobind/nanobind.h>

#include "openmp.h"

namespace gridwarp {

template <class AnyPlan, class Data>
auto run_on_pool(const AnyPlan& plan, const Data& data, int threads) {
  // For a shorter call, releasing the GIL would cost more time than it frees.
  constexpr double CYCLES_WORTH_RELEASE = 5e3;
  std::optional<nanobind::gil_scoped_release> released;
  if (plan.cycles() > CYCLES_WORTH_RELEASE) released.emplace();
  OpenMp pool(threads);
  return plan.run(data, pool);
}

void bind_fused(nanobind::module_& module);

}  // namespace gridwarp
