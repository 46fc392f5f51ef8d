// The cost rule: which kernels suit a problem, and how much they take on at once.
#pragma once

#include "problem.h"

namespace gridwarp {

struct Strategy {
  Lanes lanes;
  bool packs;           // the kernels work on a channels-last copy of each group of channels
  bool sums_in_scratch;  // a push adds into scratch memory, which is then copied out
  int64_t group;        // channels that one sweep over the points serves
  int64_t grain;        // threads share out channels in multiples of this
  int64_t chunk;        // points whose taps are found at once
  int64_t pixel_pitch;  // elements per pixel of a packed copy
  double locate_cycles, channel_cycles;  // per point: to find its taps, and to serve one channel
};

Strategy choose_strategy(const Problem& problem, const Isa& isa);

}  // namespace gridwarp
