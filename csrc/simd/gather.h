// Loading one pixel per lane. Most kernels take plain loads, which can fetch two neighbours at
// once.
#pragma once

#include "half.h"
#include "shuffle.h"

namespace gridwarp::GRIDWARP_ISA {

// Makes the compiler load the offsets again. Sixteen do not fit in registers, and spills cost more.
template <class Offset>
INLINE void forget(const Offset*& offsets) {
  if constexpr (GRIDWARP_VECTOR_BYTES > 32) offsets = opaque(offsets);
}

#if defined(__AVX512F__) || (defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32)
constexpr bool HAS_GATHER = true;
#else
constexpr bool HAS_GATHER = false;
#endif

#if defined(__AVX2__) && GRIDWARP_VECTOR_BYTES >= 32
template <int Lane = 7, class Address>
INLINE __m256 eight_words(Address address) {
  const __m256 word = _mm256_broadcast_ss(reinterpret_cast<const float*>(address(Lane)));
  if constexpr (Lane == 0) return word;
  else return _mm256_blend_ps(eight_words<Lane - 1>(address), word, 1 << Lane);
}
#endif

// Four bytes from each offset. Blends run on more of a core's ports than insertions do.
template <class T, class Offset>
INLINE Words gather_words(const T* pixels, const Offset* offsets) {
  forget(offsets);
#if defined(__AVX512F__) || (defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32)
  const auto from = [&](int first) INLINED {
    return eight_words([&](int lane) INLINED { return pixels + offsets[first + lane]; });
  };
#ifdef __AVX512F__
  return Words(_mm512_insertf32x8(_mm512_castps256_ps512(from(0)), from(8), 1));
#else
  return Words(from(0));
#endif
#else
  return generate<Words>([&](int i) INLINED { return load<std::uint32_t>(pixels + offsets[i]); });
#endif
}

// The nearest integers, with ties to the even side. NaN and numbers out of range give 2^31. Only
// for the builds that have gathers.
template <class V>
INLINE Words nearest_words([[maybe_unused]] V x) {
#if defined(__AVX512F__)
  return Words(_mm512_cvtps_epi32(x));
#elif defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32
  return Words(_mm256_cvtps_epi32(x));
#else
  return Words{};
#endif
}

// Four bytes from each wanted offset, with an instruction that only some processors run quickly.
template <class V, class T, class I>
INLINE V gather_at_once([[maybe_unused]] const T* pixels, [[maybe_unused]] I offsets,
                        [[maybe_unused]] I wanted, V otherwise) {
#if defined(__AVX512F__)
  return V(_mm512_mask_i32gather_epi32(__m512i(otherwise), sign_bits(wanted), __m512i(offsets),
                                       pixels, sizeof(T)));
#elif defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32
  return V(_mm256_mask_i32gather_epi32(__m256i(otherwise), reinterpret_cast<const int*>(pixels),
                                       __m256i(offsets), __m256i(wanted), sizeof(T)));
#else
  return otherwise;
#endif
}

template <class T, class Offset>
INLINE Vec<Sum<T>> gather(const T* pixels, const Offset* offsets) {
  forget(offsets);
  const auto pixel = [&](int lane) INLINED { return pixels[offsets[lane]]; };
  if constexpr (IS_NARROW<T>) return widen<T>(generate<Words>(pixel));
  else return generate<Vec<T>>(pixel);
}

// The pixel at each offset and the one after it, with one load for both. Two bytes are read along
// with the next two or, if the image may end there, with the two `before`.
template <class T, class Offset, class V>
INLINE void gather_pairs(const T* pixels, const Offset* offsets, V& left, V& right,
                         bool before = false) {
  forget(offsets);
  if constexpr (IS_NARROW<T>) {
    const bool shifts = sizeof(T) == 1 && before;
    const Words words = gather_words(pixels - 2 * shifts, offsets);
    const Words pairs = shifts ? words >> 16 : words;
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
