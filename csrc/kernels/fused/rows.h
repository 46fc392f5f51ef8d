// A cost volume's sums along one row, with neighbouring queries in the lanes.
#pragma once

#include "kernels.h"
#include "simd/vector.h"

namespace gridwarp::GRIDWARP_ISA {

// shares[line, shift][x] = Σ own[c][x] * lines[line][c][x + shift], over the channels.
template <class Real>
void dot_rows(const RowWindow& given) {
  using V = Vec<Real>;
  const RowWindow row = given;
  for (int64_t line = 0; line < row.line_count; ++line) {
    for (int64_t first = 0; first < row.shifts; first += ROW_BLOCK) {
      Real* shares = static_cast<Real*>(row.shares) + (line * row.shifts + first) * row.pitch;
      for (int64_t x = 0; x < row.width; x += WIDTH<V>) {
        const Real* own = static_cast<const Real*>(row.own) + x;
        const Real* pixels = static_cast<const Real*>(row.lines[line]) + x + first;
        V sums[ROW_BLOCK] = {};
        for (int64_t c = 0; c < row.channels; ++c, own += row.pitch, pixels += row.pitch) {
          const V query = load<V>(own);
          UNROLL for (int n = 0; n < ROW_BLOCK; ++n) sums[n] =
              multiply_add(query, load<V>(pixels + n), sums[n]);
        }
        UNROLL for (int n = 0; n < ROW_BLOCK; ++n) {
          if (first + n < row.shifts) store(shares + n * row.pitch + x, sums[n]);
        }
      }
    }
  }
}

// own[c][x] = Σ shares[line, shift][x] * lines[line][c][x + shift], over the window. A share of
// zero adds nothing, even to a NaN.
template <class Real>
void weigh_rows(const RowWindow& given) {
  using V = Vec<Real>;
  constexpr int N = ROW_BLOCK - 1;  // which divides more counts of channels
  const RowWindow row = given;
  for (int64_t first = 0; first < row.channels; first += N) {
    for (int64_t x = 0; x < row.width; x += WIDTH<V>) {
      const int64_t start = first * row.pitch + x;
      const Real* shares = static_cast<const Real*>(row.shares) + x;
      V sums[N] = {};
      for (int64_t line = 0; line < row.line_count; ++line) {
        const Real* pixels = static_cast<const Real*>(row.lines[line]) + start;
        for (int64_t shift = 0; shift < row.shifts; ++shift, shares += row.pitch) {
          const V share = load<V>(shares);
          UNROLL for (int n = 0; n < N; ++n) sums[n] = multiply_add(
              share, keep(share != 0, load<V>(pixels + n * row.pitch + shift)), sums[n]);
        }
      }
      Real* own = static_cast<Real*>(row.own) + start;
      UNROLL for (int n = 0; n < N; ++n) store(own + n * row.pitch, sums[n]);
    }
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
