// The builds of the kernels, and which of them this CPU can run.
#pragma once

#include <string>
#include <vector>

#include "problem.h"

namespace gridwarp {

struct NamedIsa {
  std::string name;
  const Isa* isa;
};

// Widest first.
const std::vector<NamedIsa>& supported_isas();

// The build for one problem, no wider than supported_isas()[widest].
const Isa& isa_for(const Problem& problem, size_t widest);

}  // namespace gridwarp
