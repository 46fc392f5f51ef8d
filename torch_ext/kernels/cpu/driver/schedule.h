// How threads share a pass. It depends on the plan and the thread count alone, never on timing,
// which is why results repeat bit for bit.
#pragma once

#include "plan.h"

namespace gridwarp {

struct Schedule {
  int threads;     // all or one: a smaller team would make libgomp end the pool's other threads
  bool together;   // all threads work on one image at a time, and not each on its own
  int64_t splits;  // ranges into which each image's channels are cut
};

constexpr double CYCLES_WORTH_THREADS = 4e4;

inline Schedule make_schedule(const Pass& pass, int threads) {
  if (threads == 1 || pass.cycles < CYCLES_WORTH_THREADS) return {1, false, 1};
  const Problem& problem = pass.problem;
  const Strategy& strategy = pass.strategy;
  const int64_t images = problem.any_image().batch, channels = problem.any_image().channels;
  const auto cycles = [&](int64_t count) {
    return strategy.locate_cycles + std::min(count, channels) * strategy.channel_cycles;
  };

  // Together, a push visits twice the chunks that reach into another thread's part of the image.
  const int64_t chunks = pass.chunks * pass.entries;
  const double friction = problem.image_grad ? 1.4 : strategy.packs ? 1.2 : 1.02;
  double least = friction * images * cycles(channels) * divide_up(chunks, threads) / chunks;
  Schedule best = {threads, true, 1};

  // Each split keeps its own slopes, which must not outgrow the samples.
  const int64_t grains = divide_up(channels, strategy.grain);
  const int64_t affordable = problem.grid_grad ? channels / (2 * problem.rank()) : grains;
  const int64_t most = std::max<int64_t>(1, std::min<int64_t>({threads, grains, affordable}));
  for (int64_t splits = 1; splits <= most; ++splits) {
    const double time =
        divide_up(images * splits, threads) * cycles(divide_up(grains, splits) * strategy.grain);
    if (time < least) {
      least = time;
      best = {threads, false, splits};
    }
  }
  return best;
}

}  // namespace gridwarp
