#include "worker.h"

#include <cstring>

namespace gridwarp {
namespace {

int64_t length(Range range) { return range.end - range.begin; }

Matrix from_point(Matrix matrix, int64_t point, int64_t item) {
  matrix.data = static_cast<char*>(matrix.data) + point * matrix.point_stride * item;
  return matrix;
}

// Copies some points of a tensor to the start of `scratch`, whose elements take `item` bytes.
void read(Move move, const View& view, char* data, int64_t channels, Range points,
          const Matrix& scratch, int64_t item) {
  view.for_each_run(data, points, [&](const Matrix& run, int64_t done, int64_t count) {
    move(run, from_point(scratch, done, item), channels, count);
  });
}

void write(Move move, const View& view, char* data, int64_t channels, Range points,
           const Matrix& scratch, int64_t item) {
  view.for_each_run(data, points, [&](const Matrix& run, int64_t done, int64_t count) {
    move(from_point(scratch, done, item), run, channels, count);
  });
}

template <class Real>
void add(void* totals, const void* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    static_cast<Real*>(totals)[i] += static_cast<const Real*>(terms)[i];
}

}  // namespace

Worker::Worker(const Pass& pass, const Pointers& data, const Shared& shared, char* scratch,
               Team team)
    : pass_(pass),
      problem_(pass.problem),
      data_(data),
      shared_(shared),
      scratch_(scratch),
      team_(team) {
  const ScratchLayout& at = pass.scratch;
  taps_ = {0,
           pass.pitch,
           scratch + at.coordinates,
           scratch + at.corners,
           scratch + at.offsets,
           scratch + at.weights,
           scratch + at.rates,
           problem_.grid_grad ? scratch + at.gains : nullptr,
           scratch + at.slopes};
  own_pixels_ = team.share(problem_.any_image().points);
  owned_ = {own_pixels_.begin * pass.target.pixel_stride, own_pixels_.end * pass.target.pixel_stride};

  if (pass.strategy.lanes == Lanes::channels && problem_.mode != Mode::nearest) {
    char* pixel = scratch + at.fill_pixel;
    const double fill = pass.geometry.outside;
    if (pass.item == 4) std::fill_n(reinterpret_cast<float*>(pixel), pass.step, fill);
    else std::fill_n(reinterpret_cast<double*>(pixel), pass.step, fill);
    std::memset(scratch + at.dump_pixel, 0, pass.step * pass.item);
  }
}

void Worker::run(int64_t image, Range channels, int64_t split) {
  image_ = image;
  split_ = split;
  for (int64_t first = channels.begin; first < channels.end; first += pass_.strategy.group) {
    channels_ = {first, std::min(first + pass_.strategy.group, channels.end)};
    first_group_ = first == channels.begin;
    run_group();
  }
}

void Worker::run_group() {
  const Strategy& strategy = pass_.strategy;
  const int64_t count = length(channels_), item = pass_.item;
  const bool pushes = problem_.image_grad.has_value();
  const auto own_part = [&](char* copy) {
    const Matrix whole = {copy, pass_.target.channel_stride, pass_.target.pixel_stride,
                          strategy.packs};
    return from_point(whole, own_pixels_.begin, item);
  };

  if (problem_.image) source_ = problem_.image->at(data_.image, image_, channels_.begin);
  if (strategy.packs && count % pass_.width) {  // the channels that pad a vector must be zero
    std::memset(scratch_ + pass_.scratch.stage, 0, pass_.step * pass_.pitch * item);
    if (shared_.packed) std::memset(own_part(shared_.packed).data, 0, length(owned_) * item);
  }
  if (shared_.packed) {
    read(pass_.read_values, *problem_.image, source_, count, own_pixels_, own_part(shared_.packed),
         item);
    source_ = shared_.packed;
    team_.wait();
  }
  char* const gradient =
      pushes ? problem_.image_grad->at(data_.image_grad, image_, channels_.begin) : nullptr;
  target_ = shared_.sums ? shared_.sums : gradient;
  cleared_ = owned_.begin;

  const Range own_chunks = team_.share(pass_.chunks * pass_.entries);
  for (int64_t number = own_chunks.begin; number < own_chunks.end; ++number) {
    const Chunk chunk = chunk_of_image(number);
    locate(chunk);
    const Range span =
        pushes || pass_.prefetches ? pass_.kernels.span(pass_.geometry, taps_) : Range{};
    if (shared_.spans) shared_.spans[number] = span;
    sweep(chunk, span, false);
    if (problem_.grid_grad) finish_slopes(chunk);
  }

  if (pushes) {
    clear(0, count, owned_.end);
    cleared_ = owned_.end;
    if (team_.size > 1) push_for_others(own_chunks);
    if (shared_.sums)
      write(pass_.write_values, *problem_.image_grad, gradient, count, own_pixels_,
            own_part(shared_.sums), item);
  }
  if (pushes || strategy.packs) team_.wait();
}

// Each thread has pushed its own chunks into its own part of the image. Now it adds what the
// other threads' chunks have for that part: little for a gentle warp, half of all for a shuffle.
void Worker::push_for_others(Range own_chunks) {
  team_.wait();
  for (int64_t number = 0; number < pass_.chunks * pass_.entries; ++number) {
    const Range span = shared_.spans[number];
    const bool own = number >= own_chunks.begin && number < own_chunks.end;
    if (own || std::max(span.begin, owned_.begin) >= std::min(span.end, owned_.end)) continue;
    const Chunk chunk = chunk_of_image(number);
    locate(chunk);
    sweep(chunk, span, true);
  }
}

Worker::Chunk Worker::chunk(int64_t entry, int64_t index) const {
  const int64_t first = index * pass_.strategy.chunk;
  return {entry, index, {first, std::min(first + pass_.strategy.chunk, problem_.samples.points)}};
}

// The entries that share an image take turns, so that a thread's chunks stay in one part of it.
Worker::Chunk Worker::chunk_of_image(int64_t number) const {
  if (pass_.entries == 1) return chunk(image_, number);
  return chunk(number % pass_.entries, number / pass_.entries);
}

Matrix Worker::by_component(void* rows, int64_t item) const {
  if (!problem_.xy_order) return {rows, pass_.pitch, 1};
  return {static_cast<char*>(rows) + (problem_.rank() - 1) * pass_.pitch * item, -pass_.pitch, 1};
}

void Worker::locate(const Chunk& chunk) {
  const int rank = problem_.rank();
  const int64_t item = item_size(problem_.coordinate);
  char* grid = problem_.grid.at(data_.grid, chunk.entry, 0);
  taps_.count = length(chunk.points);
  if (problem_.source == Source::affine) {
    double theta[THETA_SIZE];
    read(pass_.read_grid, problem_.grid, grid, rank, {0, rank + 1}, {theta, rank + 1, 1}, item);
    pass_.kernels.place_affine(pass_.geometry, taps_, chunk.points.begin, theta);
  } else {
    read(pass_.read_grid, problem_.grid, grid, rank, chunk.points,
         by_component(taps_.coordinates, item), item);
    if (problem_.source == Source::flow)
      pass_.kernels.place_flow(pass_.geometry, taps_, chunk.points.begin);
  }
  pass_.kernels.locate(pass_.geometry, taps_);
}

// Where the kernels find a chunk's samples. Those that they read are ready there.
Matrix Worker::samples_of(const Chunk& chunk, int64_t channel, int64_t count) {
  const View& view = problem_.samples;
  char* data = view.at(data_.samples, chunk.entry, channel);
  if (!pass_.stages)
    return from_point({data, view.channel_stride, view.point_stride}, chunk.points.begin, view.item);
  char* rows = scratch_ + pass_.scratch.stage;
  const Matrix stage = pass_.strategy.lanes == Lanes::points
                           ? Matrix{rows, pass_.pitch, 1}
                           : Matrix{rows, 1, pass_.step, pass_.strategy.packs};
  if (!problem_.pulls()) read(pass_.read_values, view, data, count, chunk.points, stage, pass_.item);
  return stage;
}

// Runs the kernels on the located chunk, a few channels at a time.
void Worker::sweep(const Chunk& chunk, Range span, bool only_push) {
  constexpr int64_t LINE = 64, LINES_PER_POINT = 2;
  const Geometry& geometry = pass_.geometry;
  const int64_t channels = length(channels_);
  const int64_t source_item = pass_.strategy.packs ? pass_.item : problem_.any_image().item;
  const int64_t last_pixel_end = span.end - 1 + pass_.target.pixel_stride;
  const int64_t reach = std::max(cleared_, std::min(last_pixel_end, owned_.end));
  const bool dense = length(span) * source_item <= taps_.count * LINES_PER_POINT * LINE;

  for (int64_t c = 0; c < channels; c += pass_.step) {
    const int64_t count = std::min(pass_.step, channels - c);
    Block block;
    block.channels = pass_.strategy.packs ? round_up(count, pass_.width) : count;
    block.samples = samples_of(chunk, channels_.begin + c, count);
    if (problem_.image && !only_push) {
      block.image = source_ + c * pass_.source.channel_stride * source_item;
      block.channel_stride = pass_.source.channel_stride;
      block.spare_pixel = scratch_ + pass_.scratch.fill_pixel;
      block.owned = {0, pass_.source.span};
      block.prefetch = pass_.prefetches && dense ? span : Range{};
      block.accumulate = c > 0;
      (problem_.pulls() ? pass_.kernels.pull : pass_.kernels.slope)(geometry, taps_, block);
    }
    if (problem_.image_grad) {
      clear(c, count, reach);
      block.image = target_ + c * pass_.target.channel_stride * pass_.item;
      block.channel_stride = pass_.target.channel_stride;
      block.spare_pixel = scratch_ + pass_.scratch.dump_pixel;
      block.owned = owned_;
      pass_.kernels.push(geometry, taps_, block);
    }
    if (problem_.pulls() && pass_.stages) {
      char* data = problem_.samples.at(data_.samples, chunk.entry, channels_.begin + c);
      write(pass_.write_values, problem_.samples, data, count, chunk.points, block.samples,
            pass_.item);
    }
  }
  cleared_ = reach;
}

// Zeroes some of the group's channels in the target, from `cleared_` to `end`.
void Worker::clear(int64_t channel, int64_t count, int64_t end) const {
  if (end == cleared_) return;
  // Where channels are interleaved, the first one's offsets cover them all.
  const int64_t planes_end = pass_.target.channel_stride == 1 ? 1 : channel + count;
  for (int64_t plane = channel; plane < planes_end; ++plane) {
    char* start = target_ + (plane * pass_.target.channel_stride + cleared_) * pass_.item;
    std::memset(start, 0, (end - cleared_) * pass_.item);
  }
}

char* Worker::kept_slopes(const Chunk& chunk, int64_t split) const {
  const int64_t number = (split * problem_.samples.batch + chunk.entry) * pass_.chunks + chunk.index;
  return shared_.slopes + number * problem_.rank() * pass_.pitch * pass_.item;
}

void Worker::finish_slopes(const Chunk& chunk) {
  if (shared_.slopes)
    return pass_.kernels.finish_slopes(pass_.geometry, taps_, kept_slopes(chunk, split_),
                                       !first_group_);
  pass_.kernels.finish_slopes(pass_.geometry, taps_, taps_.slopes, false);
  write_slopes(chunk);
}

void Worker::write_slopes(const Chunk& chunk) {
  if (shared_.thetas) {
    double* theta = shared_.thetas + (chunk.entry * pass_.chunks + chunk.index) * THETA_SIZE;
    return pass_.kernels.theta_slopes(pass_.geometry, taps_, chunk.points.begin, theta);
  }
  const View& view = *problem_.grid_grad;
  write(pass_.write_grid_grad, view, view.at(data_.grid_grad, chunk.entry, 0), problem_.rank(),
        chunk.points, by_component(taps_.slopes, pass_.item), pass_.item);
}

void Worker::merge_slopes(Range chunks, int64_t splits) {
  const int64_t row_bytes = pass_.pitch * pass_.item;
  for (int64_t number = chunks.begin; number < chunks.end; ++number) {
    const Chunk chunk = this->chunk(number / pass_.chunks, number % pass_.chunks);
    char* totals = kept_slopes(chunk, 0);
    taps_.count = length(chunk.points);
    taps_.slopes = totals;
    for (int64_t split = 1; split < splits; ++split) {
      for (int64_t row = 0; row < problem_.rank() * row_bytes; row += row_bytes)
        (pass_.item == 4 ? add<float> : add<double>)(totals + row, kept_slopes(chunk, split) + row,
                                                     taps_.count);
    }
    write_slopes(chunk);
  }
}

}  // namespace gridwarp
