// The lists of a correlation. All of a window's samples lie alike between pixels, so a query's taps
// are the box of whole pixels under its window, and only their dot products are interpolated.
#pragma once

#include <cmath>
#include <cstring>
#include <numeric>

#include "box.h"
#include "chunk.h"

namespace gridwarp {

template <class Real>
class WindowLists {
 public:
  // Enough to find neighbours in the rows above and below, where queries come row by row.
  static int64_t most_queries(const Job& job) {
    return std::clamp<int64_t>((1 << 17) / job.taps, 1, 512);
  }

  WindowLists(const Job& job, int64_t queries, Arena& arena)
      : job_(job),
        skipped_(MAX_RANK - job.rank()),
        pitch_(queries),
        batch_(std::min(queries, std::clamp<int64_t>(4096 / job.taps, 1, 32))),
        centres_(arena.take<double>(job.rank() * queries)),
        places_(arena.take<Place>(queries)),
        lows_(arena.take<Real>(MAX_RANK * queries)),
        highs_(arena.take<Real>(MAX_RANK * queries)),
        signs_(arena.take<Real>(2 * batch_)),
        order_(arena.take<std::uint32_t>(2 * queries)),
        offsets_(arena.take<int64_t>(2 * job.taps)),
        values_(arena.take<Real>(2 * job.taps * MAX_SHARERS)),
        own_offsets_(arena.take<int64_t>((job.taps + 1) * MAX_SHARERS)),
        own_shares_(arena.take<Real>((job.taps + 1) * MAX_SHARERS)),
        boxes_(arena.take<Real>(job.taps * queries)) {
    for (Real*& rows : rows_) rows = arena.take<Real>(job.taps * batch_);
    for (int a = 0; a < MAX_RANK; ++a) {
      spans_[a] = a < skipped_ ? 1 : 2 * job.radius[a - skipped_] + 2;
      window_ *= a < skipped_ ? 1 : spans_[a] - 1;
    }
  }

  // Runs the gather or the scatter, with the shares that each query's weights give its box.
  void weigh(const Chunk& chunk, const Weigher& kernels, bool) {
    place(chunk);
    for_each_batch(chunk, [&](int64_t first, int64_t count) {
      read_weights(chunk, first, count, rows_[2]);
      job_.turn({filter(true, rows_[2], first, count), count, 1},
                {boxes_ + first * job_.taps, 1, job_.taps}, job_.taps, count);
    });
    for_each_group(chunk, [&](const Group& group) { weigh_group(chunk.pixels, kernels, group); });
  }

  // Writes the correlation, or the gradient for the centres.
  void dot(const Chunk& chunk) {
    place(chunk);
    for (int64_t query = 0; query < chunk.count; ++query) {
      if (places_[query].inside.volume() < job_.taps)
        std::fill_n(boxes_ + query * job_.taps, job_.taps, 0);
    }
    for_each_group(chunk, [&](const Group& group) {
      chunk.access.kernels.dot[group.size - 1](chunk.pixels, group.vectors, offsets_,
                                               group.box.volume(), 1, values_, group.size);
      for_each_tap(group, [](Real& own, Real& listed) { own = listed; });
    });
    for_each_batch(chunk, [&](int64_t first, int64_t count) {
      job_.turn({boxes_ + first * job_.taps, 1, job_.taps}, {rows_[2], count, 1}, job_.taps, count);
      if (const Field& result = job_.fields[WEIGHTS_GRAD]) {
        result.move({filter(false, rows_[2], first, count), count, 1},
                    {chunk.at(WEIGHTS_GRAD, first), result.point, result.query}, window_, count);
      } else {
        write_slopes(chunk, first, count);
      }
    });
  }

 private:
  struct Place {
    Box whole;   // the pixels under a window
    Box inside;  // those of them that are not the fill
  };

  // Queries that share their loads, and the box around all of theirs.
  struct Group {
    int size;
    int64_t queries[MAX_SHARERS];
    void* vectors[MAX_SHARERS];
    Box box;
  };

  static Real* vector_of(const Chunk& chunk, int64_t query) {
    return static_cast<Real*>(chunk.vectors.data) + query * chunk.vectors.pitch;
  }

  template <class Visit>
  void for_each_batch(const Chunk& chunk, Visit visit) const {
    for (int64_t first = 0; first < chunk.count; first += batch_)
      visit(first, std::min(batch_, chunk.count - first));
  }

  // Finds each query's box, and how far between pixels its samples lie.
  void place(const Chunk& chunk) {
    const Field& field = job_.fields[COORDINATES];
    field.move({chunk.at(COORDINATES), field.component, field.query}, {centres_, pitch_, 1},
               job_.rank(), chunk.count);
    std::fill_n(places_, chunk.count, Place{{{}, {1, 1, 1}}, {{}, {1, 1, 1}}});
    for (int a = skipped_; a < MAX_RANK; ++a) {
      const Axis& axis = axes_[a] = chunk.access.charts[0].geometry.axes[a - skipped_];
      const bool zeros = axis.padding == Padding::constant;
      const bool repeats = !zeros && axis.padding != Padding::border;
      const int64_t radius = spans_[a] / 2 - 1;
      const double low = -2.0 - radius, high = axis.size + radius;
      for (int64_t query = 0; query < chunk.count; ++query) {
        double x = centres_[axis.component * pitch_ + query];
        bool lost = false;
        if (!(x >= low && x <= high)) {
          lost = repeats ? !std::isfinite(x) : std::isnan(x);
          x = lost ? 0 : repeats ? std::fmod(x, period_of(axis)) : std::clamp(x, low, high);
        }
        const int64_t cell = int64_t(x) - (x < int64_t(x));
        highs_[a * pitch_ + query] = x - cell;
        lows_[a * pitch_ + query] = 1 - (x - cell);
        auto& [whole, inside] = places_[query];
        const int64_t begin = whole.begin[a] = cell - radius;
        const int64_t end = whole.end[a] = begin + spans_[a];
        inside.begin[a] = zeros ? std::clamp<int64_t>(begin, 0, axis.size) : begin;
        inside.end[a] = lost    ? inside.begin[a]
                        : zeros ? std::clamp<int64_t>(end, 0, axis.size)
                                : end;
      }
    }
  }

  // Orders the queries along a Z-shaped curve through their boxes' corners. Each entry of the
  // result has a query in its low half.
  const std::uint32_t* sort_queries(int64_t count) const {
    const int rank = job_.rank();
    std::uint32_t spread[256] = {}, starts[2][257] = {};
    for (int bits = 1; bits < 256; ++bits) spread[bits] = spread[bits / 2] << rank | bits % 2;
    for (int64_t query = 0; query < count; ++query) {
      std::uint32_t key = 0;
      for (int a = skipped_; a < MAX_RANK; ++a)
        key = key << 1 | spread[places_[query].whole.begin[a] & 255];
      order_[query] = key << 16 | query;
      ++starts[0][(key & 255) + 1], ++starts[1][(key >> 8 & 255) + 1];
    }
    std::uint32_t *from = order_, *to = order_ + count;
    for (int digit = 0; digit < 2; ++digit, std::swap(from, to)) {
      std::partial_sum(starts[digit], starts[digit] + 256, starts[digit]);
      for (int64_t i = 0; i < count; ++i)
        to[starts[digit][from[i] >> (16 + 8 * digit) & 255]++] = from[i];
    }
    return from;
  }

  // Calls visit(group), with its box listed in `offsets_`. Neighbours join as long as the loads
  // that they share save more than the extra products cost, which keeps a box below twice a
  // window's.
  template <class Visit>
  void for_each_group(const Chunk& chunk, Visit visit) const {
    const std::uint32_t* order = sort_queries(chunk.count);
    const int most = chunk.access.wide ? MAX_SHARERS : 1;
    Group group = {};
    const auto finish = [&] {
      list_box(group.box, axes_, offsets_);
      visit(group);
      group.size = 0;
    };
    for (int64_t i = 0; i < chunk.count; ++i) {
      const int64_t query = order[i] & 0xffff;
      const Box& own = places_[query].inside;
      if (!own.volume()) continue;
      const Box both = group.box.around(own);
      // Per pixel, a load costs about as much as one query's product.
      const double apart = group.box.volume() * (group.size + 1) + own.volume() * 2;
      if (group.size && (group.size == most || both.volume() * (group.size + 2) > apart)) finish();
      group.box = group.size ? both : own;
      group.vectors[group.size] = vector_of(chunk, query);
      group.queries[group.size++] = query;
    }
    if (group.size) finish();
  }

  // Calls visit(own, listed) on each tap of each query, as `boxes_` and as `values_` hold it.
  template <class Visit>
  void for_each_tap(const Group group, Visit visit) const {
    for (int i = 0; i < group.size; ++i) {
      const Place place = places_[group.queries[i]];
      Real* box = boxes_ + group.queries[i] * job_.taps;
      const int64_t left = place.inside.begin[2], width = place.inside.length(2);
      place.inside.for_each_row([&](int64_t z, int64_t y) {
        Real* listed = values_ + group.box.index(z, y, left) * group.size + i;
        Real* own = box + place.whole.index(z, y, left);
        for (int64_t x = 0; x < width; ++x) visit(own[x], listed[x * group.size]);
      });
    }
  }

  // A share of zero must add nothing, even to a NaN. So only the pixels in which all the queries
  // have a share are taken together, and each query takes the rest of its own alone.
  void weigh_group(const Pixels& pixels, const Weigher& kernels, const Group& group) const {
    const int64_t taps = group.box.volume(), room = job_.taps + 1;
    const int size = group.size;
    std::fill_n(values_, taps * size, 0);
    for_each_tap(group, [](Real& own, Real& listed) { listed = own; });
    int64_t shared = 0, counts[MAX_SHARERS] = {};
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Real* shares = values_ + tap * size;
      if (size == MAX_SHARERS && std::count(shares, shares + MAX_SHARERS, 0) == 0) {
        std::memmove(values_ + shared * MAX_SHARERS, shares, sizeof(Real) * MAX_SHARERS);
        offsets_[shared++] = offsets_[tap];
        continue;
      }
      for (int i = 0; i < size; ++i) {
        own_offsets_[i * room + counts[i]] = offsets_[tap];
        own_shares_[i * room + counts[i]] = shares[i];
        counts[i] += shares[i] != 0;
      }
    }
    if (shared) kernels.shared(pixels, {size, shared, offsets_, values_}, group.vectors);
    for (int i = 0; i < size; ++i) {
      const Lists own = {1, counts[i], own_offsets_ + i * room, own_shares_ + i * room};
      if (own.taps) kernels.each(pixels, own, {group.vectors[i], 0});
    }
  }

  // Interpolates rows of boxes to windows or, as the adjoint, spreads windows over boxes. Along the
  // axis `sloped` it takes differences.
  Real* filter(bool adjoint, Real* rows, int64_t first, int64_t count, int sloped = -1) const {
    const auto kernel = (adjoint ? job_.isa->widen : job_.isa->narrow)[sizeof(Real) == 8];
    int64_t outer = 1, inner = adjoint ? window_ : job_.taps;
    for (int a = skipped_; a < MAX_RANK; ++a) {
      const int64_t length = spans_[a] - adjoint, at = a * pitch_ + first;
      inner /= length;
      kernel({count, outer, length, inner, a == sloped ? signs_ : lows_ + at,
              a == sloped ? signs_ + batch_ : highs_ + at},
             rows, rows_[a % 2]);
      rows = rows_[a % 2];
      outer *= spans_[a] - !adjoint;
    }
    return rows;
  }

  void read_weights(const Chunk& chunk, int64_t first, int64_t count, Real* rows) const {
    const Field& field = job_.fields[WEIGHTS];
    field.move({chunk.at(WEIGHTS, first), field.point, field.query}, {rows, count, 1}, window_,
               count);
  }

  void write_slopes(const Chunk& chunk, int64_t first, int64_t count) const {
    const Field& field = job_.fields[COORDINATES_GRAD];
    std::fill_n(std::fill_n(signs_, batch_, -1), batch_, 1);
    const Real* weights = rows_[3];
    read_weights(chunk, first, count, rows_[3]);
    for (int a = skipped_; a < MAX_RANK; ++a) {
      Real* slopes = filter(false, rows_[2], first, count, a);
      for (int64_t query = 0; query < count; ++query) {
        Real total = 0;
        for (int64_t i = query; i < window_ * count; i += count)
          total += weights[i] != 0 ? weights[i] * slopes[i] : 0;
        slopes[query] = total;
      }
      char* target = chunk.at(COORDINATES_GRAD, first, axes_[a].component * field.component);
      field.move({slopes, 0, 1}, {target, 0, field.query}, 1, count);
    }
  }

  const Job& job_;
  const int skipped_;    // the leading axes of a box that the image lacks
  const int64_t pitch_;  // of the arrays that hold an entry per query
  const int64_t batch_;  // how many queries are interpolated at once
  int64_t spans_[MAX_RANK], window_ = 1;
  Axis axes_[MAX_RANK] = {{1}, {1}, {1}};
  double* centres_;  // [component][query]
  Place* places_;
  Real *lows_, *highs_;  // [axis][query], the weights of the pixels on either side of a sample
  Real* signs_;          // the same for a difference
  std::uint32_t* order_;
  int64_t* offsets_;      // of a group's box
  Real* values_;          // [tap][query] for that box
  int64_t* own_offsets_;  // [query][tap], for what a group does not share
  Real* own_shares_;
  Real* boxes_;    // [query][tap]
  Real* rows_[4];  // [tap][query], for a batch; `filter` works in the first two
};

}  // namespace gridwarp
