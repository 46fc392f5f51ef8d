// A sweep on the direct kernels.
#include "coordinates.h"
#include "sorting.h"
#include "worker.h"

namespace gridwarp {
namespace {

bool suits_direct_kernels(const View& grid) {
  return grid.dtype == Dtype::float32 && (grid.has_planes() || grid.has_dense_pixels());
}

// Whether a flow's positions can be counted a vector at a time, in float32.
bool has_countable_rows(const View& flow) {
  return flow.sizes[flow.rank - 1] >= MAX_LANES &&
         *std::max_element(flow.sizes, flow.sizes + flow.rank) <= 1 << 24;
}

}  // namespace

void Worker::locate_directly(const Chunk& chunk) {
  const View& grid = problem_.grid;
  const bool is_flow = problem_.source->place[0];
  const auto locate = [&](const Matrix& components, bool adds_positions) {
    const Stack* const stack = problem_.stack ? &*problem_.stack : nullptr;
    pass_.kernels.direct.locate(pass_.geometry, taps_,
                                {components, chunk.points.begin, adds_positions, stack});
  };
  taps_.count = chunk.count();
  if (!pass_.strategy.sorts() && !problem_.has_matrix() && suits_direct_kernels(grid) &&
      (!is_flow || has_countable_rows(grid)))
    return locate(in_place(grid, data_.grid, chunk.entry, 0, chunk.points.begin), is_flow);

  place(pass_, data_.grid, chunk.entry, chunk.points, taps_);
  const Matrix coordinates = by_component(problem_, taps_.coordinates, pass_.pitch, sizeof(float));
  locate(coordinates, false);
  if (!pass_.strategy.sorts()) return;
  const Matrix sorted = {scratch_ + pass_.scratch.sorted, pass_.pitch, 1};
  order_points(taps_, pass_.source.span);
  sort_rows(taps_, coordinates, sorted, problem_.rank());
  locate(sorted, false);
}

Range Worker::sweep_directly(const Chunk& chunk, bool only_push) {
  locate_directly(chunk);
  const DirectKernels& kernels = pass_.kernels.direct;
  const Geometry& geometry = pass_.geometry;
  const bool sorts = pass_.strategy.sorts(), pushes = problem_.image_grad.has_value();
  const bool slopes = problem_.grid_grad && !only_push;
  const Range span = pushes ? kernels.span(geometry, taps_) : Range{};
  const int64_t reach = cleared_for(span);

  const bool slopes_in_place = slopes && !sorts && !shared_.slopes && !shared_.matrices &&
                               suits_direct_kernels(*problem_.grid_grad);
  void* const rows = shared_.slopes ? kept_slopes(chunk, group_.split) : taps_.slopes;
  const Matrix gradient =
      slopes_in_place
          ? in_place(*problem_.grid_grad, data_.grid_grad, chunk.entry, 0, chunk.points.begin)
          : by_component(problem_, rows, pass_.pitch, sizeof(float));
  const Matrix sorted_gradient = {taps_.coordinates, pass_.pitch, 1};
  const Matrix sorted_samples = {scratch_ + pass_.scratch.sorted, pass_.pitch, 1};

  const int64_t channels = length(group_.channels);
  for (int64_t c = 0; c < channels; c += pass_.strategy.step) {
    const int64_t count = std::min(pass_.strategy.step, channels - c);
    Block block = block_of(chunk, c, count);
    const Matrix samples = block.samples;
    if (sorts) block.samples = sorted_samples;
    if (problem_.pulls()) {
      kernels.pull(geometry, taps_, reading(chunk, block, c));
      if (sorts) unsort_rows(taps_, sorted_samples, samples, count);
      if (pass_.stages) write_samples(chunk, c, count, samples, pass_.item);
      continue;
    }
    if (sorts) sort_rows(taps_, samples, sorted_samples, count);
    // The push goes first: it waits on its stores anyway, and leaves the samples in the cache.
    if (pushes) {
      clear(c, count, reach);
      block.uncleared = reach;
      kernels.push(geometry, taps_, adding(chunk, block, c));
    }
    if (slopes)
      kernels.slope(geometry, taps_, reading(chunk, block, c), sorts ? sorted_gradient : gradient);
  }
  cleared_ = reach;
  if (slopes && sorts) unsort_rows(taps_, sorted_gradient, gradient, problem_.rank());
  if (slopes && !slopes_in_place && !shared_.slopes) write_slopes(chunk);
  return span;
}

}  // namespace gridwarp
