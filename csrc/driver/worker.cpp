#include "worker.h"

#include <cstring>

#include "ahead.h"
#include "coordinates.h"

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
  taps_.met = &met_;
  own_chunks_ = team.share(pass.chunks * pass.entries);
  own_pixels_ = team.share(problem_.any_image().points);
  owned_ = {own_pixels_.begin * pass.target.pixel_stride,
            own_pixels_.end * pass.target.pixel_stride};

  if (pass.strategy.lanes == Lanes::channels)
    std::memset(scratch + at.dump_pixel, 0, pass.strategy.step * pass.item);
  // The gaps in the stage are added up too, and stray numbers there could be slow ones.
  if (problem_.averages()) std::memset(scratch + at.stage, 0, at.totals - at.stage);
}

// Where a kernel reads whole pixels, taps outside the image read this one.
void Worker::set_fill_pixel() const {
  char* const pixel = scratch_ + pass_.scratch.fill_pixel;
  const int64_t item = pass_.pixel_item;
  const Geometry& geometry = pass_.geometry;
  const bool reads_zero = !problem_.copies_bits() && geometry.outside == 0;
  for (int64_t c = 0; c < pass_.strategy.step; ++c) {
    const Fill* const own = c < length(group_.channels) ? fills(c) : nullptr;
    const Fill fill = own ? *own : Fill{geometry.outside, reads_zero ? 0 : geometry.fill_bits};
    if (problem_.copies_bits() || item < 4) std::memcpy(pixel + c * item, &fill.bits, item);
    else if (item == 4) reinterpret_cast<float*>(pixel)[c] = fill.value;
    else reinterpret_cast<double*>(pixel)[c] = fill.value;
  }
}

void Worker::start(const Group& group) {
  group_ = group;
  source_ = shared_.copy;
  target_ = shared_.sums;
  if (problem_.image && !source_)
    source_ = problem_.image->at(data_.image, group.image, group.channels.begin);
  if (problem_.image_grad && !target_)
    target_ = problem_.image_grad->at(data_.image_grad, group.image, group.channels.begin);
}

Matrix Worker::own_part(char* copy, int64_t item) const {
  const Matrix whole = {copy, pass_.target.channel_stride, pass_.target.pixel_stride,
                        pass_.strategy.packs()};
  return from_point(whole, own_pixels_.begin, item);
}

void Worker::copy(const Group& group) {
  const View& image = *problem_.image;
  const Matrix part = own_part(shared_.copy, pass_.pixel_item);
  const int64_t count = length(group.channels);
  // The channels that pad a pixel to whole vectors must be zero.
  if (part.padded && count % pass_.width) std::memset(part.data, 0, length(owned_) * pass_.item);
  read(pass_.copy_image, image, image.at(data_.image, group.image, group.channels.begin), count,
       own_pixels_, part, pass_.pixel_item);
}

void Worker::sweep_own_chunks(const Group& group) {
  start(group);
  const Strategy& strategy = pass_.strategy;
  const int64_t count = length(group.channels);
  const bool pushes = problem_.image_grad.has_value();
  if (strategy.packs() && count % pass_.width)  // as in `copy`
    std::memset(scratch_ + pass_.scratch.stage, 0, strategy.step * pass_.pitch * pass_.item);
  if (strategy.lanes != Lanes::points && problem_.image) set_fill_pixel();
  cleared_ = owned_.begin;
  if (pass_.zero) {
    clear(0, count, owned_.end);
    cleared_ = owned_.end;
  }
  for (int64_t number = own_chunks_.begin; number < own_chunks_.end; ++number) {
    const Chunk chunk = chunk_of_image(number);
    if (problem_.mode.votes || problem_.averages()) {
      problem_.mode.votes ? vote(chunk) : average(chunk);
      continue;
    }
    const Range span = sweep(chunk, false);
    if (shared_.spans) shared_.spans[number] = span;
  }
  if (pushes) clear(0, count, owned_.end);
}

// Each task has pushed its own chunks into its own part of the image. Now it adds what the other
// tasks' chunks have for that part: little for a gentle warp, half of everything for a shuffle.
void Worker::finish_push(const Group& group) {
  start(group);
  cleared_ = owned_.end;
  for (int64_t number = 0; team_.size > 1 && number < pass_.chunks * pass_.entries; ++number) {
    const Range span = shared_.spans[number];
    const bool own = number >= own_chunks_.begin && number < own_chunks_.end;
    if (own || std::max(span.begin, owned_.begin) >= std::min(span.end, owned_.end)) continue;
    sweep(chunk_of_image(number), true);
  }
  if (!shared_.sums) return;
  const View& view = *problem_.image_grad;
  write(pass_.write_values, view, view.at(data_.image_grad, group.image, group.channels.begin),
        length(group.channels), own_pixels_, own_part(shared_.sums, pass_.item), pass_.item);
}

Worker::Chunk Worker::chunk(int64_t entry, int64_t index) const {
  if (const int64_t columns = pass_.strategy.columns) {
    const View& samples = problem_.samples;
    const int64_t row = samples.sizes[samples.rank - 1], rows = pass_.strategy.rows();
    const int64_t top = index / pass_.tiles_across * rows,
                  left = index % pass_.tiles_across * columns;
    return {entry,
            index,
            {top * row + left, top * row + std::min(left + columns, row)},
            std::min(rows, samples.points / row - top)};
  }
  const int64_t first = index * pass_.strategy.chunk;
  return {entry, index, {first, std::min(first + pass_.strategy.chunk, problem_.samples.points)}};
}

// Numbers the chunks of all batch entries that share the image. The entries alternate, so that a
// task's chunks tend to fall into one part of the image.
Worker::Chunk Worker::chunk_of_image(int64_t number) const {
  if (pass_.entries == 1) return chunk(group_.image, number);
  return chunk(number % pass_.entries, number / pass_.entries);
}

// The chunk's coordinates, if the grid holds them as float32 tuples.
std::optional<Matrix> Worker::tuples_of(const Chunk& chunk) const {
  const View& grid = problem_.grid;
  if (problem_.source->place[0] || grid.dtype != Dtype::float32 || !grid.has_dense_pixels())
    return {};
  return in_place(grid, data_.grid, chunk.entry, 0, chunk.points.begin);
}

void Worker::locate(const Chunk& chunk) {
  taps_.count = chunk.count();
  taps_.columns = pass_.strategy.columns ? length(chunk.points) : 0;
  if (const auto tuples = tuples_of(chunk); tuples && pass_.kernels.locate_in_place) {
    pass_.kernels.locate_in_place(pass_.geometry, taps_, *tuples);
  } else {
    place(pass_, data_.grid, chunk.entry, chunk.points, taps_);
    pass_.kernels.locate(pass_.geometry, taps_);
  }
  if (problem_.stack)
    pass_.kernels.stack(pass_.geometry, taps_, *problem_.stack, chunk.points.begin, data_.image,
                        problem_.any_image().item);
  if (pass_.strategy.lanes == Lanes::points && !problem_.mode.votes && !problem_.is_nearest()) {
    const Range everything = {0, pass_.source.span};
    pass_.kernels.sort(pass_.geometry, taps_, problem_.image_grad ? owned_ : everything);
  }
}

// Where the kernels find a chunk's samples. Staged samples that they read are copied there first.
Matrix Worker::samples_of(const Chunk& chunk, int64_t channel, int64_t count) {
  const View& view = problem_.samples;
  if (!pass_.stages) return in_place(view, data_.samples, chunk.entry, channel, chunk.points.begin);
  char* data = view.at(data_.samples, chunk.entry, channel);
  char* rows = scratch_ + pass_.scratch.stage;
  const Matrix stage = pass_.strategy.lanes == Lanes::points
                           ? Matrix{rows, pass_.pitch, 1}
                           : Matrix{rows, 1, pass_.strategy.step, pass_.strategy.packs()};
  if (!problem_.pulls())
    read(pass_.read_values, view, data, count, chunk.points, stage, pass_.item);
  return stage;
}

const Fill* Worker::fills(int64_t channel) const {
  return problem_.fills.empty() ? nullptr : &problem_.fills[group_.channels.begin + channel];
}

Block Worker::block_of(const Chunk& chunk, int64_t channel, int64_t count) {
  Block block;
  block.channels = pass_.strategy.packs() ? round_up(count, pass_.width) : count;
  block.samples = samples_of(chunk, group_.channels.begin + channel, count);
  block.lead = pass_.lead;
  block.accumulate = channel > 0;
  block.fills = fills(channel);
  return block;
}

// The block for a kernel that reads the image: pull, or slope.
Block Worker::reading(const Chunk& chunk, Block block, int64_t channel, Range span) const {
  const int64_t item = pass_.pixel_item;
  block.spare_pixel = scratch_ + pass_.scratch.fill_pixel;
  block.owned = {0, pass_.source.span};
  block.channel_stride = pass_.source.channel_stride;
  block.image = source_ + channel * block.channel_stride * item;
  block.ahead = ahead(chunk, block, item, span, !problem_.pulls());
  return block;
}

// The block for a push.
Block Worker::adding(const Chunk& chunk, Block block, int64_t channel, Range span) const {
  block.spare_pixel = scratch_ + pass_.scratch.dump_pixel;
  block.owned = owned_;
  block.channel_stride = pass_.target.channel_stride;
  block.image = target_ + channel * block.channel_stride * pass_.item;
  block.ahead = ahead(chunk, block, pass_.item, span, false);
  return block;
}

void Worker::write_samples(const Chunk& chunk, int64_t channel, int64_t count, const Matrix& stage,
                           int64_t item) const {
  const View& view = problem_.samples;
  char* data = view.at(data_.samples, chunk.entry, group_.channels.begin + channel);
  const int64_t columns = length(chunk.points);
  if (chunk.rows > 1 && view.has_dense_pixels() && stage.point_stride == view.channels) {
    // One call moves the whole tile, with its rows in the role of channels.
    const Matrix tile = {data + chunk.points.begin * count * view.item,
                         view.sizes[view.rank - 1] * count, 1};
    return pass_.write_values({stage.data, columns * count, 1}, tile, chunk.rows, columns * count);
  }
  for (int64_t row = 0; row < chunk.rows; ++row) {
    const int64_t down = row * view.sizes[view.rank - 1];
    write(pass_.write_values, view, data, count,
          {chunk.points.begin + down, chunk.points.end + down},
          from_point(stage, row * columns, item), item);
  }
}

// Returns false, and does nothing, unless one kernel can both locate the chunk and pull.
bool Worker::pull_in_one_pass(const Chunk& chunk) {
  const int64_t channels = length(group_.channels);
  // Many planes would push each other out of the cache, but a pixel's channels share their lines.
  const int64_t most = pass_.source.channel_stride == 1 ? MAX_LANES : MAX_DIRECT_CHANNELS;
  if (!pass_.kernels.pull_in_place || !problem_.pulls() || problem_.stack || pass_.stages ||
      channels > most)
    return false;
  const auto tuples = tuples_of(chunk);
  if (!tuples) return false;
  taps_.count = chunk.count();
  pass_.kernels.pull_in_place(pass_.geometry, taps_, *tuples,
                              reading(chunk, block_of(chunk, 0, channels), 0));
  return true;
}

// Locates a chunk, and runs the kernels on it, a few channels at a time.
Range Worker::sweep(const Chunk& chunk, bool only_push) {
  if (pass_.strategy.direct()) return sweep_directly(chunk, only_push);
  if (pull_in_one_pass(chunk)) return {};
  locate(chunk);
  const Kernels& kernels = pass_.kernels;
  const Geometry& geometry = pass_.geometry;
  const int64_t channels = length(group_.channels), step = pass_.strategy.step;
  const bool reads = problem_.image && !only_push, pushes = problem_.image_grad.has_value();
  const Range span =
      pushes || (step == 1 && channels > 1) ? kernels.span(geometry, taps_) : Range{};
  const int64_t reach = cleared_for(span);

  for (int64_t c = 0; c < channels; c += step) {
    const int64_t count = std::min(step, channels - c);
    const Block block = block_of(chunk, c, count);
    if (problem_.pulls()) {
      kernels.pull(geometry, taps_, reading(chunk, block, c, span));
      if (pass_.stages) write_samples(chunk, c, count, block.samples, pass_.item);
    } else if (reads && pushes && kernels.slope_and_push) {
      clear(c, count, reach);
      kernels.slope_and_push(geometry, taps_, reading(chunk, block, c), adding(chunk, block, c));
    } else {
      if (reads) kernels.slope(geometry, taps_, reading(chunk, block, c, span));
      if (!pushes) continue;
      clear(c, count, reach);
      kernels.push(geometry, taps_, adding(chunk, block, c, span));
    }
  }
  cleared_ = reach;
  if (reads && problem_.grid_grad) finish_slopes(chunk);
  return span;
}

// How far the target must have been zeroed before a push into `span`.
int64_t Worker::cleared_for(Range span) const {
  const int64_t last_pixel_end = span.end - 1 + pass_.target.pixel_stride;
  return std::max(cleared_, std::min(last_pixel_end, owned_.end));
}

Ahead Worker::ahead(const Chunk& chunk, const Block& block, int64_t item, Range span,
                    bool is_slope) const {
  if (pass_.strategy.lanes == Lanes::quads)
    return tile_rows(pass_, data_.samples, chunk.entry, chunk.points.begin);
  if (pass_.strategy.lanes == Lanes::channels) {
    const int64_t point = problem_.pulls() ? chunk.points.begin : chunk.points.end;
    return sample_planes(pass_, data_.samples, chunk.entry, group_.channels.begin, point);
  }
  if (pass_.strategy.step < length(group_.channels))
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
    if (pass_.zero) pass_.zero(start, (end - cleared_) * pass_.item);
    else std::memset(start, 0, (end - cleared_) * pass_.item);
  }
}

}  // namespace gridwarp
