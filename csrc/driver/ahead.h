// What the kernels prefetch while they compute. A sweep alternates between streams of memory, which
// the hardware picks up too late. These addresses are never read, so a wrong one does no harm.
#pragma once

#include "plan.h"

namespace gridwarp {

inline std::uintptr_t address_of(const View& view, char* data, int64_t entry, int64_t channel,
                                 int64_t point) {
  const int64_t offset =
      entry * view.batch_stride + channel * view.channel_stride + point * view.point_stride;
  return reinterpret_cast<std::uintptr_t>(data) + offset * view.item;
}

// Kernels prefetch unconditionally, so "nothing" is a line that is in the cache already.
inline Ahead nothing_ahead(const Pass& pass) {
  return {reinterpret_cast<std::uintptr_t>(&pass.geometry), 0, 0};
}

// The span of a chunk of `points` in the plane after this one, unless the points are too sparse.
inline Ahead next_plane(const Pass& pass, const Block& block, int64_t item, Range span,
                        int64_t points) {
  constexpr int64_t MOST_BYTES_PER_POINT = 48;
  const int64_t bytes = (span.end - span.begin) * item;
  if (bytes <= 0 || bytes > points * MOST_BYTES_PER_POINT) return nothing_ahead(pass);
  const int64_t step = divide_up(bytes * pass.width, points);
  const auto plane = reinterpret_cast<std::uintptr_t>(block.image);
  return {plane + (block.channel_stride + span.begin) * item, step / 2, step};
}

// A chunk of a grid, or of its gradient.
inline Ahead grid_chunk(const Pass& pass, const View& view, char* data, int64_t entry,
                        int64_t point) {
  if (pass.problem.has_matrix() || !view.is_flat()) return nothing_ahead(pass);
  const int64_t step = view.point_stride * view.item * pass.width / pass.strategy.step;
  const int64_t second = view.channel_stride == 1 ? step / 2 : view.channel_stride * view.item;
  return {address_of(view, data, entry, 0, point), second, step};
}

// The pixels to which a chunk's staged samples will be written.
inline Ahead tile_rows(const Pass& pass, char* data, int64_t entry, int64_t point) {
  const View& view = pass.problem.samples;
  if (!view.has_pixels()) return nothing_ahead(pass);
  const int64_t pixel = view.point_stride * view.item;
  return {address_of(view, data, entry, 0, point), view.sizes[view.rank - 1] * pixel,
          pass.width * pixel};
}

// A chunk of samples that will be transposed, for kernels with channels in the lanes.
inline Ahead sample_planes(const Pass& pass, char* data, int64_t entry, int64_t channel,
                           int64_t point) {
  const View& view = pass.problem.samples;
  if (!view.has_planes()) return nothing_ahead(pass);
  return {address_of(view, data, entry, channel, point), view.channel_stride * view.item,
          MAX_LANES * view.item};
}

}  // namespace gridwarp
