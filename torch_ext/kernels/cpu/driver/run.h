#pragma once

#include "plan.h"

namespace gridwarp {

// Carries out a plan. Any number of callers may do so at once.
void run(const Plan& plan, const Pointers& data, int threads);

}  // namespace gridwarp
