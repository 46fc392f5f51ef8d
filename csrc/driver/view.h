// A tensor seen as (batch, channel, point), where a point is a flat index over its other axes.
#pragma once

#include <algorithm>

#include "kernels/kernels.h"

namespace gridwarp {

inline int64_t item_size(Dtype dtype) {
  constexpr int64_t BYTES[] = {2, 2, 4, 8, 1, 1, 1, 2, 2};
  return BYTES[int(dtype)];
}

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
inline int64_t round_up(int64_t count, int64_t size) { return divide_up(count, size) * size; }

struct View {
  Dtype dtype;
  int64_t item;
  int64_t batch, channels, points;
  int64_t batch_stride, channel_stride;
  int rank;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  int64_t run, point_stride;  // points come in runs of `run`, spaced `point_stride` apart

  View() = default;

  // Takes the batch axis, the channel axis and then the others.
  View(Dtype type, int dimensions, const int64_t* shape, const int64_t* steps)
      : dtype(type),
        item(item_size(type)),
        batch(shape[0]),
        channels(shape[1]),
        points(1),
        batch_stride(batch > 1 ? steps[0] : 0),
        channel_stride(channels > 1 ? steps[1] : 0),
        rank(dimensions - 2),
        run(1),
        point_stride(1) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      sizes[axis] = shape[axis + 2];
      strides[axis] = sizes[axis] > 1 ? steps[axis + 2] : 0;
      if (points == 1 && sizes[axis] > 1) point_stride = strides[axis];
      if (run == points && strides[axis] == run * point_stride) run *= sizes[axis];
      points *= sizes[axis];
    }
  }

  int64_t bytes() const { return batch * channels * points * item; }
  bool is_flat() const { return run == points; }
  bool has_planes() const { return is_flat() && point_stride == 1; }
  bool has_pixels() const { return is_flat() && channel_stride == 1; }
  bool has_dense_pixels() const {
    return has_pixels() && (points == 1 || point_stride == channels);
  }

  // Whether each batch entry's points go on where the last one's end.
  bool can_stack() const { return is_flat() && batch > 1 && batch_stride == points * point_stride; }
  void stack() {
    run = points *= batch;
    batch = 1;
    batch_stride = 0;
  }

  // One more than the largest offset of a point within a channel.
  int64_t span() const {
    if (is_flat()) return (points - 1) * point_stride + 1;
    int64_t last = 0;
    for (int axis = 0; axis < rank; ++axis) last += (sizes[axis] - 1) * strides[axis];
    return last + 1;
  }

  char* at(char* data, int64_t entry, int64_t channel) const {
    return data + (entry * batch_stride + channel * channel_stride) * item;
  }

  // Calls visit(matrix, done, count) for each run among `wanted` points of the channels at `data`.
  template <class Visit>
  void for_each_run(char* data, Range wanted, Visit visit) const {
    for (int64_t point = wanted.begin; point < wanted.end;) {
      int64_t offset = point * point_stride, count = wanted.end - point;
      if (!is_flat()) {
        count = std::min(count, run - point % run);
        offset = 0;
        for (int64_t axis = rank - 1, rest = point; axis >= 0; rest /= sizes[axis--])
          offset += rest % sizes[axis] * strides[axis];
      }
      visit(Matrix{data + offset * item, channel_stride, point_stride}, point - wanted.begin,
            count);
      point += count;
    }
  }
};

}  // namespace gridwarp
