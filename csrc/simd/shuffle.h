// Rearranging lanes. For each lane of the result, a pattern names its source among the lanes of a
// and then b.
#pragma once

#include "vector.h"

namespace gridwarp::GRIDWARP_ISA {

template <class Pattern, class V, int... I>
INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(I, WIDTH<V>)...);
#else
  return __builtin_shuffle(a, b, Mask<V>{Pattern::source(I, WIDTH<V>)...});
#endif
}

template <class Pattern, class V>
INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, EachLane<V>{});
}

// Shuffles are cheapest within groups of 16 bytes.
template <class V>
constexpr int GROUP = 16 / sizeof(Element<V>);

// Loads group g of a vector of floats from address(g).
template <class V, class Address>
INLINE V load_groups(Address address) {
#ifdef __AVX512F__
  const auto half = [&](int g) INLINED { return _mm256_loadu2_m128(address(g + 1), address(g)); };
  return _mm512_insertf32x8(_mm512_castps256_ps512(half(0)), half(2), 1);
#elif defined(__AVX__) && GRIDWARP_VECTOR_BYTES == 32
  return _mm256_loadu2_m128(address(1), address(0));
#else
  return generate<V>([&](int lane) INLINED { return address(lane / 4)[lane % 4]; });
#endif
}

// In order, so that a group may overwrite the end of the one before.
template <class V, class Address>
INLINE void store_groups(V values, Address address) {
#ifdef __AVX512F__
  _mm_storeu_ps(address(0), _mm512_castps512_ps128(values));
  _mm_storeu_ps(address(1), _mm512_extractf32x4_ps(values, 1));
  _mm_storeu_ps(address(2), _mm512_extractf32x4_ps(values, 2));
  _mm_storeu_ps(address(3), _mm512_extractf32x4_ps(values, 3));
#elif defined(__AVX__) && GRIDWARP_VECTOR_BYTES == 32
  _mm_storeu_ps(address(0), _mm256_castps256_ps128(values));
  _mm_storeu_ps(address(1), _mm256_extractf128_ps(values, 1));
#else
  float lanes[WIDTH<V>];
  store(lanes, values);
  UNROLL for (int g = 0; g < WIDTH<V> / 4; ++g)
      store(address(g), load<Vec<float, 4>>(lanes + 4 * g));
#endif
}

#if defined(__AVX512BW__) || (defined(__AVX2__) && GRIDWARP_VECTOR_BYTES == 32)
#define SHUFFLES_BYTES
// Each byte of `picks` names one in the same group of `bytes`, or with its high bit set gives 0.
template <class V>
INLINE V shuffle_bytes(V bytes, V picks) {
#ifdef __AVX512BW__
  return V(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
#else
  return V(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
#endif
}
#endif

// Two vectors of floats, end to end.
INLINE Vec<float> join(Vec<float, LANES<double>> low, Vec<float, LANES<double>> high) {
#ifdef __AVX512F__
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif defined(__AVX__) && GRIDWARP_VECTOR_BYTES == 32
  return _mm256_set_m128(high, low);
#else
  constexpr int HALF = LANES<double>;
  // Under UBSan, GCC 12 miscompiles a subscript of `i < HALF ? low : high`.
  return generate<Vec<float>>([&](int i)
                                  INLINED { return i < HALF ? low[i % HALF] : high[i % HALF]; });
#endif
}

// A pattern for vectors of `Group` lanes, applied to each such group of a wider one. 0 is all
// lanes.
template <int Group, class Pattern>
struct Within {
  static constexpr int source(int lane, int width) {
    const int group = Group ? Group : width, from = Pattern::source(lane % group, group);
    return lane / group * group + from % group + from / group * width;
  }
};

// Alternates between a and b, from the first or second half of each group.
template <int Group, int Half>
struct Zip {
  static constexpr int source(int lane, int width) {
    return lane / Group * Group + Half * Group / 2 + lane % Group / 2 + lane % 2 * width;
  }
};

// The even or odd lanes of each group of a, then of b.
template <int Group, int Parity>
struct Unzip {
  static constexpr int source(int lane, int width) {
    const int place = lane % Group * 2;
    return lane / Group * Group + place % Group + Parity + place / Group * width;
  }
};

// Alternates between the even or odd blocks of a and of b.
template <int Size, int Parity>
struct Blocks {
  static constexpr int source(int lane, int width) {
    return (lane & ~Size) + Parity * Size + (lane & Size ? width : 0);
  }
};

template <int Distance>
struct Swap {
  static constexpr int source(int lane, int) { return lane ^ Distance; }
};

// Combines all the lanes into one.
template <class V, int Distance = WIDTH<V> / 2, class Combine>
INLINE Element<V> reduce(V values, Combine combine) {
  if constexpr (Distance == 0) return values[0];
  else
    return reduce<V, Distance / 2>(combine(values, shuffle<Swap<Distance>>(values, values)),
                                   combine);
}

// One round of a transposition, between two rows that are `Distance` apart.
template <int Distance, class V>
INLINE void exchange(V& a, V& b) {
  constexpr bool ACROSS = Distance >= GROUP<V>;
  const V first = shuffle<std::conditional_t<ACROSS, Blocks<Distance, 0>, Zip<GROUP<V>, 0>>>(a, b);
  b = shuffle<std::conditional_t<ACROSS, Blocks<Distance, 1>, Zip<GROUP<V>, 1>>>(a, b);
  a = first;
}

template <class V, int Distance = WIDTH<V> / 2>
INLINE void transpose(V (&rows)[WIDTH<V>]) {
  UNROLL for (int row = 0; row < WIDTH<V>; ++row) {
    if (!(row & Distance)) exchange<Distance>(rows[row], rows[row | Distance]);
  }
  if constexpr (Distance > 1) transpose<V, Distance / 2>(rows);
}

// Transposes each group of four lanes by itself.
template <class V>
INLINE void transpose_fours(V (&rows)[4]) {
  exchange<2>(rows[0], rows[2]);
  exchange<2>(rows[1], rows[3]);
  exchange<1>(rows[0], rows[1]);
  exchange<1>(rows[2], rows[3]);
}

// Lane i of the result is the sum of row i. The rows are used up.
template <class V, int Distance = WIDTH<V> / 2>
INLINE V sum_rows(V (&rows)[WIDTH<V>]) {
  UNROLL for (int row = 0; row < Distance; ++row) {
    exchange<Distance>(rows[row], rows[row + Distance]);
    rows[row] += rows[row + Distance];
  }
  if constexpr (Distance > 1) return sum_rows<V, Distance / 2>(rows);
  return rows[0];
}

// N vectors hold N-tuples, and b is vector number `Part`. This takes from b the lanes that hold
// `Component`. With N odd, no two vectors hold it in the same lane, so blends can collect it.
template <int N, int Part, int Component>
struct Blend {
  static constexpr int source(int lane, int width) {
    return (Part * width + lane) % N == Component ? lane + width : lane;
  }
};

// Puts the lanes of a blended component in order.
template <int N, int Component>
struct Sort {
  static constexpr int source(int lane, int width) { return (lane * N + Component) % width; }
};

template <int N, int Component>
struct Unsort {
  static constexpr int source(int lane, int width) {
    int found = 0;
    while (Sort<N, Component>::source(found, width) != lane) ++found;
    return found;
  }
};

// From N = 2 or 3 vectors of N-tuples, one component. With a `Group`, lanes stay within theirs.
template <int Component, int Group = 0, class V, int N>
INLINE V deinterleave(const V (&tuples)[N]) {
  if constexpr (N == 2) {
    return shuffle<Unzip<Group ? Group : WIDTH<V>, Component>>(tuples[0], tuples[1]);
  } else {
    const V two = shuffle<Within<Group, Blend<3, 1, Component>>>(tuples[0], tuples[1]);
    const V three = shuffle<Within<Group, Blend<3, 2, Component>>>(two, tuples[2]);
    return shuffle<Within<Group, Sort<3, Component>>>(three, three);
  }
}

// The inverse: from N components, one of the vectors of N-tuples.
template <int Part, int Group = 0, class V, int N>
INLINE V interleave(const V (&components)[N]) {
  if constexpr (N == 2) {
    return shuffle<Zip<Group ? Group : WIDTH<V>, Part>>(components[0], components[1]);
  } else {
    const V x = shuffle<Within<Group, Unsort<3, 0>>>(components[0], components[0]);
    const V y = shuffle<Within<Group, Unsort<3, 1>>>(components[1], components[1]);
    const V z = shuffle<Within<Group, Unsort<3, 2>>>(components[2], components[2]);
    const V two = shuffle<Within<Group, Blend<3, Part, 1>>>(x, y);
    return shuffle<Within<Group, Blend<3, Part, 2>>>(two, z);
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
