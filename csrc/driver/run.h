// Running a pass on an executor.
#pragma once

#include "plan.h"

namespace gridwarp {

void run_pass(const Pass& pass, const Pointers& data, Executor& executor);

}  // namespace gridwarp
