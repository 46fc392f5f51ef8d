#include "worker.h"

#include <cstring>

#include "ahead.h"
#include "transfer.h"

namespace gridwarp {
namespace {

Taps table_at(const Pass& pass, char* start) {
  const ScratchLayout& at = pass.scratch;
  const auto list = [&](int kind) {
    return List{reinterpret_cast<std::int32_t*>(start + at.lists[kind]), 0};
  };
  return {0,
          pass.pitch,
          start + at.coordinates,
          start + at.corners,
          start + at.states,
          start + at.offsets,
          start + at.weights,
          pass.problem.grid_grad ? start + at.rates : nullptr,
          start + at.gains,
          start + at.slopes,
          list(0),
          list(1),
          list(2)};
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
  taps_ = table_at(pass, scratch);
  own_pixels_ = team.share(problem_.any_image().points);
  owned_ = {own_pixels_.begin * pass.target.pixel_stride,
            own_pixels_.end * pass.target.pixel_stride};

  if (pass.strategy.lanes == Lanes::channels && problem_.mode != Mode::nearest) {
    char* pixel = scratch + at.fill_pixel;
    const double fill = pass.geometry.outside;
    if (pass.item == 4) std::fill_n(reinterpret_cast<float*>(pixel), pass.strategy.step, fill);
    else std::fill_n(reinterpret_cast<double*>(pixel), pass.strategy.step, fill);
    std::memset(scratch + at.dump_pixel, 0, pass.strategy.step * pass.item);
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
                          strategy.packs()};
    return from_point(whole, own_pixels_.begin, item);
  };

  if (problem_.image) source_ = problem_.image->at(data_.image, image_, channels_.begin);
  if (strategy.packs() && count % pass_.width) {  // the channels that pad a vector must be zero
    std::memset(scratch_ + pass_.scratch.stage, 0, pass_.strategy.step * pass_.pitch * item);
    if (shared_.copy) std::memset(own_part(shared_.copy).data, 0, length(owned_) * item);
  }
  if (shared_.copy) {
    read(pass_.read_values, *problem_.image, source_, count, own_pixels_, own_part(shared_.copy),
         item);
    source_ = shared_.copy;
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
    const Range span = pushes || (pass_.strategy.step == 1 && count > 1)
                           ? pass_.kernels.span(pass_.geometry, taps_)
                           : Range{};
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
  if (pushes || shared_.copy) team_.wait();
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
  if (problem_.stack)
    pass_.kernels.stack(pass_.geometry, taps_, *problem_.stack, chunk.points.begin, data_.image,
                        problem_.any_image().item);
  if (pass_.strategy.lanes == Lanes::points) {
    const Range everything = {0, pass_.source.span};
    pass_.kernels.sort(pass_.geometry, taps_, problem_.image_grad ? owned_ : everything);
  }
}

// Where the kernels find a chunk's samples. Those that they read are ready there.
Matrix Worker::samples_of(const Chunk& chunk, int64_t channel, int64_t count) {
  const View& view = problem_.samples;
  char* data = view.at(data_.samples, chunk.entry, channel);
  if (!pass_.stages)
    return from_point({data, view.channel_stride, view.point_stride}, chunk.points.begin,
                      view.item);
  char* rows = scratch_ + pass_.scratch.stage;
  const Matrix stage = pass_.strategy.lanes == Lanes::points
                           ? Matrix{rows, pass_.pitch, 1}
                           : Matrix{rows, 1, pass_.strategy.step, pass_.strategy.packs()};
  if (!problem_.pulls())
    read(pass_.read_values, view, data, count, chunk.points, stage, pass_.item);
  return stage;
}

// Runs the kernels on the located chunk, a few channels at a time.
void Worker::sweep(const Chunk& chunk, Range span, bool only_push) {
  const int64_t channels = length(channels_);
  const int64_t source_item = shared_.copy ? pass_.item : problem_.any_image().item;
  const int64_t last_pixel_end = span.end - 1 + pass_.target.pixel_stride;
  const int64_t reach = std::max(cleared_, std::min(last_pixel_end, owned_.end));

  for (int64_t c = 0; c < channels; c += pass_.strategy.step) {
    const int64_t count = std::min(pass_.strategy.step, channels - c);
    Block block;
    block.channels = pass_.strategy.packs() ? round_up(count, pass_.width) : count;
    block.samples = samples_of(chunk, channels_.begin + c, count);
    block.lead = pass_.lead;
    block.accumulate = c > 0;
    const auto call = [&](Kernel kernel, char* image, const ImageLayout& layout, int64_t item,
                          bool is_slope) {
      block.image = image + c * layout.channel_stride * item;
      block.channel_stride = layout.channel_stride;
      block.ahead = ahead(chunk, block, item, span, is_slope);
      kernel(pass_.geometry, taps_, block);
    };

    if (problem_.image && !only_push) {
      block.spare_pixel = scratch_ + pass_.scratch.fill_pixel;
      block.owned = {0, pass_.source.span};
      const bool slopes = !problem_.pulls();
      call(slopes ? pass_.kernels.slope : pass_.kernels.pull, source_, pass_.source, source_item,
           slopes);
    }
    if (problem_.image_grad) {
      clear(c, count, reach);
      block.spare_pixel = scratch_ + pass_.scratch.dump_pixel;
      block.owned = owned_;
      call(pass_.kernels.push, target_, pass_.target, pass_.item, false);
    }
    if (problem_.pulls() && pass_.stages) {
      char* data = problem_.samples.at(data_.samples, chunk.entry, channels_.begin + c);
      write(pass_.write_values, problem_.samples, data, count, chunk.points, block.samples,
            pass_.item);
    }
  }
  cleared_ = reach;
}

Ahead Worker::ahead(const Chunk& chunk, const Block& block, int64_t item, Range span,
                    bool is_slope) const {
  if (pass_.strategy.lanes == Lanes::channels) {
    const int64_t point = problem_.pulls() ? chunk.points.begin : chunk.points.end;
    return sample_planes(pass_, data_.samples, chunk.entry, channels_.begin, point);
  }
  if (pass_.strategy.step < length(channels_))
    return pass_.strategy.step == 1 ? next_plane(pass_, block, item, span, taps_.count)
                                    : nothing_ahead(pass_);
  if (is_slope)
    return grid_chunk(pass_, *problem_.grid_grad, data_.grid_grad, chunk.entry, chunk.points.begin);
  return grid_chunk(pass_, problem_.grid, data_.grid, chunk.entry, chunk.points.end);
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

}  // namespace gridwarp
