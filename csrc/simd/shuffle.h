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

// From N = 2 or 3 vectors of N-tuples, one component.
template <int Component, class V, int N>
INLINE V deinterleave(const V (&tuples)[N]) {
  if constexpr (N == 2) {
    return shuffle<Unzip<WIDTH<V>, Component>>(tuples[0], tuples[1]);
  } else {
    const V two = shuffle<Blend<3, 1, Component>>(tuples[0], tuples[1]);
    const V three = shuffle<Blend<3, 2, Component>>(two, tuples[2]);
    return shuffle<Sort<3, Component>>(three, three);
  }
}

// From N = 2 or 3 components, one of the vectors of N-tuples.
template <int Part, class V, int N>
INLINE V interleave(const V (&components)[N]) {
  if constexpr (N == 2) {
    return shuffle<Zip<WIDTH<V>, Part>>(components[0], components[1]);
  } else {
    const V x = shuffle<Unsort<3, 0>>(components[0], components[0]);
    const V y = shuffle<Unsort<3, 1>>(components[1], components[1]);
    const V z = shuffle<Unsort<3, 2>>(components[2], components[2]);
    return shuffle<Blend<3, Part, 2>>(shuffle<Blend<3, Part, 1>>(x, y), z);
  }
}

}  // namespace gridwarp::GRIDWARP_ISA
