// Loading one pixel per lane, with plain loads. Gather instructions are slower on AMD, and on Intel
// under the Downfall microcode, and they cannot fetch two neighbours at once.
#pragma once

#include "half.h"
#include "shuffle.h"

namespace gridwarp::GRIDWARP_ISA {

// Makes the compiler load the offsets again. Sixteen do not fit in registers, and spills cost more.
template <class Offset>
INLINE void forget(const Offset*& offsets) {
  if constexpr (GRIDWARP_VECTOR_BYTES > 32) offsets = opaque(offsets);
}

template <class T, class Offset>
INLINE Vec<Sum<T>> gather(const T* pixels, const Offset* offsets) {
  forget(offsets);
  const auto pixel = [&](int lane) INLINED { return pixels[offsets[lane]]; };
  if constexpr (IS_NARROW<T>) return widen<T>(generate<Words>(pixel));
  else return generate<Vec<T>>(pixel);
}

// The pixel at each offset and the one after it, with one load for both.
template <class T, class Offset, class V>
INLINE void gather_pairs(const T* pixels, const Offset* offsets, V& left, V& right) {
  forget(offsets);
  if constexpr (IS_NARROW<T>) {
    using Pair = std::conditional_t<sizeof(T) == 1, std::uint16_t, std::uint32_t>;
    const Words pairs =
        generate<Words>([&](int lane) INLINED { return load<Pair>(pixels + offsets[lane]); });
    left = widen<T>(pairs);
    right = widen<T>(pairs >> 8 * sizeof(T));
  } else if constexpr (sizeof(T) == 4) {
    // Each group of four points has two pairs in `first` and two in `second`.
    const auto pairs = [&](int skip) INLINED {
      return V(generate<Vec<double>>([&](int pair) INLINED {
        return load<double>(pixels + offsets[pair / 2 * 4 + pair % 2 + skip]);
      }));
    };
    const V first = pairs(0), second = pairs(2);
    left = shuffle<Unzip<4, 0>>(first, second);
    right = shuffle<Unzip<4, 1>>(first, second);
  } else {
    const auto pairs = [&](int skip) INLINED {
      return V(load_groups<Floats>([&](int pair) INLINED {
        return reinterpret_cast<const float*>(pixels + offsets[2 * pair + skip]);
      }));
    };
    const V even = pairs(0), odd = pairs(1);
    left = shuffle<Zip<2, 0>>(even, odd);
    right = shuffle<Zip<2, 1>>(even, odd);
  }
}

// The pixel at each offset and the three after it, with one load for all four.
template <class Offset>
INLINE void gather_fours(const float* pixels, const Offset* offsets, Floats* fours) {
  forget(offsets);
  Floats rows[4];
  UNROLL for (int row = 0; row < 4; ++row) {
    rows[row] = load_groups<Floats>([&](int g) INLINED { return pixels + offsets[4 * g + row]; });
  }
  transpose_fours(rows);
  UNROLL for (int k = 0; k < 4; ++k) fours[k] = rows[k];
}

}  // namespace gridwarp::GRIDWARP_ISA
