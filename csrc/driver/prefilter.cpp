#include "prefilter.h"

#include <cmath>

#include "memory.h"
#include "schedule.h"
#include "transfer.h"

namespace gridwarp {
namespace {

// The pixel and the sign at a position of an endless line that has the padding's symmetry.
Term extend(int64_t position, int64_t size, Padding padding, bool align_corners) {
  const auto wrap = [](int64_t x, int64_t period) { return (x % period + period) % period; };
  if (padding == Padding::circular) return {wrap(position, size), 1};
  if (padding == Padding::constant) {  // odd about the first pixel outside
    const int64_t phase = wrap(position + 1, 2 * size + 2);
    if (phase % (size + 1) == 0) return {0, 0};
    return phase <= size ? Term{phase - 1, 1} : Term{2 * size + 1 - phase, -1};
  }
  // Only the first tap outside meets a pixel's centre, so border acts as a mirror at the edge.
  const bool centred = padding == Padding::reflection && align_corners;
  const int64_t period = std::max<int64_t>(2 * (size - centred), 1), phase = wrap(position, period);
  return {std::min(phase, period - !centred - phase), 1};
}

Recursion recursion_for(int64_t size, Padding padding, bool align_corners, int reach) {
  Recursion recursion = {size, std::sqrt(3.0) - 2};
  for (int side = 0; side < 2; ++side) {
    Term* const terms = recursion.beyond[side];
    int& count = recursion.terms[side];
    double power = 1;
    for (int step = 0; step < reach; ++step, power *= recursion.pole) {
      const Term term = extend(side ? size + step : -1 - step, size, padding, align_corners);
      int slot = 0;
      while (slot < count && terms[slot].index != term.index) ++slot;
      if (slot == count) terms[count++] = {term.index, 0};
      terms[slot].weight += term.weight * power;
    }
  }
  return recursion;
}

}  // namespace

Prefilter::Prefilter(const Spec& spec, const Isa& isa, const View& image, const View& coefficients)
    : image_(image),
      coefficients_(coefficients),
      elements_(image.bytes() / image.item),
      panel_(4 * isa.vector_bytes / image.item),
      move_(isa.mover(image.dtype, image.dtype)),
      filter_(isa.filter(image.dtype)) {
  const int reach = image.item == sizeof(double) ? MAX_REACH : MAX_REACH / 2;
  for (int axis = 0; axis < image.rank; ++axis) {
    const int64_t size = image.sizes[axis];
    // A line of one pixel has no stride of its own, and all such lines lie side by side.
    const int64_t stride = size > 1 ? coefficients.strides[axis] : elements_;
    const int64_t blocks = elements_ / size / stride;
    sweeps_.push_back({recursion_for(size, spec.padding[axis], spec.align_corners, reach), blocks,
                       stride, stride < panel_ / 2 && blocks >= panel_ / 4});
  }
}

// `pixels` counts through the whole batch.
void Prefilter::copy(char* image, char* coefficients, Range pixels) const {
  const int64_t each = image_.points;
  for (int64_t entry = pixels.begin / each; entry * each < pixels.end; ++entry) {
    const Range own = {std::max<int64_t>(pixels.begin - entry * each, 0),
                       std::min(pixels.end - entry * each, each)};
    const auto copy_run = [&](const Matrix& run, int64_t done, int64_t count) {
      read(move_, image_, image_.at(image, entry, 0), image_.channels,
           {own.begin + done, own.begin + done + count}, run, image_.item);
    };
    coefficients_.for_each_run(coefficients_.at(coefficients, entry, 0), own, copy_run);
  }
}

int64_t Prefilter::panels(const Sweep& sweep) const {
  return sweep.transposes ? divide_up(sweep.blocks, panel_)
                          : sweep.blocks * divide_up(sweep.stride, panel_);
}

void Prefilter::filter(const Sweep& sweep, char* coefficients, int64_t panel, char* scratch) const {
  const int64_t block_size = sweep.recursion.length * sweep.stride, item = image_.item;
  if (!sweep.transposes) {
    const int64_t across = divide_up(sweep.stride, panel_), first = panel % across * panel_;
    return filter_(sweep.recursion, coefficients + (panel / across * block_size + first) * item,
                   sweep.stride, std::min(panel_, sweep.stride - first));
  }
  const int64_t count = std::min(panel_, sweep.blocks - panel * panel_);
  const Matrix blocks = {coefficients + panel * panel_ * block_size * item, block_size, 1};
  const Matrix turned = {scratch, 1, count};
  move_(blocks, turned, count, block_size);
  filter_(sweep.recursion, scratch, sweep.stride * count, sweep.stride * count);
  move_(turned, blocks, count, block_size);
}

void Prefilter::run(char* image, char* coefficients, Executor& executor) const {
  prefer_huge_pages(coefficients, coefficients_.bytes());
  const int threads = cycles() < CYCLES_WORTH_THREADS ? 1 : executor.threads;
  run_phase(executor, threads, [&](int rank) {
    copy(image, coefficients, Team{rank, threads}.share(image_.batch * image_.points));
  });
  for (const Sweep& sweep : sweeps_) {
    const int tasks = std::min<int64_t>(threads, panels(sweep));
    const int64_t block_bytes = sweep.recursion.length * sweep.stride * image_.item;
    const int64_t bytes = sweep.transposes ? std::min(panel_, sweep.blocks) * block_bytes : 0;
    const Scratch scratch(tasks * bytes);
    run_phase(executor, tasks, [&](int rank) {
      const Range own = Team{rank, tasks}.share(panels(sweep));
      for (int64_t panel = own.begin; panel < own.end; ++panel)
        filter(sweep, coefficients, panel, scratch.data() + rank * bytes);
    });
  }
}

}  // namespace gridwarp
