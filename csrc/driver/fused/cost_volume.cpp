// A correlation in which each query looks around its own pixel, with zeros outside. Neighbouring
// queries then read neighbouring pixels, so whole rows are multiplied and no list is made.
#include <cstring>

#include "chunk.h"
#include "driver/memory.h"
#include "driver/schedule.h"

namespace gridwarp {
namespace {

template <class Real>
class CostVolume {
 public:
  CostVolume(const Job& job, const FusedPlan::Data& data, Executor& executor)
      : job_(job),
        data_(data),
        executor_(executor),
        threads_(job.pass_cycles < CYCLES_WORTH_THREADS ? 1 : executor.threads),
        width_(job.levels[0].sizes.back()),
        rows_(job.queries / width_),
        margin_(job.radius.back()),
        shifts_(2 * margin_ + 1),
        lines_(window_size(job.radius) / shifts_),
        pitch_((divide_up(width_ + 2 * margin_, MAX_LANES) | 1) * MAX_LANES),
        row_size_(round_up(job.channels, ROW_BLOCK - 1) * pitch_) {}

  void run() {
    std::vector<RowWindow> tasks(threads_);
    const auto lay_out = [&](Arena arena) {
      // After the rows come one of zeros, and room for a kernel's last block of shifts.
      copy_ = arena.take<Real>((rows_ + 1) * row_size_ + pitch_ + ROW_BLOCK);
      for (RowWindow& task : tasks) {
        task = {width_,
                job_.channels,
                pitch_,
                lines_,
                shifts_,
                arena.take<const void*>(lines_),
                arena.take<Real>(row_size_),
                arena.take<Real>(lines_ * shifts_ * pitch_)};
      }
      return arena.bytes;
    };
    const Scratch scratch(lay_out({}));
    std::memset(scratch.data(), 0, lay_out({scratch.data()}));

    for (entry_ = 0; entry_ < job_.batch; ++entry_) {
      if (job_.fields[WEIGHTS_GRAD]) pass(tasks, IMAGE, &CostVolume::correlate);
      if (job_.fields[VECTORS_GRAD]) pass(tasks, IMAGE, &CostVolume::weigh_image);
      if (job_.fields[IMAGE_GRAD]) pass(tasks, VECTORS, &CostVolume::weigh_queries);
    }
  }

 private:
  using Step = void (CostVolume::*)(const RowWindow&, int64_t row) const;
  static constexpr bool WIDE = sizeof(Real) == 8;

  // Copies the operand over which the windows lie, and then takes each row of queries.
  void pass(const std::vector<RowWindow>& tasks, Role windowed, Step step) const {
    for_each_row(
        [&](int, int64_t row) { move_row(windowed, row, copy_ + row * row_size_ + margin_); });
    for_each_row([&](int rank, int64_t row) {
      for (int64_t line = 0; line < lines_; ++line)
        tasks[rank].lines[line] = copy_ + row_under(row, line) * row_size_;
      (this->*step)(tasks[rank], row);
    });
  }

  void correlate(const RowWindow& task, int64_t row) const {
    move_row(VECTORS, row, task.own);
    job_.isa->dot_rows[WIDE](task);
    move_row(WEIGHTS_GRAD, row, task.shares);
  }

  void weigh_image(const RowWindow& task, int64_t row) const {
    move_row(WEIGHTS, row, task.shares);
    job_.isa->weigh_rows[WIDE](task);
    move_row(VECTORS_GRAD, row, task.own);
  }

  // The query at an offset from a pixel has that pixel at the opposite offset.
  void weigh_queries(const RowWindow& task, int64_t row) const {
    const Field& field = job_.fields[WEIGHTS];
    const int64_t window = lines_ * shifts_;
    std::memset(task.shares, 0, window * pitch_ * sizeof(Real));
    for (int64_t k = 0; k < window; ++k) {
      const int64_t other = row_under(row, k / shifts_), shift = k % shifts_ - margin_;
      const int64_t first = std::max<int64_t>(-shift, 0), count = width_ - std::abs(shift);
      if (other == rows_ || count <= 0) continue;
      char* from = at(WEIGHTS, other * width_ + first + shift, (window - 1 - k) * field.point);
      field.move({from, 0, field.query},
                 {static_cast<Real*>(task.shares) + k * pitch_ + first, 0, 1}, 1, count);
    }
    job_.isa->weigh_rows[WIDE](task);
    move_row(IMAGE_GRAD, row, task.own);
  }

  // The row under one line of the windows of another, or `rows_` if that is outside.
  int64_t row_under(int64_t row, int64_t line) const {
    int64_t found = 0, stride = 1;
    for (int a = job_.rank() - 2; a >= 0; --a) {
      const int64_t size = job_.levels[0].sizes[a], span = 2 * job_.radius[a] + 1;
      const int64_t index = row % size + line % span - job_.radius[a];
      if (index < 0 || index >= size) return rows_;
      found += index * stride;
      row /= size, line /= span, stride *= size;
    }
    return found;
  }

  template <class Visit>
  void for_each_row(Visit visit) const {
    run_phase(executor_, threads_, [&](int rank) {
      const Range own = Team{rank, threads_}.share(rows_);
      for (int64_t row = own.begin; row < own.end; ++row) visit(rank, row);
    });
  }

  char* at(Role role, int64_t query, int64_t skip = 0) const {
    const Field& field = job_.fields[role];
    return data_[field.slot] + (entry_ * field.batch + query * field.query + skip) * field.item;
  }

  // Between a row of an operand and scratch memory, where its channels or offsets are rows.
  void move_row(Role role, int64_t row, void* scratch) const {
    const Field& field = job_.fields[role];
    const Matrix inner = {scratch, pitch_, 1};
    if (role % IMAGE_GRAD == IMAGE) {
      const View& view = (role == IMAGE ? job_.image : job_.image_grad).view;
      (role == IMAGE ? read : write)(field.move, view, view.at(data_[field.slot], entry_, 0),
                                     job_.channels, {row * width_, (row + 1) * width_}, inner,
                                     sizeof(Real));
    } else if (role % IMAGE_GRAD == VECTORS) {
      move_field(job_, role, {at(role, row * width_), field.channel, field.query}, inner,
                 job_.channels, width_);
    } else {
      move_field(job_, role, {at(role, row * width_), field.point, field.query}, inner,
                 lines_ * shifts_, width_);
    }
  }

  const Job& job_;
  const FusedPlan::Data& data_;
  Executor& executor_;
  const int threads_;
  const int64_t width_, rows_, margin_;
  const int64_t shifts_, lines_;  // a window has so many offsets along a row, and so many rows
  const int64_t pitch_;           // an odd number of cache lines, so that channels share no set
  const int64_t row_size_;
  Real* copy_;  // [row][channel][x], with `margin_` zeros at both ends
  int64_t entry_;
};

bool has_own_centres(const Job& job, const FusedPlan::Data& data) {
  constexpr int64_t BLOCK = 256;
  const Field& field = job.fields[COORDINATES];
  const Axis* axes = job.image.charts[0].geometry.axes;
  double centres[BLOCK + MAX_LANES];
  for (int64_t entry = 0; entry < (field.batch ? job.batch : 1); ++entry) {
    for (int64_t a = job.rank() - 1, stride = 1; a >= 0; stride *= axes[a--].size) {
      int64_t own = 0, repeats = 0;
      for (int64_t first = 0; first < job.queries; first += BLOCK) {
        const int64_t count = std::min(BLOCK, job.queries - first);
        const int64_t at =
            entry * field.batch + first * field.query + axes[a].component * field.component;
        field.move({data[field.slot] + at * field.item, 0, field.query}, {centres, 0, 1}, 1, count);
        for (int64_t i = 0; i < count; ++i) {
          if (centres[i] != own) return false;
          if (++repeats < stride) continue;
          repeats = 0;
          own = own + 1 < axes[a].size ? own + 1 : 0;
        }
      }
    }
  }
  return true;
}

}  // namespace

bool is_cost_volume(const Job& job, const FusedPlan::Data& data) {
  if (job.radius.empty() || job.fields[COORDINATES_GRAD] || job.queries != job.image.view.points)
    return false;
  const Axis* axes = job.image.charts[0].geometry.axes;
  const auto has_zeros = [](const Axis& axis) { return axis.padding == Padding::constant; };
  // Short rows would be mostly padding.
  const int64_t width = job.levels[0].sizes.back();
  return width >= std::max<int64_t>(job.radius.back(), 12) &&
         std::all_of(axes, axes + job.rank(), has_zeros) && has_own_centres(job, data);
}

void run_cost_volume(const Job& job, const FusedPlan::Data& data, Executor& executor) {
  if (job.sum == Dtype::float64) CostVolume<double>(job, data, executor).run();
  else CostVolume<float>(job, data, executor).run();
}

}  // namespace gridwarp
