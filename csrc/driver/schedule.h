// How threads share a pass. It depends on the plan and the thread count alone, never on timing,
// which is why results repeat bit for bit.
#pragma once

#include "plan.h"

namespace gridwarp {

// The tasks that share some work, and which of them this one is.
struct Team {
  int rank, size;

  Range share(int64_t count) const {
    if (size == 1) return {0, count};
    return {count * rank / size, count * (rank + 1) / size};
  }
};

// Calls work(rank) for the first `tasks` ranks, and returns once all have finished.
template <class Work>
void run_phase(Executor& executor, int tasks, Work work) {
  if (tasks == 1) return work(0);
  auto task = [&](int rank) {
    if (rank < tasks) work(rank);
  };
  using Task = decltype(task);
  executor.for_each([](void* context, size_t rank) { (*static_cast<Task*>(context))(rank); },
                    &task);
}

struct Schedule {
  int threads;     // all of the executor's, or one
  bool together;   // all threads share each image's points, instead of taking images of their own
  int64_t splits;  // ranges into which each image's channels are cut
  int teams;       // how many images, or ranges of their channels, are in progress at once
};

constexpr double CYCLES_WORTH_THREADS = 4e4;

inline Schedule make_schedule(const Pass& pass, const Executor& executor) {
  const int threads = executor.threads;
  if (threads == 1 || pass.cycles < CYCLES_WORTH_THREADS) return {1, false, 1, 1};
  const Problem& problem = pass.problem;
  const Strategy& strategy = pass.strategy;
  const int64_t images = problem.any_image().batch, channels = problem.any_image().channels;
  const auto cycles = [&](int64_t count) {
    return strategy.point_cycles + std::min(count, channels) * strategy.channel_cycles;
  };

  // Sharing an image costs extra. In a push, a chunk that reaches into the parts of two threads is
  // visited by both, which also changes the order of the sums.
  const int64_t chunks = pass.chunks * pass.entries;
  const double pushing = strategy.direct() && !strategy.sorts() ? 1.2 : 1.4;
  const double friction = problem.image_grad ? pushing : strategy.copies_image ? 1.2 : 1.02;
  double least = friction * images * cycles(channels) * divide_up(chunks, threads) / chunks;
  Schedule best = {threads, true, 1, 1};
  if (problem.image_grad && executor.reproducible) {
    least = images * cycles(channels);
    best = {1, false, 1, 1};
  }

  // Each team holds its own copies, and each split its own slopes.
  const int64_t copies = (strategy.copies_image + strategy.sums_in_scratch) * pass.copy_bytes;
  const int64_t slopes = problem.samples.batch * pass.chunks * pass.slope_bytes;
  const int64_t grains = divide_up(channels, strategy.grain);
  for (int64_t splits = 1; splits <= std::min<int64_t>(threads, grains); ++splits) {
    const int64_t room =
        problem.scratch_budget() - (pass.merges_slopes(splits) ? splits * slopes : 0);
    const int64_t teams = std::min<int64_t>({threads, images * splits, room / (copies + 1)});
    if (teams < 1) break;
    const double time =
        divide_up(images * splits, teams) * cycles(divide_up(grains, splits) * strategy.grain);
    if (time < least) {
      least = time;
      best = {threads, false, splits, int(teams)};
    }
  }
  return best;
}

}  // namespace gridwarp
