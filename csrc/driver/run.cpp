// Gives each task its scratch memory and its share of a pass. Where one task needs what another has
// written, the work is cut into phases, each a parallel-for of its own.
#include "run.h"

#include <atomic>

#include "memory.h"
#include "schedule.h"
#include "worker.h"

namespace gridwarp {

unsigned run_pass(const Pass& pass, const Pointers& data, Executor& executor) {
  const Problem& problem = pass.problem;
  if (problem.pulls()) prefer_huge_pages(data.samples, problem.samples.bytes());
  if (problem.grid_grad) prefer_huge_pages(data.grid_grad, problem.grid_grad->bytes());
  if (problem.image_grad) prefer_huge_pages(data.image_grad, problem.image_grad->bytes());

  const Strategy& strategy = pass.strategy;
  const Schedule schedule = make_schedule(pass, executor);
  const int64_t channels = problem.any_image().channels;
  const int64_t units = problem.any_image().batch * schedule.splits;
  const int64_t all_chunks = problem.samples.batch * pass.chunks;
  const int teams = schedule.teams;

  // One allocation, before the tasks start, since they have no way to report a failure.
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
  const Part matrices =
      reserve(problem.grid_grad && problem.has_matrix(), all_chunks, MAX_MATRIX * sizeof(double));
  const Scratch scratch(bytes);
  const auto find = [&](Part part, int64_t index = 0) {
    return part.start < 0 ? nullptr : scratch.data() + part.start + index * part.each;
  };

  std::atomic<unsigned> met = 0;
  // Calls work(worker, rank) for the first `tasks` ranks.
  const auto phase = [&](int tasks, auto work) {
    run_phase(executor, tasks, [&](int rank) {
      const int64_t team = schedule.together ? 0 : std::min(rank, teams - 1);
      const Shared shared = {find(copies, team), find(sums, team),
                             reinterpret_cast<Range*>(find(spans)), find(kept),
                             reinterpret_cast<double*>(find(matrices))};
      Worker worker(pass, data, shared, find(own, rank),
                    schedule.together ? Team{rank, tasks} : Team{0, 1});
      work(worker, rank);
      if (worker.met()) met |= worker.met();
    });
  };
  // A unit is one split of one image's channels.
  const auto for_each_group = [&](Range some_units, auto visit) {
    for (int64_t unit = some_units.begin; unit < some_units.end; ++unit) {
      Group group = {unit, 0, {}, true};
      Range range = {0, channels};
      if (schedule.splits > 1) {
        group = {unit / schedule.splits, unit % schedule.splits, {}, true};
        const Team split = {int(group.split), int(schedule.splits)};
        const Range grains = split.share(divide_up(channels, strategy.grain));
        range = {grains.begin * strategy.grain, std::min(grains.end * strategy.grain, channels)};
      }
      for (; range.begin < range.end; range.begin += strategy.group, group.first = false) {
        group.channels = {range.begin, std::min(range.begin + strategy.group, range.end)};
        visit(group);
      }
    }
  };

  const int threads = schedule.threads;
  if (schedule.together && (strategy.copies_image || problem.image_grad)) {
    for_each_group({0, units}, [&](const Group& group) {
      if (strategy.copies_image) phase(threads, [&](Worker& worker, int) { worker.copy(group); });
      phase(threads, [&](Worker& worker, int) { worker.sweep_own_chunks(group); });
      if (problem.image_grad)
        phase(threads, [&](Worker& worker, int) { worker.finish_push(group); });
    });
  } else {
    phase(schedule.together ? threads : teams, [&](Worker& worker, int rank) {
      for_each_group(Team{schedule.together ? 0 : rank, teams}.share(units),
                     [&](const Group& group) {
                       if (strategy.copies_image) worker.copy(group);
                       worker.sweep_own_chunks(group);
                       if (problem.image_grad) worker.finish_push(group);
                     });
    });
  }
  if (find(kept)) {
    phase(threads, [&](Worker& worker, int rank) {
      worker.merge_slopes(Team{rank, threads}.share(all_chunks), schedule.splits);
    });
  }
  if (char* shares = find(matrices))
    write_matrices(pass, reinterpret_cast<double*>(shares), data.grid_grad);
  return met;
}

}  // namespace gridwarp
