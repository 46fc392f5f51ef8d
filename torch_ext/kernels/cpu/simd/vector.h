// Vectors of the compiler's own kind, and the few operations on them that it has no syntax for.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "../kernels.h"

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

namespace gridwarp::GRIDWARP_ISA {

using Index = GRIDWARP_INDEX;  // an offset within one channel of one image

template <class T>
constexpr int LANES = GRIDWARP_VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = LANES<T>>
using Vec = typename VectorOf<T, N>::type;
template <class V>
using Element = std::remove_reference_t<decltype(std::declval<V&>()[0])>;
template <class V>
constexpr int WIDTH = sizeof(V) / sizeof(Element<V>);
template <class V>
using Mask = decltype(V{} < V{});
template <class V>
using Indices = Vec<Index, WIDTH<V>>;
template <class V>
using EachLane = std::make_integer_sequence<int, WIDTH<V>>;

template <class V>
INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class To, class From>
INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

template <class V, class Lane, int... I>
INLINE V generate(Lane lane, std::integer_sequence<int, I...>) {
  return V{Element<V>(lane(I))...};
}

// The vector whose lane i is lane(i).
template <class V, class Lane>
INLINE V generate(Lane lane) {
  return generate<V>(lane, EachLane<V>{});
}

template <class V, class T>
INLINE V splat(T value) {
  return Element<V>(value) - V{};
}

template <class V>
INLINE V iota() {
  return generate<V>([](int lane) INLINED { return lane; });
}

// Loads no more than `count` elements. The other lanes are zero.
template <class V>
INLINE V load_first(const Element<V>* from, int64_t count) {
  if (__builtin_expect(count >= WIDTH<V>, true)) return load<V>(from);
  Element<V> lanes[WIDTH<V>] = {};
  for (int lane = 0; lane < count; ++lane) lanes[lane] = from[lane];
  return load<V>(lanes);
}

template <class V>
INLINE void store_first(Element<V>* to, V value, int64_t count) {
  if (__builtin_expect(count >= WIDTH<V>, true)) return store(to, value);
  Element<V> lanes[WIDTH<V>];
  store(lanes, value);
  for (int lane = 0; lane < count; ++lane) to[lane] = lanes[lane];
}

template <class T, class V>
INLINE Vec<T, WIDTH<V>> convert(V value) {
  return __builtin_convertvector(value, Vec<T, WIDTH<V>>);
}

// Takes a mask whose lanes are of any width.
template <class M, class V>
INLINE V select(M mask, V yes, V no) {
  return __builtin_convertvector(mask, Mask<V>) ? yes : no;
}

template <class V>
INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
INLINE V abs(V x) {
  return max(x, -x);
}

// One bit per lane of an integer vector, set where the lane is negative or the mask is true.
template <class V>
INLINE unsigned sign_bits(V x) {
  [[maybe_unused]] constexpr bool WIDE = sizeof(Element<V>) == 8;
#ifdef __AVX512DQ__
  if constexpr (sizeof x == 64)
    return WIDE ? _mm512_movepi64_mask(__m512i(x)) : _mm512_movepi32_mask(__m512i(x));
#endif
#ifdef __AVX__
  if constexpr (sizeof x == 32)
    return WIDE ? _mm256_movemask_pd(__m256d(x)) : _mm256_movemask_ps(__m256(x));
#endif
#ifdef __SSE2__
  if constexpr (sizeof x == 16)
    return WIDE ? _mm_movemask_pd(__m128d(x)) : _mm_movemask_ps(__m128(x));
#endif
  unsigned bits = 0;
  UNROLL for (int lane = 0; lane < WIDTH<V>; ++lane) bits |= unsigned(x[lane] < 0) << lane;
  return bits;
}

template <class M>
INLINE bool all(M mask) {
  return sign_bits(mask) == (1u << WIDTH<M>) - 1;
}

// a * b + c with one rounding, whatever that costs. The build forbids implicit fusing.
template <class V>
INLINE V fused(V a, V b, V c) {
  constexpr bool SINGLE = sizeof(Element<V>) == 4;
#ifdef __AVX512F__
  if constexpr (sizeof a == 64 && SINGLE) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof a == 64 && !SINGLE) return _mm512_fmadd_pd(a, b, c);
#endif
#ifdef __FMA__
  if constexpr (sizeof a == 32 && SINGLE) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof a == 32 && !SINGLE) return _mm256_fmadd_pd(a, b, c);
#endif
  return generate<V>([&](int i) INLINED {
    return SINGLE ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
  });
}

// a * b + c in the quickest way.
template <class V>
INLINE V multiply_add(V a, V b, V c) {
#ifdef __FMA__
  return fused(a, b, c);
#else
  return a * b + c;
#endif
}

// From here on, not every integer is a T.
template <class T>
constexpr T EXACT_INTEGERS = sizeof(T) == 4 ? 0x1p24 : 0x1p53;

// Ties go to the even side.
template <class V>
INLINE V round(V x) {
  [[maybe_unused]] constexpr bool SINGLE = sizeof(Element<V>) == 4;
#ifdef __AVX512F__
  if constexpr (sizeof x == 64 && SINGLE) return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC);
  if constexpr (sizeof x == 64 && !SINGLE) return _mm512_roundscale_pd(x, _MM_FROUND_NO_EXC);
#endif
#ifdef __AVX__
  if constexpr (sizeof x == 32 && SINGLE) return _mm256_round_ps(x, _MM_FROUND_NO_EXC);
  if constexpr (sizeof x == 32 && !SINGLE) return _mm256_round_pd(x, _MM_FROUND_NO_EXC);
#endif
  const V whole = splat<V>(EXACT_INTEGERS<Element<V>> / 2), shift = x < 0 ? -whole : whole;
  return abs(x) < whole ? (x + shift) - shift : x;
}

template <class V>
INLINE V floor(V x) {
  const V nearest = round(x);
  return nearest > x ? nearest - 1 : nearest;
}

}  // namespace gridwarp::GRIDWARP_ISA
