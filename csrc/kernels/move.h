// Copying a matrix to another layout and type: how tensors get into scratch memory and out of it.
#pragma once

#include "kernels.h"
#include "simd/half.h"
#include "simd/shuffle.h"

namespace gridwarp::GRIDWARP_ISA {

// Each function up to `move_vectors` moves as many leading points as fill whole vectors, and
// returns their number.

template <class From, class To>
int64_t move_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
                  int64_t length) {
  constexpr int W = LANES<Sum<From>>;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    int64_t i = 0;
    if constexpr (std::is_same_v<To, UInt8> && !IS_NARROW<From>) i = pack_bytes(from, to, length);
    for (; i + W <= length; i += W) store_values(to + i, load_values(from + i));
  }
  return length / W * W;
}

template <class From, class To>
int64_t repeat_values(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                      int64_t rows, int64_t length) {
  using V = Vec<Sum<From>>;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    const auto value = convert_value<Sum<From>>(*from);
    const V values = generate<V>([&](int) INLINED { return value; });
    for (int64_t i = 0; i + WIDTH<V> <= length; i += WIDTH<V>) store_values(to + i, values);
  }
  return length / WIDTH<V> * WIDTH<V>;
}

template <int N, class From, class To>
int64_t split_tuples(const From* from, To* to, int64_t to_stride, int64_t points) {
  using V = Vec<Sum<From>>;
  int64_t i = 0;
  for (; i + WIDTH<V> <= points; i += WIDTH<V>) {
    V tuples[N];
    UNROLL for (int n = 0; n < N; ++n) tuples[n] = load_values(from + i * N + n * WIDTH<V>);
    store_values(to + i, deinterleave<0>(tuples));
    store_values(to + i + to_stride, deinterleave<1>(tuples));
    if constexpr (N == 3) store_values(to + i + 2 * to_stride, deinterleave<2>(tuples));
  }
  return i;
}

template <int N, class From, class To>
int64_t join_tuples(const From* from, int64_t from_stride, To* to, int64_t points) {
  using V = Vec<Sum<From>>;
  int64_t i = 0;
  for (; i + WIDTH<V> <= points; i += WIDTH<V>) {
    V components[N];
    UNROLL for (int n = 0; n < N; ++n) components[n] = load_values(from + i + n * from_stride);
    store_values(to + i * N, interleave<0>(components));
    store_values(to + i * N + WIDTH<V>, interleave<1>(components));
    if constexpr (N == 3) store_values(to + i * N + 2 * WIDTH<V>, interleave<2>(components));
  }
  return i;
}

// Channels from planes to pixels, no more than a vector of them; any that are missing become zero.
template <class From, class To>
NOINLINE int64_t pack_planes(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                             int64_t channels, int64_t points) {
  using V = Vec<Sum<From>>;
  int64_t i = 0;
  for (; i + WIDTH<V> <= points; i += WIDTH<V>) {
    V tile[WIDTH<V>];
    UNROLL for (int c = 0; c < WIDTH<V>; ++c) {
      prefetch(from + i, c * from_stride + 128);
      tile[c] = c < channels ? load_values(from + c * from_stride + i) : V{};
    }
    transpose(tile);
    UNROLL for (int p = 0; p < WIDTH<V>; ++p) store_values(to + (i + p) * to_stride, tile[p]);
  }
  return i;
}

template <class From, class To>
NOINLINE int64_t unpack_planes(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                               int64_t channels, int64_t points) {
  using V = Vec<Sum<From>>;
  int64_t i = 0;
  for (; i + WIDTH<V> <= points; i += WIDTH<V>) {
    V tile[WIDTH<V>];
    UNROLL for (int p = 0; p < WIDTH<V>; ++p) tile[p] = load_values(from + (i + p) * from_stride);
    transpose(tile);
    UNROLL for (int c = 0; c < WIDTH<V>; ++c) {
      if (c >= channels) continue;
      prefetch(to + i, c * to_stride + 128);
      store_values(to + c * to_stride + i, tile[c]);
    }
  }
  return i;
}

// Picks the function that suits both layouts, for no more than a vector of channels.
template <class From, class To>
int64_t move_vectors(const From* source, const Matrix& from, To* target, const Matrix& to,
                     int64_t channels, int64_t points) {
  constexpr int W = LANES<Sum<From>>;
  const bool from_planes = from.point_stride == 1, to_planes = to.point_stride == 1;
  const bool from_pixels = from.channel_stride == 1, to_pixels = to.channel_stride == 1;
  const bool from_tuples = from_pixels && from.point_stride == channels;
  const bool to_tuples = to_pixels && to.point_stride == channels;
  const bool full = channels == W;

  if (from_planes && to_planes)
    return move_rows(source, from.channel_stride, target, to.channel_stride, channels, points);
  if (from.point_stride == 0 && to_planes)
    return repeat_values(source, from.channel_stride, target, to.channel_stride, channels, points);
  if (from_tuples && to_planes && channels == 2)
    return split_tuples<2>(source, target, to.channel_stride, points);
  if (from_tuples && to_planes && channels == 3)
    return split_tuples<3>(source, target, to.channel_stride, points);
  if (from_planes && to_tuples && channels == 2)
    return join_tuples<2>(source, from.channel_stride, target, points);
  if (from_planes && to_tuples && channels == 3)
    return join_tuples<3>(source, from.channel_stride, target, points);
  if (from_planes && to_pixels && (full || to.padded))
    return pack_planes(source, from.channel_stride, target, to.point_stride, channels, points);
  if (from_pixels && to_planes && (full || from.padded))
    return unpack_planes(source, from.point_stride, target, to.channel_stride, channels, points);
  // Each vector runs over into the pixels after its own, so the last few are left out.
  if (from_planes && to_tuples)
    return pack_planes(source, from.channel_stride, target, channels, channels, points - W);
  if (from_tuples && to_planes)
    return unpack_planes(source, channels, target, to.channel_stride, channels, points - W);
  if (from.channel_stride == 0 && to_pixels && full)
    return repeat_values(source, from.point_stride, target, to.point_stride, points, W), points;
  return 0;
}

template <class From, class To>
constexpr bool HAS_VECTORS =
    std::is_same_v<Sum<From>, Sum<To>> && std::is_floating_point_v<Sum<To>>;

// For a vector of adjacent channels or more. The last vector may overlap the one before it.
template <class From, class To>
void move_pixels(const Matrix& from, const Matrix& to, int64_t channels, int64_t points) {
  constexpr int W = LANES<Sum<From>>,
                LEAD = 16;  // pixels, which may lie too far apart for the hardware
  const From* source = static_cast<const From*>(from.data);
  To* target = static_cast<To*>(to.data);
  const int64_t from_step = from.point_stride, to_step = to.point_stride;
  for (int64_t i = 0; i < points; ++i, source += from_step, target += to_step) {
    for (int64_t next = 0; next < channels; next += W) {
      const int64_t c = min(next, channels - W);
      prefetch(source + c, LEAD * from_step);
      prefetch(target + c, LEAD * to_step);
      store_values(target + c, load_values(source + c));
    }
  }
}

template <class T>
void copy_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t length) {
  for (int64_t row = 0; row < rows; ++row) {
    __builtin_memcpy(static_cast<T*>(to.data) + row * to.channel_stride,
                     static_cast<const T*>(from.data) + row * from.channel_stride,
                     length * sizeof(T));
  }
}

template <class From, class To>
void move(const Matrix& from, const Matrix& to, int64_t channels, int64_t points) {
  constexpr int W = LANES<Sum<From>>;
  if (channels > 1 && from.channel_stride == 1 && from.point_stride == channels &&
      to.channel_stride == 1 && to.point_stride == channels)
    return move<From, To>({from.data, 0, 1}, {to.data, 0, 1}, 1, channels * points);
  if (std::is_same_v<From, To> && from.point_stride == 1 && to.point_stride == 1 &&
      !std::is_floating_point_v<To>)
    return copy_rows<To>(from, to, channels, points);
  if constexpr (HAS_VECTORS<From, To>) {
    if (from.channel_stride == 1 && to.channel_stride == 1 && channels >= W)
      return move_pixels<From, To>(from, to, channels, points);
  }
  for (int64_t first = 0; first < channels; first += W) {
    const From* source = static_cast<const From*>(from.data) + first * from.channel_stride;
    To* target = static_cast<To*>(to.data) + first * to.channel_stride;
    const int64_t count = min<int64_t>(W, channels - first);
    int64_t moved = 0;
    if constexpr (HAS_VECTORS<From, To>)
      moved = move_vectors(source, from, target, to, count, points);

    const int64_t from_step = from.point_stride, to_step = to.point_stride;
    for (int64_t c = 0; c < count && moved < points; ++c) {
      const From* values = source + c * from.channel_stride;
      To* places = target + c * to.channel_stride;
      for (int64_t i = moved; i < points; ++i)
        places[i * to_step] = convert_value<To>(values[i * from_step]);
    }
  }
}

// Writes zeros to main memory without first loading what was there, where the processor can.
inline void zero_past_cache(char* start, int64_t bytes) {
#ifdef __AVX__
  constexpr int LINE = 64;
  const int64_t head = min<int64_t>(-reinterpret_cast<std::uintptr_t>(start) % LINE, bytes);
  __builtin_memset(start, 0, head);
  for (start += head, bytes -= head; bytes >= LINE; start += LINE, bytes -= LINE) {
    _mm256_stream_ps(reinterpret_cast<float*>(start), __m256{});
    _mm256_stream_ps(reinterpret_cast<float*>(start + LINE / 2), __m256{});
  }
  _mm_sfence();
#endif
  __builtin_memset(start, 0, bytes);
}

}  // namespace gridwarp::GRIDWARP_ISA
