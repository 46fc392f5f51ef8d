// Putting a chunk's scattered points in the order of the bands of the image that they read. Each
// plane then passes through the first cache once, from its start to its end.
#pragma once

#include <utility>

#include "kernels/kernels.h"

namespace gridwarp {

// Gives each point its place in that order, from its corner. The places take the row of `states`.
// A band's points keep their order, so moving values is one sequential stream per band.
inline void order_points(const Taps& taps, int64_t span) {
  constexpr int MOST_BANDS = 1024;
  const auto* const corners = static_cast<const std::int32_t*>(taps.corners);
  auto* const places = static_cast<std::int32_t*>(taps.states);
  int shift = 0;
  while (span >> shift >= MOST_BANDS) ++shift;
  std::int32_t next[MOST_BANDS] = {};
  for (int64_t i = 0; i < taps.count; ++i) ++next[corners[i] >> shift];
  for (std::int32_t band = 0, start = 0; band < MOST_BANDS; ++band)
    start += std::exchange(next[band], start);
  for (int64_t i = 0; i < taps.count; ++i) places[i] = next[corners[i] >> shift]++;
}

template <class Move>
void move_rows(const Taps& taps, const Matrix& from, const Matrix& to, int64_t rows, Move move) {
  const auto* const places = static_cast<const std::int32_t*>(taps.states);
  const int64_t count = taps.count;
  for (int64_t row = 0; row < rows; ++row) {
    const float* const source = static_cast<const float*>(from.data) + row * from.channel_stride;
    float* const target = static_cast<float*>(to.data) + row * to.channel_stride;
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) move(source, target, i, places[i]);
  }
}

inline void sort_rows(const Taps& taps, const Matrix& from, const Matrix& sorted, int64_t rows) {
  move_rows(taps, from, sorted, rows,
            [](auto* source, auto* target, auto i, auto place) { target[place] = source[i]; });
}

inline void unsort_rows(const Taps& taps, const Matrix& sorted, const Matrix& to, int64_t rows) {
  move_rows(taps, sorted, to, rows,
            [](auto* source, auto* target, auto i, auto place) { target[i] = source[place]; });
}

}  // namespace gridwarp
