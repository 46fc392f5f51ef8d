// The few planes that a direct kernel serves at once. The loop over them is the inner one, so that
// a vector's corners and weights stay in registers.
#pragma once

#include "cells.h"

namespace gridwarp::GRIDWARP_ISA::direct {

// Addresses are `opaque`, or GCC keeps one per lane and row, on the stack.
template <int R, Walk K, class T = float>
class Planes {
 public:
  INLINE Planes(const Geometry& geometry, const Taps& taps, const Block& block)
      : image_(static_cast<T*>(block.image)),
        samples_(static_cast<float*>(block.samples.data)),
        channels_(K == Walk::single ? 1 : block.channels),
        plane_stride_(block.channel_stride),
        sample_stride_(block.samples.channel_stride),
        lead_(geometry.tap_offsets[2] + block.lead) {
    UNROLL for (int row = 0; row < ROWS; ++row) rows_[row] = geometry.tap_offsets[2 * row];
    if (K == Walk::sorted) {
      const Index* const corners = static_cast<const Index*>(taps.corners);
      const int64_t pixels = max<int64_t>(corners[taps.count - 1] - corners[0], 0);
      pace_ = min<int64_t>(pixels * W / taps.count / LINE + 1, W) * LINE;
    }
  }

  // Calls visit(plane, samples) for each channel, with its samples from point i on.
  template <class Visit>
  INLINE void for_each(int64_t i, Visit visit) const {
    T* plane = image_;
    float* samples = samples_ + i;
    int64_t left = channels_;
    do {
      visit(plane = opaque(plane), samples);
      plane += plane_stride_;
      samples += sample_stride_;
    } while (--left);
  }

  INLINE T* row(T* pixel, int row) const { return row ? opaque(pixel + rows_[row]) : pixel; }

  // Unless points are sorted, prefetches a few rows below a later vector's corner. A volume is also
  // fetched one slice `Deeper`, or lanes that stray there first would wait on main memory.
  template <bool Deeper = true>
  INLINE void fetch(const T* plane, const float* samples, int64_t corner) const {
    if (K == Walk::sorted) return;
    const T* const below = opaque(plane + (corner + lead_));
    prefetch(below, 0);
    if (R == 3) prefetch(below, rows_[ROWS / 2]);
    if (R == 3 && Deeper) prefetch(below, 2 * rows_[ROWS / 2]);
    prefetch(samples, SAMPLES_SOON);
  }

  // For each vector in turn. If points are sorted, prefetches every line, a little ahead of them.
  INLINE void advance(const Cells<R>& cells) {
    if (K != Walk::sorted) return;
    front_ = min(max<int64_t>(front_, cells.corners[0]), cells.soon() + lead_);
    for_each(0, [&](const T* plane, const float*) INLINED {
      for (int64_t line = 0; line < pace_; line += LINE)
        prefetch(plane + rows_[ROWS - 1], front_ + line);
    });
    front_ += pace_;
  }

 private:
  static constexpr int ROWS = 1 << (R - 1), LINE = 16, SAMPLES_SOON = 256;
  T* image_;
  float* samples_;
  int64_t channels_, plane_stride_, sample_stride_, lead_;
  int64_t rows_[ROWS];
  int64_t front_ = 0, pace_ = 0;  // where `advance` has got to, and its pixels per vector
};

// Calls visit(rank, walk) with constants.
template <class Visit>
void with_variant(const Variant& variant, Visit visit) {
  using std::integral_constant;
  const auto with_walk = [&](auto rank) {
    if (variant.walk == Walk::single) visit(rank, integral_constant<Walk, Walk::single>{});
    if (variant.walk == Walk::several) visit(rank, integral_constant<Walk, Walk::several>{});
    if (variant.walk == Walk::sorted) visit(rank, integral_constant<Walk, Walk::sorted>{});
  };
  variant.rank == 2 ? with_walk(integral_constant<int, 2>{})
                    : with_walk(integral_constant<int, 3>{});
}

}  // namespace gridwarp::GRIDWARP_ISA::direct
