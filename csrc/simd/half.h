// float16 and bfloat16, and the loads and stores of every type that is computed with as float.
#pragma once

#include "integer.h"

namespace gridwarp::GRIDWARP_ISA {

enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

template <class T>
constexpr bool IS_HALF = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
constexpr bool IS_NARROW = std::is_enum_v<T>;  // a half, or an integer pixel
// The type in which values stored as T are added.
template <class T>
using Sum = std::conditional_t<IS_NARROW<T>, float, T>;

using Halves = Vec<std::uint16_t, LANES<float>>;

INLINE Floats from_float16(Halves halves) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(__m256i(halves));
#elif defined(__F16C__) && GRIDWARP_VECTOR_BYTES == 32
  return _mm256_cvtph_ps(__m128i(halves));
#elif defined(__aarch64__)
  return vcvt_f32_f16(float16x4_t(halves));
#else
  const Words bits = convert<std::uint32_t>(halves), magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + ((127 - 15) << 23);
  const Words subnormal = Words(convert<float>(Mask<Floats>(magnitude)) * 0x1p-24f);
  const Words finite = magnitude < 0x400 ? subnormal : normal;
  return Floats((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | (bits & 0x8000) << 16);
#endif
}

INLINE Halves to_float16(Floats x) {
#if defined(__AVX512F__)
  return Halves(_mm512_cvtps_ph(x, _MM_FROUND_NO_EXC));
#elif defined(__F16C__) && GRIDWARP_VECTOR_BYTES == 32
  return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return Halves(vcvt_f16_f32(x));
#else
  const Words magnitude = Words(x) & 0x7fffffff;
  const Floats size = Floats(magnitude);
  const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Words subnormal = Words(size + 0.5f) & 0x7ff;  // the last place of 0.5 is 2^-24
  const Words infinite = x == x ? splat<Words>(0x7c00) : splat<Words>(0x7e00);
  const Words bits = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : infinite;
  return convert<std::uint16_t>(bits | (Words(x) >> 16 & 0x8000));
#endif
}

// The values in the low bits of each word.
template <class T>
INLINE Floats widen(Words bits) {
  if constexpr (std::is_same_v<T, BFloat16>) return Floats(bits << 16);
  else if constexpr (IS_HALF<T>) return from_float16(convert<std::uint16_t>(bits));
  else return from_integers<std::underlying_type_t<T>>(bits);
}

template <class T>
INLINE Halves narrow(Floats x) {
  if constexpr (std::is_same_v<T, Float16>) return to_float16(x);
  const Words rounded = (Words(x) + 0x7fff + (Words(x) >> 16 & 1)) >> 16;
  return convert<std::uint16_t>(x == x ? rounded : splat<Words>(0x7fc0));
}

template <class T>
INLINE Vec<Sum<T>> load_values(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) return from_float16(load<Halves>(from));
  else if constexpr (IS_HALF<T>) return widen<T>(convert<std::uint32_t>(load<Halves>(from)));
  else if constexpr (IS_NARROW<T>) return widen<T>(load_integers<std::underlying_type_t<T>>(from));
  else return load<Vec<T>>(from);
}

template <class T>
INLINE void store_values(T* to, Vec<Sum<T>> values) {
  if constexpr (IS_HALF<T>) {
    store(to, narrow<T>(values));
  } else if constexpr (IS_NARROW<T>) {
    using Integer = std::underlying_type_t<T>;
    store_integers<Integer>(to, to_integers<Integer>(values));
  } else {
    store(to, values);
  }
}

template <class To, class From>
INLINE To convert_value(From value) {
  if constexpr (std::is_same_v<To, From>) return value;
  else if constexpr (IS_NARROW<From>) return convert_value<To>(widen<From>(splat<Words>(value))[0]);
  else if constexpr (IS_HALF<To>) return To(narrow<To>(splat<Floats>(value))[0]);
  else if constexpr (IS_NARROW<To>)
    return To(std::underlying_type_t<To>(
        to_integers<std::underlying_type_t<To>>(splat<Floats>(value))[0]));
  else return To(value);
}

}  // namespace gridwarp::GRIDWARP_ISA
