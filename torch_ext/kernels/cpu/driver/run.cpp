// Gives each thread its scratch memory and its share of a pass.
#include "run.h"

#include "memory.h"
#include "schedule.h"
#include "worker.h"

namespace gridwarp {
namespace {

void run_pass(const Pass& pass, const Pointers& data, int threads) {
  const Problem& problem = pass.problem;
  const Strategy& strategy = pass.strategy;
  const Schedule schedule = make_schedule(pass, threads);
  const int64_t channels = problem.any_image().channels;
  const int64_t units = problem.any_image().batch * schedule.splits;
  const int64_t all_chunks = problem.samples.batch * pass.chunks;
  const int teams = schedule.teams;

  // One allocation, before the threads start, since they have no way to report a failure.
  struct Part {
    int64_t start, each;
  };
  int64_t bytes = 0;
  const auto reserve = [&](bool needed, int64_t count, int64_t each) {
    const Part part = {needed ? bytes : -1, each};
    if (needed) bytes += round_up(count * each, 64);
    return part;
  };
  const Part own = reserve(true, schedule.threads, pass.scratch.size);
  const Part copies = reserve(strategy.copies_image, teams, pass.copy_bytes);
  const Part sums = reserve(strategy.sums_in_scratch, teams, pass.copy_bytes);
  const Part spans =
      reserve(schedule.together && problem.image_grad, pass.chunks * pass.entries, sizeof(Range));
  const Part kept =
      reserve(pass.merges_slopes(schedule.splits), schedule.splits * all_chunks, pass.slope_bytes);
  const Part thetas = reserve(problem.grid_grad && problem.source == Source::affine, all_chunks,
                              THETA_SIZE * sizeof(double));
  const Scratch scratch(bytes);
  const auto find = [&](Part part, int64_t index = 0) {
    return part.start < 0 ? nullptr : scratch.data() + part.start + index * part.each;
  };

  run_on_threads(schedule.threads, [&](Team everyone) {
    const Team crew = {everyone.rank, std::min(everyone.size, teams)};
    const bool idle = !schedule.together && crew.rank >= crew.size;
    const int64_t copy = schedule.together || idle ? 0 : crew.rank;
    const Shared shared = {find(copies, copy), find(sums, copy),
                           reinterpret_cast<Range*>(find(spans)), find(kept),
                           reinterpret_cast<double*>(find(thetas))};
    Worker worker(pass, data, shared, find(own, everyone.rank),
                  schedule.together ? everyone : Team{0, 1});

    const Range mine = schedule.together ? Range{0, units} : idle ? Range{} : crew.share(units);
    for (int64_t unit = mine.begin; unit < mine.end; ++unit) {
      if (schedule.splits == 1) {
        worker.run(unit, {0, channels}, 0);
        continue;
      }
      const Team split = {int(unit % schedule.splits), int(schedule.splits)};
      const Range grains = split.share(divide_up(channels, strategy.grain));
      const Range range = {grains.begin * strategy.grain,
                           std::min(grains.end * strategy.grain, channels)};
      worker.run(unit / schedule.splits, range, split.rank);
    }
    if (shared.slopes) {
      everyone.wait();
      worker.merge_slopes(everyone.share(all_chunks), schedule.splits);
    }
  });
  if (char* shares = find(thetas))
    write_thetas(pass, reinterpret_cast<double*>(shares), data.grid_grad);
}

}  // namespace

void run(const Plan& plan, const Pointers& data, int threads) {
  for (const Pass& pass : plan) {
    const Problem& problem = pass.problem;
    if (problem.pulls()) prefer_huge_pages(data.samples, problem.samples.bytes());
    if (problem.grid_grad) prefer_huge_pages(data.grid_grad, problem.grid_grad->bytes());
    if (problem.image_grad) prefer_huge_pages(data.image_grad, problem.image_grad->bytes());
    run_pass(pass, data, forked ? 1 : threads);
  }
}

}  // namespace gridwarp
