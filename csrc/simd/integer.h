// Integer pixels of 8 and 16 bits, which are computed with as float.
#pragma once

#include "vector.h"

namespace gridwarp::GRIDWARP_ISA {

// Types of their own, since the plain integers stand for bits that are only copied.
enum class UInt8 : std::uint8_t {};
enum class Int8 : std::int8_t {};
enum class UInt16 : std::uint16_t {};
enum class Int16 : std::int16_t {};

using Floats = Vec<float>;
using Words = Vec<std::uint32_t>;
using Ints = Vec<std::int32_t>;

// The integers in the low bits of each word.
template <class Integer>
INLINE Floats from_integers(Words bits) {
  constexpr int SPARE = 32 - 8 * sizeof(Integer);
  if constexpr (std::is_signed_v<Integer>) return convert<float>(Ints(bits << SPARE) >> SPARE);
  else return convert<float>(Ints(bits & (~0u >> SPARE)));
}

// Saturates, and rounds half to even. Adding 1.5 * 2^23 leaves the integer in the low bits.
template <class Integer>
INLINE Words to_integers(Floats x) {
  constexpr int COUNT = 1 << 8 * sizeof(Integer), LOW = std::is_signed_v<Integer> ? -COUNT / 2 : 0;
  return Words(min(max(x, splat<Floats>(LOW)), splat<Floats>(LOW + COUNT - 1)) + 0x1.8p23f);
}

// A word for each integer. GCC would convert bytes one at a time.
template <class Integer>
INLINE Words load_integers(const void* from) {
  using Bits = Vec<std::make_unsigned_t<Integer>, LANES<float>>;
#if defined(__AVX512F__)
  if constexpr (sizeof(Integer) == 1) return Words(_mm512_cvtepu8_epi32(load<__m128i>(from)));
#elif defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32
  if constexpr (sizeof(Integer) == 1) return Words(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#endif
  return convert<std::uint32_t>(convert<std::uint16_t>(load<Bits>(from)));
}

// Stores the low bits of each word.
template <class Integer>
INLINE void store_integers(void* to, Words words) {
#if defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32
  if constexpr (sizeof(Integer) == 1) {
    const __m256i bytes = _mm256_shuffle_epi8(__m256i(words), _mm256_set1_epi32(0x0c080400));
    const __m128i upper = _mm256_extracti128_si256(bytes, 1);
    return _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), upper));
  }
#endif
  store(to, convert<std::make_unsigned_t<Integer>>(convert<std::uint16_t>(words)));
}

// Converts the leading values that fill whole vectors of bytes, and returns their number. Sums of
// bytes fit an int32, so packing alone saturates them.
INLINE int64_t pack_bytes([[maybe_unused]] const float* from, [[maybe_unused]] UInt8* to,
                          [[maybe_unused]] int64_t count) {
  int64_t i = 0;
#ifdef __AVX2__
  for (; i + 32 <= count; i += 32) {
    const auto whole = [&](int k)
                           INLINED { return _mm256_cvtps_epi32(_mm256_loadu_ps(from + i + k)); };
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(whole(0), whole(8)),
                                              _mm256_packs_epi32(whole(16), whole(24)));
    store(to + i, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
#endif
  return i;
}

}  // namespace gridwarp::GRIDWARP_ISA
