// The mode "label". Each tap casts a ballot, which is its label and its weight, and the label with
// the most weight wins. Weights are multiplied and added in the reference's order, for its ties;
// only a cell that is mirrored at an edge swaps its taps with the fill's.
#include "cell.h"
#include "simd/gather.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

// Labels are stored as the unsigned type U. A key is a label with these bits flipped, so that keys
// have the order of the labels. One that holds only a label's lower half has that half's sign.
template <class U, class Key>
INLINE Key flipped_bits(const Geometry& geometry) {
  using Bits = std::conditional_t<(sizeof(U) > sizeof(Key)), std::make_unsigned_t<Key>, U>;
  return geometry.signed_labels != (sizeof(Bits) == sizeof(Key)) ? Key(Bits(~Bits{}) / 2 + 1) : 0;
}

template <class U, class Real>
struct Ballot {
  using Key = std::conditional_t<sizeof(U) == 8, std::int64_t, std::int32_t>;
  static constexpr int POINTS = sizeof(U) == 8 ? LANES<double> : LANES<Real>;
  using Keys = Vec<Key, POINTS>;
  using Weights = Vec<Real, POINTS>;

  // The ballots of the vector of points from i on, by tap and then by subsample.
  static INLINE Ballot* of(const Poll& poll, int64_t i) {
    return static_cast<Ballot*>(poll.ballots) + i / POINTS * poll.ballots_per_point;
  }

  Keys keys;
  Weights weights;
};

template <int R, class V>
INLINE void weigh_taps(const Table<Element<V>, 2>& table, int64_t i, V (&products)[TAPS<R, 2>]) {
  V weights[R][2];
  UNROLL for (int a = 0; a < R; ++a) {
    weights[a][1] = load<V>(table.weights(a, 1) + i);
    weights[a][0] = 1 - weights[a][1];
  }
  UNROLL for (int tap = 0; tap < TAPS<R, 2>; ++tap) {
    products[tap] = weights[0][tap_along<R, 2>(tap, 0)];
    UNROLL for (int a = 1; a < R; ++a) products[tap] *= weights[a][tap_along<R, 2>(tap, a)];
  }
}

// Calls take(tap, labels) for the points from i on. read(pixels, offsets) gathers the labels.
template <int R, class U, class Real, class Keys, class Read, class Take>
INLINE void read_labels(const Geometry& geometry, const Table<Real, 2>& table, const U* plane,
                        int64_t i, Keys fill, Read read, Take take) {
  using I = Indices<Keys>;
  if (all(load<I>(table.states + i) == WHOLE)) {
    int64_t corners[WIDTH<I>];
    UNROLL for (int lane = 0; lane < WIDTH<I>; ++lane) corners[lane] = table.corners[i + lane];
    NO_UNROLL for (int tap = 0; tap < TAPS<R, 2>; ++tap)
        take(tap, read(plane + geometry.tap_offsets[tap], corners));
    return;
  }
  NO_UNROLL for (int tap = 0; tap < TAPS<R, 2>; ++tap) {
    const I offsets = tap_offset<R, I>(geometry, table, i, tap);
    Index places[WIDTH<I>];
    store(places, max(offsets, I{}));
    take(tap, select(offsets < 0, fill, read(plane, places)));
  }
}

// A shorter way to the keys of boxed cells: one load holds two taps. 64-bit labels come in halves.
template <int R, class U>
INLINE void read_pairs(const Geometry& geometry, const U* plane, const Index* corners, Ints states,
                       Ints fill, Ints* labels, Ints& misfits) {
  using Pixel =
      std::conditional_t<sizeof(U) == 1, UInt8, std::conditional_t<sizeof(U) == 2, UInt16, float>>;
  int64_t places[WIDTH<Ints>];
  UNROLL for (int lane = 0; lane < WIDTH<Ints>; ++lane) places[lane] =
      corners[lane] * int64_t(sizeof(U) / sizeof(Pixel));
  UNROLL for (int tap = 0; tap < TAPS<R, 2>; tap += 2) {
    const Pixel* const row = reinterpret_cast<const Pixel*>(plane + geometry.tap_offsets[tap]);
    Floats fours[4];  // each side's lower half and upper half
    if constexpr (sizeof(U) == 8) gather_fours(row, places, fours);
    else gather_pairs(row, places, fours[0], fours[2], tap >= TAPS<R, 2> / 2);
    UNROLL for (int side = 0; side < 2; ++side) {
      const Floats read = fours[2 * side];
      const Ints low = IS_NARROW<Pixel> ? convert<std::int32_t>(read) : Ints(read);
      if constexpr (sizeof(U) == 8) misfits |= Ints(fours[2 * side + 1]) ^ (low >> 31);
      labels[tap + side] = (states & int(outside_bits<R, 2>(tap + side))) == 0 ? low : fill;
    }
  }
}

// Most points near a boundary have just two candidates. Otherwise each tap's total is found.
template <int R, class Real, class Keys>
INLINE Keys elect_among_taps(const Table<Real, 2>& table, int64_t i,
                             const Keys (&keys)[TAPS<R, 2>]) {
  using V = Vec<Real>;
  Keys low = keys[0], high = low, two = ~Keys{};
  UNROLL for (Keys key : keys) low = min(low, key), high = max(high, key);
  if (all(low == high)) return low;
  V weights[TAPS<R, 2>];
  weigh_taps<R>(table, i, weights);
  const auto total_for = [&](Keys candidate) INLINED {
    V total = keep(keys[0] == candidate, weights[0]);
    UNROLL for (int tap = 1; tap < TAPS<R, 2>; ++tap) total +=
        keep(keys[tap] == candidate, weights[tap]);
    return total;
  };
  UNROLL for (Keys key : keys) two &= (key == low) | (key == high);
  if (all(two)) return total_for(high) > total_for(low) ? high : low;

  V totals[TAPS<R, 2>], most = {};
  NO_UNROLL for (int tap = 0; tap < TAPS<R, 2>; ++tap) most =
      max(totals[tap] = total_for(keys[tap]), most);
  Keys winner = high;
  UNROLL for (int tap = 0; tap < TAPS<R, 2>; ++tap) winner =
      min(winner, totals[tap] == most ? keys[tap] : high);
  return winner;
}

// With one subsample the ballots stay in registers. Keys here are as wide as weights,
// so it declines if a 64-bit label does not fit one.
template <class U, class Real, int R>
bool vote(const Geometry& geometry, const Taps& taps, const Poll& poll, void* labels) {
  using V = Vec<Real>;
  using Keys = Mask<V>;
  using Key = Element<Keys>;
  constexpr int N = TAPS<R, 2>;
  constexpr bool HALVES = sizeof(U) > sizeof(Key);
  const Table<Real, 2> table(taps);
  const Key flip = flipped_bits<U, Key>(geometry), fill = U(poll.fill_bits);
  const U* const plane = static_cast<const U*>(poll.plane);
  const bool pairs_up = sizeof(Key) == 4 && geometry.boxed && reads_pairs<U, R, 2>(geometry);
  Keys misfits = splat<Keys>(HALVES && (U(fill) != poll.fill_bits));
  const auto read = [&](const U* pixels, const auto* offsets) INLINED {
    if constexpr (HALVES) {
      const auto part = [&](int skip) INLINED {
        return Keys(generate<Vec<U>>(
            [&](int k) INLINED { return pixels[offsets[k / 2 * 4 + k % 2 + skip]]; }));
      };
      const Keys first = part(0), second = part(2), low = shuffle<Unzip<4, 0>>(first, second);
      misfits |= shuffle<Unzip<4, 1>>(first, second) ^ (low >> 31);
      return low;
    } else {
      return generate<Keys>([&](int lane) INLINED { return pixels[offsets[lane]]; });
    }
  };

  for (int64_t i = 0; i < table.count; i += WIDTH<V>) {
    Keys keys[N];
    if (!pairs_up) {
      read_labels<R>(geometry, table, plane, i, splat<Keys>(fill), read,
                     [&](int tap, Keys each) INLINED { keys[tap] = each; });
    } else if constexpr (sizeof(Key) == 4) {
      const Ints states = convert<std::int32_t>(load<Indices<V>>(table.states + i));
      read_pairs<R>(geometry, plane, table.corners + i, states, splat<Keys>(fill), keys, misfits);
    }
    UNROLL for (Keys& key : keys) key ^= flip;
    store(static_cast<U*>(labels) + i, convert<U>(elect_among_taps<R>(table, i, keys) ^ flip));
  }
  return all(misfits == 0);
}

template <class U, class Real, int R>
void cast_ballots(const Geometry& geometry, const Taps& taps, const Poll& poll, int64_t subsample) {
  using B = Ballot<U, Real>;
  using Keys = typename B::Keys;
  constexpr int N = TAPS<R, 2>;
  const Table<Real, 2> table(taps);
  const auto flip = flipped_bits<U, typename B::Key>(geometry);
  const int64_t subsamples = poll.ballots_per_point / N;
  const auto read = [](const U* pixels, const auto* offsets) INLINED {
    return generate<Keys>([&](int lane) INLINED { return pixels[offsets[lane]]; });
  };
  for (int64_t i = 0; i < table.count; i += B::POINTS) {
    B* const ballots = B::of(poll, i) + subsample;
    typename B::Weights weights[N];
    weigh_taps<R>(table, i, weights);
    read_labels<R>(geometry, table, static_cast<const U*>(poll.plane), i,
                   splat<Keys>(U(poll.fill_bits)), read, [&](int tap, Keys each) INLINED {
                     ballots[tap * subsamples] = {each ^ flip, weights[tap]};
                   });
  }
}

// Elects one point's label with a hash table, in a time that does not grow with its candidates.
template <class B>
NOINLINE int64_t elect_among_many(const Poll& poll, const B* ballots, int lane) {
  struct Tally {
    int64_t key;
    Element<typename B::Weights> total;  // negative while the slot is free
  };
  Tally* const table = static_cast<Tally*>(poll.tallies);
  const std::uint64_t slots = 2 * poll.ballots_per_point;
  for (std::uint64_t slot = 0; slot < slots; ++slot) table[slot] = {0, -1};
  for (const B* ballot = ballots; ballot < ballots + poll.ballots_per_point; ++ballot) {
    const int64_t key = ballot->keys[lane];
    std::uint64_t slot = (key * 0x9e3779b97f4a7c15u >> 32) * slots >> 32;
    while (table[slot].total >= 0 && table[slot].key != key) slot = slot ? slot - 1 : slots - 1;
    table[slot] = {key, (table[slot].total < 0 ? 0 : table[slot].total) + ballot->weights[lane]};
  }
  Tally best = table[0];
  for (const Tally* each = table; each < table + slots; ++each) {
    if (each->total > best.total || (each->total == best.total && each->key < best.key))
      best = *each;
  }
  return best.key;
}

// Counts one candidate per round, from the smallest up. Most points have only one or two.
template <class B>
INLINE typename B::Keys elect(const Poll& poll, const B* ballots) {
  using Keys = typename B::Keys;
  using V = typename B::Weights;
  constexpr int MOST_ROUNDS = 32;
  const B* const end = ballots + poll.ballots_per_point;
  Keys candidate = ballots->keys, last = candidate;
  for (const B* ballot = ballots + 1; ballot < end; ++ballot) {
    candidate = min(candidate, ballot->keys);
    last = max(last, ballot->keys);
  }
  if (all(candidate == last)) return last;

  Keys winner = candidate;
  V most = {};
  for (int round = 0; round < MOST_ROUNDS; ++round) {
    V total = {};
    Keys next = last;
    for (const B* ballot = ballots; ballot < end; ++ballot) {
      total += keep(ballot->keys == candidate, ballot->weights);
      next = min(next, ballot->keys > candidate ? ballot->keys : last);
    }
    winner = select(total > most, candidate, winner);
    most = max(total, most);
    if (all(candidate == last)) return winner;
    candidate = next;
  }
  for (int lane = 0; lane < B::POINTS; ++lane) winner[lane] = elect_among_many(poll, ballots, lane);
  return winner;
}

template <class U, class Real>
void count_ballots(const Geometry& geometry, const Taps& taps, const Poll& poll, void* labels) {
  using B = Ballot<U, Real>;
  for (int64_t i = 0; i < taps.count; i += B::POINTS)
    store(static_cast<U*>(labels) + i,
          convert<U>(elect(poll, B::of(poll, i)) ^ flipped_bits<U, typename B::Key>(geometry)));
}

template <class Real>
void add_voting(Kernels& kernels, const Variant& variant) {
  with_bits_type(variant.image, [&](auto label) {
    using U = decltype(label);
    with_rank(variant.rank, [&](auto rank) {
      kernels.cast_ballots = cast_ballots<U, Real, rank>;
      kernels.vote = vote<U, Real, rank>;
    });
    kernels.count_ballots = count_ballots<U, Real>;
  });
}

}  // namespace

void add_voting(Kernels& kernels, const Variant& variant) {
  if (variant.sum == Dtype::float64) add_voting<double>(kernels, variant);
  else add_voting<float>(kernels, variant);
}

}  // namespace gridwarp::GRIDWARP_ISA
