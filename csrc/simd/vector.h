// GCC's and clang's vector extensions, and the few operations that they have no syntax for.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#ifdef __AVX__
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>  // far quicker to parse
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifdef __OPTIMIZE__
#define INLINED __attribute__((always_inline))
#else
#define INLINED  // forced inlining would make a sanitized build take many minutes
#endif
#define INLINE inline INLINED
#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_4 _Pragma("GCC unroll 4")
#define NO_UNROLL _Pragma("GCC unroll 1")

namespace gridwarp::GRIDWARP_ISA {

using std::int64_t;
using Index = GRIDWARP_INDEX;  // an offset within one channel of one image

// Whether to compile the fast paths. Images that need 64-bit offsets are too rare to be worth it.
constexpr bool TUNED = sizeof(Index) == 4;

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
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

template <class V>
INLINE V load(const void* from) {
  return static_cast<const Unaligned<V>*>(from)->value;
}

template <class V>
INLINE void store(void* to, V value) {
  static_cast<Unaligned<V>*>(to)->value = value;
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

// Calls step(0) to step(N - 1). Cubic cells have too many taps to unroll.
template <int N, bool Unrolled, class Step>
INLINE void repeat(Step step) {
  if constexpr (Unrolled) {
    UNROLL for (int i = 0; i < N; ++i) step(i);
  } else {
    NO_UNROLL for (int i = 0; i < N; ++i) step(i);
  }
}

// Hides where a value came from, so that the compiler works out anew whatever depends on it. That
// is quicker than keeping more addresses than there are registers.
template <class T>
INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

template <class T>
INLINE void prefetch(const T* base, int64_t offset) {
  prefetch(reinterpret_cast<std::uintptr_t>(base) + offset * sizeof(T));
}

// The volatile keeps the compiler from turning this short loop into a call of memcpy.
template <class T>
NOINLINE void copy_few(const T* from, T* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const volatile T*>(from)[i];
}

// Loads no more than `count` elements. The other lanes are zero.
template <class V>
INLINE V load_first(const Element<V>* from, int64_t count) {
  if (__builtin_expect(count >= WIDTH<V>, true)) return load<V>(from);
  Element<V> lanes[WIDTH<V>] = {};
  copy_few(from, lanes, count);
  return load<V>(lanes);
}

template <class V>
INLINE void store_first(Element<V>* to, V value, int64_t count) {
  if (__builtin_expect(count >= WIDTH<V>, true)) return store(to, value);
  Element<V> lanes[WIDTH<V>];
  store(lanes, value);
  copy_few(lanes, to, count);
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

// Zero where the mask is false.
template <class M, class V>
INLINE V keep(M mask, V values) {
  return V(Mask<V>(values) & __builtin_convertvector(mask, Mask<V>));
}

template <class V>
INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
INLINE V max(V a, V b) {
#ifdef __AVX__  // against 0, GCC would take a comparison and a mask
  if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
INLINE V abs(V x) {
  return max(x, -x);
}

// The same in one instruction, for floats.
template <class V>
INLINE V magnitude(V x) {
  return V(Mask<V>(x) & ~Mask<V>(-V{}));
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
#ifdef __aarch64__
  if constexpr (sizeof x == 16) {
    const V bits = (x < 0) & generate<V>([](int lane) INLINED { return 1 << lane; });
    return WIDE ? vaddvq_u64(uint64x2_t(bits)) : vaddvq_u32(uint32x4_t(bits));
  }
#endif
  unsigned bits = 0;
  UNROLL for (int lane = 0; lane < WIDTH<V>; ++lane) bits |= unsigned(x[lane] < 0) << lane;
  return bits;
}

template <class Visit>
INLINE void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

template <class M>
INLINE bool all(M mask) {
  return sign_bits(mask) == (1u << WIDTH<M>)-1;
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
  if constexpr (sizeof a == 16 && SINGLE) return _mm_fmadd_ps(a, b, c);
#endif
#ifdef __aarch64__
  if constexpr (sizeof a == 16 && SINGLE) return vfmaq_f32(c, a, b);
  if constexpr (sizeof a == 16 && !SINGLE) return vfmaq_f64(c, a, b);
#endif
#ifdef __MINGW32__
  // MinGW's fmaf rounds more than once. A wider type holds a float coordinate's product exactly,
  // and a double's along an axis of up to 2048 pixels.
  using Wider = std::conditional_t<SINGLE, double, long double>;
  return generate<V>([&](int i) INLINED { return Wider(a[i]) * b[i] + c[i]; });
#else
  return generate<V>([&](int i) INLINED {
    return SINGLE ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
  });
#endif
}

// a * b + c in the quickest way.
template <class V>
INLINE V multiply_add(V a, V b, V c) {
#if defined(__FMA__) || defined(__aarch64__)
  return fused(a, b, c);
#else
  return a * b + c;
#endif
}

// Up to here, T holds every integer exactly.
template <class T>
constexpr T EXACT_INTEGERS = sizeof(T) == 4 ? 0x1p24 : 0x1p53;

// Rounds down, or else to the nearest integer with ties to the even side.
template <bool Down, class V>
INLINE V round(V x) {
  [[maybe_unused]] constexpr bool SINGLE = sizeof(Element<V>) == 4;
  [[maybe_unused]] constexpr int QUIETLY = 8 | Down;
#ifdef __AVX512F__
  if constexpr (sizeof x == 64 && SINGLE) return _mm512_roundscale_ps(x, QUIETLY);
  if constexpr (sizeof x == 64 && !SINGLE) return _mm512_roundscale_pd(x, QUIETLY);
#endif
#ifdef __AVX__
  if constexpr (sizeof x == 32 && SINGLE) return _mm256_round_ps(x, QUIETLY);
  if constexpr (sizeof x == 32 && !SINGLE) return _mm256_round_pd(x, QUIETLY);
#endif
#ifdef __aarch64__
  if constexpr (sizeof x == 16 && SINGLE) return Down ? vrndmq_f32(x) : vrndnq_f32(x);
  if constexpr (sizeof x == 16 && !SINGLE) return Down ? vrndmq_f64(x) : vrndnq_f64(x);
#endif
  const V whole = splat<V>(EXACT_INTEGERS<Element<V>> / 2), shift = x < 0 ? -whole : whole;
  const V nearest = abs(x) < whole ? (x + shift) - shift : x;
  return Down ? nearest - keep(nearest > x, splat<V>(1)) : nearest;
}

template <class V>
INLINE V floor(V x) {
  return round<true>(x);
}

}  // namespace gridwarp::GRIDWARP_ISA
