// Reading a vector of points at a time from a float32 grid or flow, and writing their gradient.
#pragma once

#include "kernels/kernels.h"
#include "simd/gather.h"

namespace gridwarp::GRIDWARP_ISA::direct {

using V = Floats;
using I = Indices<V>;
constexpr int W = WIDTH<V>;

// A vector per point, as tuples of R components or else with a plane for each.
template <int R>
class Vectors {
 public:
  INLINE Vectors(const Geometry& geometry, const Matrix& matrix, int64_t count)
      : data_(static_cast<float*>(matrix.data)),
        apart_(matrix.channel_stride),
        step_(matrix.point_stride),
        count_(count),
        reversed_(geometry.axes[0].component) {}

  // Gives the points from i on, by axis. Those past the end are NaN.
  template <bool Tuples>
  INLINE void read(int64_t i, V (&by_axis)[R]) const {
    if (__builtin_expect(i + W > count_, false)) {
      V last[R];
      read_last(*this, i, last);
      UNROLL for (int c = 0; c < R; ++c) by_axis[c] = last[c];
    } else if (!Tuples) {
      UNROLL for (int c = 0; c < R; ++c) {
        prefetch(data_ + c * apart_ + i, LEAD);
        by_axis[c] = load<V>(data_ + c * apart_ + i);
      }
    } else {
      V tuples[R];
      UNROLL for (int part = 0; part < R; ++part) {
        if (part * W % 16 == 0) prefetch(data_ + i * R, part * W + LEAD * R);
        tuples[part] =
            load_groups<V>([&](int g) INLINED { return data_ + i * R + (g * R + part) * 4; });
      }
      by_axis[0] = deinterleave<0, 4>(tuples);
      by_axis[1] = deinterleave<1, 4>(tuples);
      if constexpr (R == 3) by_axis[2] = deinterleave<2, 4>(tuples);
    }
    if (reversed_) std::swap(by_axis[0], by_axis[R - 1]);
  }

  INLINE bool has_tuples() const { return step_ > 1; }

  INLINE void write(int64_t i, V (&by_axis)[R]) const {
    if (reversed_) std::swap(by_axis[0], by_axis[R - 1]);
    if (__builtin_expect(i + W > count_, false)) {
      V last[R];
      UNROLL for (int c = 0; c < R; ++c) last[c] = by_axis[c];
      write_last(*this, i, last);
    } else if (step_ == 1) {
      UNROLL for (int c = 0; c < R; ++c) {
        prefetch(data_ + c * apart_ + i, LEAD);
        store(data_ + c * apart_ + i, by_axis[c]);
      }
    } else {
      UNROLL for (int part = 0; part < R * W; part += 16) prefetch(data_ + i * R, part + LEAD * R);
      const auto put = [&](int part, V tuples) INLINED {
        store_groups(tuples, [&](int g) INLINED { return data_ + i * R + (g * R + part) * 4; });
      };
      put(0, interleave<0, 4>(by_axis));
      put(1, interleave<1, 4>(by_axis));
      if constexpr (R == 3) put(2, interleave<2, 4>(by_axis));
    }
  }

 private:
  static constexpr int LEAD = 256;  // points

  static NOINLINE void read_last(Vectors from, int64_t i, V* components) {
    for (int c = 0; c < R; ++c) {
      components[c] = splat<V>(__builtin_nanf(""));
      for (int64_t p = i; p < from.count_; ++p)
        components[c][p - i] = from.data_[c * from.apart_ + p * from.step_];
    }
  }

  static NOINLINE void write_last(Vectors to, int64_t i, const V* components) {
    for (int c = 0; c < R; ++c) {
      for (int64_t p = i; p < to.count_; ++p)
        to.data_[c * to.apart_ + p * to.step_] = components[c][p - i];
    }
  }

  float* data_;
  int64_t apart_, step_, count_;
  bool reversed_;
};

}  // namespace gridwarp::GRIDWARP_ISA::direct
