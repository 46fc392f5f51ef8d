// The weighted family's passes, and how threads share them. A pass that reads the image is cut by
// queries, and the scatter by images and channels. So no two threads add to the same number.
#include <cstring>

#include "driver/memory.h"
#include "driver/schedule.h"
#include "driver/worker.h"
#include "points.h"
#include "windows.h"

namespace gridwarp {
namespace {

// Moving goes by blocks of pixels or queries, so that one side of a transposition stays in cache.
constexpr int64_t BLOCK = 128;

template <class Visit>
void for_each_piece(Range range, int64_t size, Visit visit) {
  for (int64_t first = range.begin; first < range.end; first += size)
    visit(Range{first, std::min(first + size, range.end)});
}

// What the tasks of one pass have in common.
struct Stage {
  const Job& job;
  const FusedPlan::Data& data;
  Role role;  // IMAGE or IMAGE_GRAD
  const Access& access;
  int64_t width;  // the most channels that a task takes at once

  // An image here is one head of one batch entry, and its queries are those of all who share it.
  int64_t images() const { return access.view.batch * job.heads; }
  int64_t queries() const { return job.batch / access.view.batch * job.queries; }
  int64_t padded(int64_t channels) const { return round_up(channels, access.wide ? job.lanes : 1); }
  // Of a pixel or a vector in scratch memory. A large power of two would crowd into few cache sets.
  int64_t pitch() const { return padded(width) + (padded(width) % 128 ? 0 : 16); }
  int64_t copy_size() const { return access.copied ? access.view.points * pitch() : 0; }

  char* image_at(int64_t image, int64_t channel) const {
    const Field& field = job.fields[role];
    return access.view.at(data[field.slot], image / job.heads, channel) +
           image % job.heads * field.head * field.item;
  }
};

template <class Real, class ListMaker>
class Task {
 public:
  Task(const Stage& stage, Arena& arena, Real* copy, const void* spare)
      : stage_(stage),
        job_(stage.job),
        pitch_(stage.pitch()),
        chunk_(std::min({ListMaker::most_queries(job_), job_.queries,
                         1 + VECTOR_BYTES / (pitch_ * int64_t(sizeof(Real)))})),
        lists_(job_, chunk_, arena),
        vectors_(arena.take<Real>(chunk_ * pitch_)),
        copy_(copy),
        spare_(spare) {}

  void copy(int64_t image, Range pixels) const { move_pixels(image, pixels, {0, job_.channels}); }

  // The gather and the dot products, for some of an image's queries.
  void sweep(int64_t image, Range queries) {
    const Range channels = {0, job_.channels};
    for_each_chunk(image, queries, channels, [&](const Chunk& chunk) {
      if (job_.dots()) {
        move_vectors(chunk, VECTORS, channels);
        lists_.dot(chunk);
      }
      if (job_.fields[VECTORS_GRAD]) {
        std::memset(vectors_, 0, chunk.count * pitch_ * sizeof(Real));
        lists_.weigh(chunk, stage_.access.kernels.gather, true);
        move_vectors(chunk, VECTORS_GRAD, channels);
      }
    });
  }

  void scatter(int64_t image, Range channels) {
    const Access& access = stage_.access;
    if (access.copied) std::memset(copy_, 0, stage_.copy_size() * sizeof(Real));
    for_each_chunk(image, {0, stage_.queries()}, channels, [&](const Chunk& chunk) {
      move_vectors(chunk, VECTORS, channels);
      lists_.weigh(chunk, access.kernels.scatter, false);
    });
    if (access.copied) move_pixels(image, {0, access.view.points}, channels);
  }

 private:
  static constexpr int64_t VECTOR_BYTES = 1 << 20;

  // Some pixels or vectors in scratch memory. If they are to be filled, their padding is zeroed.
  Matrix scratch(Real* data, Range points, int64_t channels, bool filled) const {
    data += points.begin * pitch_;
    const int64_t padding = filled ? stage_.padded(channels) - channels : 0;
    for (int64_t i = 0; i < length(points) && padding; ++i)
      std::fill_n(data + i * pitch_ + channels, padding, 0);
    return {data, 1, pitch_, stage_.access.wide};
  }

  void move_pixels(int64_t image, Range pixels, Range channels) const {
    for_each_piece(pixels, BLOCK, [&](Range block) {
      const Matrix inner = scratch(copy_, block, length(channels), stage_.role == IMAGE);
      stage_.access.view.for_each_run(stage_.image_at(image, channels.begin), block,
                                      [&](const Matrix& outer, int64_t done, int64_t count) {
                                        move_field(job_, stage_.role, outer,
                                                   from_point(inner, done, sizeof(Real)),
                                                   length(channels), count);
                                      });
    });
  }

  void move_vectors(const Chunk& chunk, Role role, Range channels) const {
    const Field& field = job_.fields[role];
    for_each_piece({0, chunk.count}, BLOCK, [&](Range block) {
      const Matrix outer = {chunk.at(role, block.begin, channels.begin * field.channel),
                            field.channel, field.query};
      const Matrix inner = scratch(vectors_, block, length(channels), role == VECTORS);
      move_field(job_, role, outer, inner, length(channels), length(block));
    });
  }

  template <class Visit>
  void for_each_chunk(int64_t image, Range queries, Range channels, Visit visit) const {
    const Access& access = stage_.access;
    const Pixels pixels = access.copied
                              ? Pixels{copy_, pitch_, 1, stage_.padded(length(channels)), spare_}
                              : Pixels{stage_.image_at(image, channels.begin), access.unit,
                                       access.view.channel_stride, length(channels), spare_};
    for (int64_t next = queries.begin, count; next < queries.end; next += count) {
      const int64_t entry = image / job_.heads + next / job_.queries, first = next % job_.queries;
      count = std::min({chunk_, queries.end - next, job_.queries - first});
      visit(Chunk{job_,
                  stage_.data,
                  access,
                  pixels,
                  {vectors_, pitch_},
                  entry,
                  image % job_.heads,
                  first,
                  count});
    }
  }

  const Stage& stage_;
  const Job& job_;
  const int64_t pitch_, chunk_;
  ListMaker lists_;
  Real *vectors_, *copy_;
  const void* spare_;
};

template <class Real, class ListMaker>
class Runner {
 public:
  Runner(const Job& job, const FusedPlan::Data& data, Executor& executor)
      : job_(job),
        data_(data),
        executor_(executor),
        threads_(job.pass_cycles < CYCLES_WORTH_THREADS ? 1 : executor.threads) {}

  void run() {
    if (job_.dots() || job_.fields[VECTORS_GRAD]) read_image();
    if (job_.fields[IMAGE_GRAD]) scatter();
  }

 private:
  using Tasks = std::vector<Task<Real, ListMaker>>;

  // Calls work(team) once for each rank.
  template <class Work>
  void phase(Work work) const {
    run_phase(executor_, threads_, [&](int rank) { work(Team{rank, threads_}); });
  }

  // Allocates before the tasks start, since they have no way to report a failure.
  template <class Work>
  void with_tasks(const Stage& stage, int64_t count, bool share_copy, Work work) const {
    Tasks tasks;
    const auto lay_out = [&](Arena arena) {
      tasks.clear();
      Real *spare = arena.take<Real>(stage.pitch()), *copy = nullptr;
      if (spare && stage.role == IMAGE) {
        double value = job_.fills;  // see PointLists::scale_outside
        job_.make_spare({&value, 0, 0}, {spare, 0, 1}, 1, stage.pitch());
      }
      for (int64_t rank = 0; rank < count; ++rank) {
        if (!rank || !share_copy) copy = arena.take<Real>(stage.copy_size());
        tasks.emplace_back(stage, arena, copy, spare);
      }
      return arena.bytes;
    };
    const Scratch scratch(lay_out({}));
    lay_out({scratch.data()});
    work(tasks);
  }

  void read_image() const {
    const Stage stage = {job_, data_, IMAGE, job_.image, job_.channels};
    const int64_t images = stage.images(), queries = stage.queries();
    const Range pixels = {0, stage.access.view.points};
    // Threads take whole images, each into a copy of its own, if there are enough to go round.
    const bool copied = stage.access.copied,
               apart = images % threads_ == 0 || images > 4 * threads_;
    with_tasks(stage, threads_, !apart, [&](Tasks& tasks) {
      if (!copied) {
        phase([&](Team team) {
          const Range own = team.share(images * queries);
          for (int64_t next = own.begin, count; next < own.end; next += count) {
            const int64_t first = next % queries;
            count = std::min(own.end - next, queries - first);
            tasks[team.rank].sweep(next / queries, {first, first + count});
          }
        });
      } else if (apart) {
        phase([&](Team team) {
          for_each_piece(team.share(images), 1, [&](Range image) {
            tasks[team.rank].copy(image.begin, pixels);
            tasks[team.rank].sweep(image.begin, {0, queries});
          });
        });
      } else {
        for (int64_t image = 0; image < images; ++image) {
          phase([&](Team team) { tasks[team.rank].copy(image, team.share(pixels.end)); });
          phase([&](Team team) { tasks[team.rank].sweep(image, team.share(queries)); });
        }
      }
    });
  }

  void scatter() const {
    Stage stage = {job_, data_, IMAGE_GRAD, job_.image_grad};
    // Threads that write one pixel take whole cache lines of it.
    const int64_t grain = stage.access.wide ? 64 / sizeof(Real) : 1;
    const int64_t wanted = divide_up(threads_, stage.images());
    stage.width = std::min(round_up(divide_up(job_.channels, wanted), grain), job_.channels);
    // In place, the last share must still fill a vector, so a smaller rest joins the one before.
    const bool joins_rest = stage.access.wide && !stage.access.copied;
    const int64_t share = stage.width;
    const int64_t splits = divide_up(job_.channels - (joins_rest ? job_.lanes - 1 : 0), share),
                  units = stage.images() * splits;
    stage.width = std::max(share, job_.channels - (splits - 1) * share);

    if (!stage.access.copied) {
      const Field& field = job_.fields[IMAGE_GRAD];
      phase([&](Team team) {
        const Range own = team.share(field.bytes / field.item);
        std::memset(data_[field.slot] + own.begin * field.item, 0, length(own) * field.item);
      });
    }
    const int busy = std::min<int64_t>(threads_, units);
    with_tasks(stage, busy, false, [&](Tasks& tasks) {
      phase([&](Team team) {
        if (team.rank >= busy) return;
        for_each_piece(Team{team.rank, busy}.share(units), 1, [&](Range unit) {
          const int64_t split = unit.begin % splits;
          const int64_t end = split + 1 < splits ? (split + 1) * share : job_.channels;
          tasks[team.rank].scatter(unit.begin / splits, {split * share, end});
        });
      });
    });
  }

  const Job& job_;
  const FusedPlan::Data& data_;
  Executor& executor_;
  const int threads_;
};

template <class Real>
void run_in(const Job& job, const FusedPlan::Data& data, Executor& executor) {
  if (job.radius.empty()) Runner<Real, PointLists<Real>>(job, data, executor).run();
  else Runner<Real, WindowLists<Real>>(job, data, executor).run();
}

}  // namespace

void run_job(const Job& job, const FusedPlan::Data& data, Executor& executor) {
  for (int role = IMAGE_GRAD; role < ROLES; ++role) {
    if (const Field& field = job.fields[role]) prefer_huge_pages(data[field.slot], field.bytes);
  }
  if (is_cost_volume(job, data)) return run_cost_volume(job, data, executor);
  (job.sum == Dtype::float64 ? run_in<double> : run_in<float>)(job, data, executor);
}

}  // namespace gridwarp
