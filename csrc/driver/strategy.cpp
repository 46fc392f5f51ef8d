// The costs are cycles, fitted to the benchmark's sweep on AVX2. Only their ratios matter much.
#include "strategy.h"

namespace gridwarp {
namespace {

constexpr int64_t PIXEL_CHUNK = 512;   // so that a chunk of staged samples fits the first cache
constexpr int64_t PLANE_CHUNK = 1024;  // so that a chunk's taps fit it
constexpr int64_t DIRECT_CHUNK = 4096;
constexpr int64_t TILE_SIDE = 32;
constexpr int64_t NEAR_PLANE = 32768;     // bytes that stay in the first cache
constexpr int64_t SORTED_PLANE = 100000;  // bytes from which sorting points repays its cost
constexpr int64_t SORTED_SPACING = 24;    // pixels per point, beyond which few points share a line
constexpr int64_t CACHED_COPY = 6000000;  // bytes that stay in the last cache
constexpr int64_t CACHED_PLANE = 200000;  // bytes that stay in the second cache beside the taps
constexpr double COPY_CYCLES = 0.45;      // per element that changes layout

// Equal chunks of at most about `limit` points.
int64_t even_chunk(int64_t points, int64_t limit) {
  return round_up(divide_up(points, divide_up(points, limit)), MAX_LANES);
}

class Rule {
 public:
  Rule(const Problem& problem, const Isa& isa)
      : problem_(problem),
        image_(problem.any_image()),
        reads_(problem.image),
        pushes_(problem.image_grad),
        converts_(image_.dtype != problem.sum()),
        is_half_(converts_ && image_.dtype <= Dtype::bfloat16),
        has_narrow_offsets_(isa.index_bytes == 4),
        item_(item_size(problem.sum())),
        width_(isa.vector_bytes / item_),
        largest_span_(int64_t{1} << (8 * isa.index_bytes - 2)),
        channels_(image_.channels),
        locate_(2 * problem.rank()),
        pixels_per_point_(double(image_.batch) * image_.points / problem.samples.batch /
                          problem.samples.points),
        vector_cycles_(2 + problem.taps() * (problem.pulls() ? 1 : 2 * (reads_ + pushes_))) {}

  Strategy choose(Pattern pattern) const {
    if (problem_.mode.votes) return votes();
    if (problem_.is_nearest() && problem_.averages()) return planes(false);
    const bool has_pixels = (!reads_ || image_.channel_stride == 1) &&
                            (!pushes_ || problem_.image_grad->has_dense_pixels());
    const bool reads_as_it_is =
        !converts_ || (is_half_ && !pushes_ && has_narrow_offsets_ && problem_.holds_its_fills);
    if (has_pixels && reads_as_it_is && channels_ >= width_) return pixels_in_place();
    if (has_quads() || has_small_pixels()) return quads(false);
    if (repays_quads()) return quads(true);

    Strategy best = has_direct() ? best_in_place(pattern) : planes(false);
    // One tap never repays a copy, and neither does one channel.
    if ((problem_.is_nearest() && reads_) || problem_.stack) return best;
    for (Strategy copied : {planes(true), pixels_copied()}) {
      if (best.direct() && copied.lanes == Lanes::points) continue;  // its planes are contiguous
      const bool is_cached = copy_bytes(copied.group) <= CACHED_COPY;
      if (pattern == Pattern::scattered && best.direct() && !is_cached)
        copied.channel_cycles *= 2.5;
      if (is_affordable(copied.group) && cycles(copied) < cycles(best)) best = copied;
    }
    return best;
  }

  bool heeds_pattern() const { return has_direct() && channels_ > MAX_DIRECT_CHANNELS; }

 private:
  Strategy votes() const {
    constexpr int64_t CACHED_BALLOTS = 4096;
    const int64_t ballots = problem_.taps() * problem_.subsamples();
    const int64_t limit = std::clamp<int64_t>(CACHED_BALLOTS / ballots, MAX_LANES, PIXEL_CHUNK / 2);
    const int64_t chunk = even_chunk(problem_.samples.points, limit);
    return {Lanes::points, false, false, channels_, 1, 1, chunk, locate_, 2.0 * problem_.taps()};
  }

  // See kernels/direct/cells.h.
  bool has_direct() const {
    const auto& gradient = problem_.image_grad;
    // Halves are added up in a copy, and their planes are too small to be worth sorting for.
    const bool takes_halves = channels_ <= MAX_DIRECT_CHANNELS;
    bool fits = has_narrow_offsets_ &&
                (image_.dtype == Dtype::float32 || (is_half_ && takes_halves)) &&
                problem_.coordinate == Dtype::float32 && problem_.mode.taps == 2 &&
                !problem_.mode.votes && problem_.rank() > 1 && !problem_.averages() &&
                problem_.fill.bits == 0 && problem_.fills.empty() &&
                image_.strides[image_.rank - 1] == 1 && (!gradient || gradient->has_planes()) &&
                (channels_ <= MAX_DIRECT_CHANNELS || problem_.samples.channel_stride != 1);
    for (int a = 0; a < problem_.rank(); ++a) {
      fits &= image_.sizes[a] > 1 && !problem_.derivative[a] &&
              problem_.padding[a] != Padding::circular;
    }
    return fits;
  }

  // Many planes cannot stay in the cache together, unless the points pass over them in order.
  Strategy best_in_place(Pattern pattern) const {
    if (channels_ <= MAX_DIRECT_CHANNELS || pattern == Pattern::level) return direct(false);
    Strategy each_plane = planes(false);
    if (pattern == Pattern::turned) return each_plane;
    const Strategy sorted = direct(true);
    const int64_t bytes = image_.points * item_;
    if (bytes > SORTED_PLANE && image_.points <= SORTED_SPACING * sorted.chunk) return sorted;
    if (bytes <= NEAR_PLANE && pixels_per_point_ > 0.5) each_plane.channel_cycles *= 0.75;
    return each_plane;
  }

  Strategy direct(bool sorts) const {
    Strategy strategy = {Lanes::points, false, pushes_ && converts_, channels_, 1, 0, 0, 0, 0};
    strategy.point_cycles = locate_ * (problem_.pulls() ? 0.5 : 2);
    strategy.step = divide_up(channels_, divide_up(channels_, MAX_DIRECT_CHANNELS));
    strategy.walk = sorts ? Walk::sorted : strategy.step > 1 ? Walk::several : Walk::single;
    // A chunk's first pixels are not prefetched, so the more planes, the longer it is.
    const int64_t limit = DIRECT_CHUNK * (sorts ? 8 : strategy.step < channels_ ? 4 : 1);
    strategy.chunk = even_chunk(problem_.samples.points, limit);
    const double taps = problem_.taps(), spacing = double(image_.points) / strategy.chunk;
    const double reading = problem_.pulls() ? 0.4 : 0.6;
    strategy.channel_cycles =
        sorts ? 1 + reads_ * (0.57 * reading * taps + 0.15 * spacing) +
                    pushes_ * (0.5 + 0.5 * taps + 0.25 * spacing)
              : taps * (reads_ * reading + pushes_ * 0.7) * (problem_.rank() == 3 ? 1.15 : 1);
    return strategy;
  }

  // See kernels/quads.cpp.
  bool has_quads() const {
    constexpr int64_t MOSTLY_EDGES = 4096;  // pixels, up to which a copy in planes is quicker
    if (!converts_ && image_.points <= MOSTLY_EDGES) return false;
    const auto apart = [&](int64_t stride) { return stride == 0 || stride >= channels_; };
    return problem_.pulls() && !problem_.is_nearest() && problem_.rank() == 2 && item_ == 4 &&
           problem_.holds_its_fills && image_.channel_stride == 1 && channels_ <= 4 &&
           std::all_of(image_.strides, image_.strides + 2, apart) && image_.strides[1] <= 4;
  }

  // See kernels/nearest.cpp. A larger pixel has its channels in the lanes.
  bool has_small_pixels() const {
    return problem_.copies_bits() && image_.channel_stride == 1 &&
           problem_.samples.channel_stride == 1;
  }

  // Integers are small enough to interleave first, and then a load serves all their channels.
  bool repays_quads() const {
    return converts_ && !is_half_ && problem_.rank() == 2 && image_.has_planes() &&
           channels_ == 3 && pixels_per_point_ <= 2 && has_narrow_offsets_ &&
           channels_ * image_.points < largest_span_;
  }

  Strategy quads(bool copied) const {
    const View& samples = problem_.samples;
    Strategy strategy = {Lanes::quads, copied, false, channels_, channels_, channels_, 0, 0, 0};
    strategy.chunk = even_chunk(samples.points, PLANE_CHUNK);
    strategy.point_cycles = locate_ + problem_.taps();
    // A matrix may turn the image, and then a row of samples crosses more than the cache holds.
    // Planes would be written in rows too short to repay that.
    if (problem_.has_matrix() && problem_.rank() == 2 && !copied &&
        std::min(samples.sizes[0], samples.sizes[1]) >= 2 * TILE_SIDE) {
      strategy.columns = TILE_SIDE;
      strategy.chunk = TILE_SIDE * TILE_SIDE;
    }
    return strategy;
  }

  Strategy pixels_in_place() const {
    Strategy strategy = {Lanes::channels, false, false, channels_, channels_, channels_, 0, 0, 0};
    strategy.chunk = even_chunk(problem_.samples.points, PIXEL_CHUNK / 2);
    strategy.point_cycles = locate_ + vector_cycles_;
    strategy.channel_cycles = vector_cycles_ / width_;
    return strategy;
  }

  Strategy pixels_copied() const {
    // One or two cache lines per pixel, and a small remainder joins the only group.
    const int64_t padded = round_up(channels_, width_);
    const int64_t limit = (image_.points <= 32768 ? 128 : 64) / item_;
    int64_t group = 2 * padded <= 3 * limit ? padded : limit;
    while (group > width_ && !is_affordable(group)) group -= width_;
    const double copying = COPY_CYCLES * (1 + copied_per_point());
    const double total = divide_up(channels_, group) * (locate_ + vector_cycles_) +
                         padded * (vector_cycles_ / width_ + copying);
    const int64_t chunk =
        even_chunk(problem_.samples.points, PIXEL_CHUNK * 16 / std::max<int64_t>(group, 16));
    return {Lanes::channels, reads_, pushes_, group, group, group, chunk, 0, total / channels_};
  }

  Strategy planes(bool copied) const {
    const auto& gradient = problem_.image_grad;
    const bool in_place =
        pushes_ && !converts_ && (gradient->has_planes() || gradient->has_dense_pixels());
    Strategy strategy = {
        Lanes::points, reads_ && copied, pushes_ && (copied || !in_place), 0, 0, 0, 0, locate_, 0};
    const bool has_copy = strategy.copies_image || strategy.sums_in_scratch;
    strategy.group = has_copy ? std::min<int64_t>(channels_, 8) : channels_;
    const View& result = pushes_ ? *gradient : problem_.samples;
    strategy.grain = result.channel_stride == 1 ? strategy.group : 1;

    // With many channels, long chunks let scattered points use a plane while it is in the cache.
    const bool many = channels_ > 3 && !problem_.averages();
    const int64_t limit = PLANE_CHUNK * (many ? std::min<int64_t>(strategy.group, 32) : 1);
    const bool interleaved = problem_.samples.channel_stride == 1;
    strategy.chunk = even_chunk(problem_.samples.points, interleaved ? PLANE_CHUNK : limit);
    const int64_t fewest = many ? 1 : std::min<int64_t>(channels_, 8);
    const int64_t step =
        std::max<int64_t>(interleaved ? width_ : fewest, PLANE_CHUNK / strategy.chunk);
    strategy.step = std::min(strategy.group, step);

    const double taps = problem_.taps();
    const bool strided = !copied && image_.strides[image_.rank - 1] > 1;
    const double missing = many && image_.points * item_ > CACHED_PLANE ? 1.5 : 1;
    strategy.channel_cycles =
        (reads_ * (0.6 + 0.5 * taps) + pushes_ * (0.6 + taps)) * (strided ? 1.7 : 1) * missing;
    if (copied) strategy.channel_cycles += COPY_CYCLES * copied_per_point();
    strategy.channel_cycles += locate_ * (divide_up(channels_, strategy.group) - 1) / channels_;
    return strategy;
  }

  // Elements copied per point and channel. A sum in scratch memory is also zeroed first.
  double copied_per_point() const {
    const bool vectorizes = image_.has_planes() || image_.has_pixels();
    return (reads_ + 1.5 * pushes_) * pixels_per_point_ / problem_.subsamples() *
           (vectorizes ? 1 : 4);
  }

  double cycles(const Strategy& strategy) const {
    return strategy.point_cycles + channels_ * strategy.channel_cycles;
  }

  // Whether one group's copies fit the budget. The schedule limits how many groups exist at once.
  bool is_affordable(int64_t group) const {
    return group * image_.points < largest_span_ &&
           copy_bytes(group) <= 0.9 * problem_.scratch_budget();
  }

  int64_t copy_bytes(int64_t group) const {
    return group * image_.points * item_ * (reads_ + pushes_);
  }

  const Problem& problem_;
  const View& image_;
  const bool reads_, pushes_, converts_, is_half_, has_narrow_offsets_;
  const int64_t item_, width_, largest_span_, channels_;
  const double locate_, pixels_per_point_;
  const double vector_cycles_;  // for one point and one vector of channels
};

}  // namespace

bool heeds_pattern(const Problem& problem, const Isa& isa) {
  return Rule(problem, isa).heeds_pattern();
}

Strategy choose_strategy(const Problem& problem, const Isa& isa, Pattern pattern) {
  return Rule(problem, isa).choose(pattern);
}

}  // namespace gridwarp
