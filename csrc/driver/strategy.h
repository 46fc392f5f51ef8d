// The cost rule: which kernels suit a problem, and how much they take on at once.
#pragma once

#include "problem.h"

namespace gridwarp {

struct Strategy {
  Lanes lanes;
  bool copies_image;     // the kernels read a copy of each group of channels, laid out for `lanes`
  bool sums_in_scratch;  // a push adds into such a copy, which is then written out
  int64_t group;         // channels that one sweep over the points serves
  int64_t grain;         // threads share out channels in multiples of this
  int64_t step;          // channels per call of a kernel
  int64_t chunk;         // points whose taps are found at once
  double point_cycles, channel_cycles;  // estimates per point: once, and for each channel
  int64_t columns = 0;     // if not 0, a chunk is a tile of the samples with rows this long
  Walk walk = Walk::none;  // see kernels/direct/cells.h and sorting.h

  bool direct() const { return walk != Walk::none; }
  bool sorts() const { return walk == Walk::sorted; }
  int64_t rows() const { return chunk / columns; }

  // Whether a copy is channels-last, in the image's own type.
  bool interleaves() const { return lanes == Lanes::quads && copies_image; }
  // Whether a copy is channels-last, with each pixel padded to whole vectors.
  bool packs() const { return lanes == Lanes::channels && (copies_image || sums_in_scratch); }
};

// Whether the best strategy may depend on the pattern.
bool heeds_pattern(const Problem& problem, const Isa& isa);

Strategy choose_strategy(const Problem& problem, const Isa& isa, Pattern pattern);

}  // namespace gridwarp
