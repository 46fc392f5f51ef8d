// Running a pass on an executor.
#pragma once

#include "plan.h"

namespace gridwarp {

// Returns each Oddity that it met.
unsigned run_pass(const Pass& pass, const Pointers& data, Executor& executor);

}  // namespace gridwarp
