// The builds of the kernels, and which of them this CPU can run.
#pragma once

#include "problem.h"

namespace gridwarp {

// One of supported_isas(), or with an empty name the first.
const Isa& isa_named(const std::string& name);

// The build for one problem, no wider than `widest`.
const Isa& isa_for(const Problem& problem, const Isa& widest);

const Source& source_named(const Isa& isa, const std::string& name);

}  // namespace gridwarp
