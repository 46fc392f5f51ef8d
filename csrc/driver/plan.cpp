#include "plan.h"

#include "geometry.h"

namespace gridwarp {
namespace {

constexpr int64_t CACHE_LINE = 64;

ImageLayout layout_in_place(const View& image) {
  ImageLayout layout = {image.channel_stride, image.point_stride, image.span(), {}};
  if (image.points == 1 && image.channel_stride == 1) layout.pixel_stride = image.channels;
  std::copy_n(image.strides, image.rank, layout.strides);
  return layout;
}

ImageLayout layout_in_scratch(const View& image, const Strategy& strategy) {
  const bool by_pixel = strategy.packs() || strategy.interleaves();
  const int64_t pitch = by_pixel ? strategy.group : 1;
  ImageLayout layout = {by_pixel ? 1 : image.points, pitch, image.points * pitch, {}};
  if (strategy.interleaves()) layout.span -= pitch - 1;
  if (image.points == 1) layout.pixel_stride = strategy.group;
  for (int64_t axis = image.rank - 1, stride = layout.pixel_stride; axis >= 0; --axis) {
    layout.strides[axis] = image.sizes[axis] > 1 ? stride : 0;
    stride *= image.sizes[axis];
  }
  return layout;
}

ScratchLayout lay_out_scratch(const Pass& pass, const Isa& isa) {
  const Problem& problem = pass.problem;
  const int64_t rank = problem.rank(), per_axis = problem.taps_per_axis();
  const bool slopes = problem.grid_grad.has_value();
  const bool by_pixel = pass.strategy.lanes == Lanes::channels;
  ScratchLayout layout = {};
  const auto take = [&](int64_t bytes) {
    const int64_t start = layout.size;
    layout.size += round_up(bytes, CACHE_LINE);
    return start;
  };
  const auto rows = [&](int64_t count, int64_t item) { return take(count * pass.pitch * item); };
  layout.coordinates = rows(rank, item_size(problem.coordinate));
  layout.corners = take((pass.pitch + pass.strategy.direct() * DIRECT_LEAD) * isa.index_bytes);
  layout.states = rows(1, isa.index_bytes);
  layout.weights = rows(rank * (per_axis == 4 ? 4 : per_axis - 1), pass.item);
  layout.rates = rows(slopes && per_axis == 4 ? rank * 4 : 0, pass.item);
  layout.gains = rows(per_axis > 1 ? rank : 0, pass.item);
  layout.slopes = rows(slopes * rank, pass.item);
  layout.offsets = rows(pass.geometry.boxed ? 0 : rank * per_axis, isa.index_bytes);
  for (int64_t& list : layout.lists) list = take(pass.pitch / 2 * sizeof(std::int32_t));
  layout.stage = rows(pass.stages * pass.strategy.step, std::max(pass.item, problem.samples.item));
  layout.sorted = rows(pass.strategy.sorts() * MAX_DIRECT_CHANNELS, pass.item);
  layout.totals = rows(problem.averages() * pass.strategy.step, sizeof(double));
  const int64_t ballots = problem.mode.votes ? problem.subsamples() * problem.taps() : 0;
  layout.ballots = take(ballots * pass.strategy.chunk * VOTE_BYTES);
  layout.tallies = take(ballots * 2 * VOTE_BYTES);
  layout.fill_pixel = take((pass.strategy.lanes != Lanes::points) * pass.strategy.step * pass.item);
  layout.dump_pixel = take(by_pixel * pass.strategy.step * pass.item);
  return layout;
}

// Whether a push adds to so little of a large gradient that zeroing it in the cache is a waste.
bool pushes_sparsely(const Problem& problem, const Strategy& strategy) {
  constexpr int64_t LARGE = 8 << 20;  // bytes
  if (!problem.image_grad || strategy.sums_in_scratch) return false;
  const View &image = *problem.image_grad, &samples = problem.samples;
  // A whole pixel or a small window fills the lines that it touches, and a lone tap does not.
  const int64_t spacing = strategy.lanes == Lanes::channels || problem.stack ? 16 : 100;
  const int64_t pixels = image.batch * image.points;
  return pixels * image.channels * image.item >= LARGE &&
         pixels / spacing >= samples.batch * samples.points;
}

Pass make_pass(const Problem& problem, const Isa& isa, Pattern pattern) {
  Pass pass;
  pass.problem = problem;
  const Strategy& strategy = pass.strategy = choose_strategy(problem, isa, pattern);
  const View &image = problem.any_image(), &samples = problem.samples;
  const Dtype sum = problem.sum();
  const bool by_pixel = strategy.lanes == Lanes::channels;

  const auto layout = [&](const View& view, bool in_scratch) {
    return in_scratch ? layout_in_scratch(view, strategy) : layout_in_place(view);
  };
  pass.source = layout(image, problem.image ? strategy.copies_image : strategy.sums_in_scratch);
  pass.target =
      problem.image_grad ? layout(*problem.image_grad, strategy.sums_in_scratch) : pass.source;
  const Dtype pixel = strategy.copies_image && !strategy.interleaves() ? sum : image.dtype;
  pass.pixel_item = item_size(pixel);
  pass.copy_image = isa.mover(image.dtype, pixel);
  pass.geometry = make_geometry(problem, pass.target.strides);
  pass.kernels = isa.kernels({problem.rank(), problem.mode.taps, strategy.lanes, pixel,
                              problem.coordinate, sum, problem.averages(), problem.mode.votes,
                              problem.is_plain(), strategy.walk, problem.rounds_simply(),
                              problem.mirrors(), problem.gathers, strategy.step * item_size(sum)});
  pass.read_grid = isa.mover(problem.grid.dtype, problem.coordinate);
  pass.write_grid_grad = isa.mover(sum, problem.grid.dtype);
  pass.read_matrix = isa.mover(problem.grid.dtype, Dtype::float64);
  pass.write_matrix = isa.mover(Dtype::float64, problem.grid.dtype);
  pass.read_values = isa.mover(image.dtype, sum);
  pass.write_values = isa.mover(problem.mode.votes ? image.dtype : sum, image.dtype);

  pass.zero = pushes_sparsely(problem, strategy) ? isa.zero_past_cache : nullptr;

  pass.item = item_size(sum);
  pass.width = isa.vector_bytes / pass.item;
  pass.entries = samples.batch / image.batch;
  pass.chunks = divide_up(samples.points, strategy.chunk);
  if (strategy.columns) {
    const int64_t row = samples.sizes[samples.rank - 1];
    pass.tiles_across = divide_up(row, strategy.columns);
    pass.chunks = pass.tiles_across * divide_up(samples.points / row, strategy.rows());
  }
  pass.pitch = strategy.chunk + MAX_LANES;
  const bool whole_vectors = !strategy.packs() || image.channels % pass.width == 0;
  pass.stages = samples.dtype != sum || strategy.lanes == Lanes::quads || problem.averages() ||
                problem.mode.votes ||
                !(by_pixel ? samples.has_pixels() && whole_vectors : samples.has_planes());
  // A smooth warp repeats itself a few rows further down. Under a matrix that turns the image, a
  // vector of points spans several rows, so the guess must be farther on.
  const int64_t turns = problem.has_matrix() && strategy.lanes == Lanes::points ? 4 : 1;
  const int64_t row = problem.rank() > 1 ? image.sizes[problem.rank() - 1] : 1;
  const int64_t lead = turns * round_up(by_pixel ? 64 : 256, row);
  pass.lead = image.points > 4096 && !problem.stack ? lead * pass.target.pixel_stride : 0;
  // The direct kernels know the corners of later points, so they need only a margin.
  if (strategy.direct()) pass.lead = problem.stack ? 0 : 2 * row;
  pass.scratch = lay_out_scratch(pass, isa);
  pass.copy_bytes =
      round_up(strategy.group * image.points * (strategy.interleaves() ? image.item : pass.item),
               CACHE_LINE);
  pass.slope_bytes = problem.rank() * pass.pitch * pass.item;
  pass.cycles = double(samples.batch) * samples.points * problem.subsamples() *
                    (strategy.point_cycles + image.channels * strategy.channel_cycles) +
                (problem.image_grad ? 0.25 * image.batch * image.channels * image.points : 0);
  return pass;
}

// See kernels/stack.h.
void stack_if_worthwhile(Problem& problem) {
  constexpr int64_t FEW_POINTS = 2048, MOST_PIXELS = 1 << 29;
  const View image = problem.any_image();
  const bool has_grid = !problem.source->place[0];
  const bool sums_in_place = !problem.image_grad || image.dtype == problem.sum();
  if (image.channels > 1 || !image.has_planes() || !has_grid || !sums_in_place ||
      problem.mode.votes || problem.samples.points > FEW_POINTS ||
      image.batch * image.points > MOST_PIXELS)
    return;
  std::vector<View*> views = {&problem.grid, &problem.samples};
  for (auto* view : {&problem.image, &problem.grid_grad, &problem.image_grad}) {
    if (*view) views.push_back(&**view);
  }
  if (!std::all_of(views.begin(), views.end(), [](View* view) { return view->can_stack(); }))
    return;
  problem.stack = {image.batch, problem.samples.points, image.points};
  for (View* view : views) view->stack();
}

}  // namespace

std::vector<Pass> make_passes(Problem problem, const Isa& isa, Pattern pattern) {
  stack_if_worthwhile(problem);
  const Pass both = make_pass(problem, isa, pattern);
  // Where the image and its gradient are laid out differently, their taps differ.
  const bool shares_taps =
      std::equal(both.source.strides, both.source.strides + MAX_RANK, both.target.strides);
  // Halves are read in place only by a pass that adds to none.
  const bool copies_halves = problem.image && problem.image_grad && problem.image->item == 2 &&
                             problem.image->has_pixels() && problem.image->channels >= both.width;
  if (shares_taps && !copies_halves) return {both};
  Problem slope = problem, push = problem;
  slope.image_grad.reset();
  push.image.reset();
  push.grid_grad.reset();
  return {make_pass(slope, isa, pattern), make_pass(push, isa, pattern)};
}

}  // namespace gridwarp
