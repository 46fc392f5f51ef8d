#include "strategy.h"

#include <cstdlib>

namespace gridwarp {
namespace {

int64_t knob(const char* name, int64_t fallback) {
  const char* value = std::getenv(name);
  return value ? std::atoll(value) : fallback;
}

// Equal chunks of at most about `limit` points.
int64_t even_chunk(int64_t points, int64_t limit) {
  return round_up(divide_up(points, divide_up(points, limit)), MAX_LANES);
}

}  // namespace

Strategy choose_strategy(const Problem& problem, const Isa& isa) {
  const View& image = problem.any_image();
  const Dtype sum = problem.sum();
  const int64_t width = isa.vector_bytes / item_size(sum), channels = image.channels;
  const int64_t points = problem.samples.points;
  const bool reads = problem.image.has_value(), pushes = problem.image_grad.has_value();
  const double taps = problem.taps();
  const double locate = 1.0 * problem.rank();
  const double vector_cycles = taps * (reads * 0.75 + pushes * 1.25) + 1;

  const bool reads_pixels = !reads || (image.channel_stride == 1 && image.dtype == sum);
  const bool writes_pixels =
      !pushes || (problem.image_grad->has_dense_pixels() && image.dtype == sum);
  if (channels >= width && reads_pixels && writes_pixels) {
    return {Lanes::channels, false, false, channels, channels, even_chunk(points, knob("CCHUNK", 256)),
            0, locate + taps, vector_cycles / width};
  }

  const double per_plane = taps * (reads * 0.35 + pushes * 0.8) * (image.has_planes() ? 1 : 2);
  const int64_t pitch = std::min(round_up(channels, width), std::max<int64_t>(width, knob("GROUP", 16)));
  const int64_t groups = divide_up(channels, pitch), padded = round_up(channels, width);
  const double pixels_per_point = double(image.points) * image.batch / points / problem.samples.batch;
  const double copies = 1 + (reads + pushes) * pixels_per_point;
  const double packed = groups * (locate + taps) + padded * (vector_cycles / width + 0.4 * copies);
  const bool fits = pitch * image.points < (int64_t{1} << (8 * isa.index_bytes - 2)) &&
                    padded * item_size(sum) * pixels_per_point <=
                        channels * image.item * (1 + pixels_per_point);
  const bool copies_bits = problem.mode == Mode::nearest && reads;
  if (!copies_bits && knob("PACK", fits && packed < locate + channels * per_plane)) {
    return {Lanes::channels, true, pushes, pitch, pitch, even_chunk(points, knob("CCHUNK", 256)), pitch,
            0, packed / channels};
  }

  const auto& target = problem.image_grad;
  const bool in_scratch =
      pushes && !(image.dtype == sum && (target->has_planes() || target->has_dense_pixels()));
  const View& result = pushes ? *target : problem.samples;
  const int64_t grain = in_scratch || result.channel_stride != 1 ? 1 : channels;
  const int64_t chunk = even_chunk(points, knob("CHUNK", channels >= 8 ? 32768 : 512));
  return {Lanes::points, false, in_scratch, in_scratch ? std::min<int64_t>(channels, 8) : channels,
          grain, chunk, 0, locate, per_plane};
}

}  // namespace gridwarp
