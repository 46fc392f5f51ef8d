// A matrix takes a point's index to the pixel that it reads. It is (N, D, D + 1), or for a
// homography (N, D + 1, D + 1), whose last row divides the others.
#pragma once

#include "kernels/positions.h"
#include "kernels/units.h"
#include "simd/shuffle.h"

namespace gridwarp::GRIDWARP_ISA {

// The matrix's rows in the order of the image's axes, and then the divisor's. It rounds as the
// reference does, so that whole pixels stay whole and ties fall on the same side.
template <class Coord, int R, bool Projects>
class Projection {
 public:
  using V = Vec<Coord>;
  static constexpr int ROWS = R + Projects;

  INLINE Projection(const Geometry& geometry, const Taps& taps, const double* matrix) {
    UNROLL for (int a = 0; a < R; ++a) {
      counts_[a] = geometry.axes[a].supersample;
      shifts_[a] = taps.subsample[a] + (1 - counts_[a]) / 2;
    }
    UNROLL for (int row = 0; row < ROWS; ++row) {
      const double* entries = matrix + (row < R ? geometry.axes[row].component : R) * (R + 1);
      constants_[row] = entries[R];
      UNROLL for (int a = 0; a < R; ++a) {
        steps_[row][a] = Coord(entries[geometry.axes[a].component]) / counts_[a];
      }
    }
  }

  // Calls visit(i, along, rows) for each vector of the `count` points from position `at` on.
  // `along` holds their positions on the last axis.
  template <class Visit>
  INLINE void walk(const int64_t* at, int64_t count, Visit visit) const {
    V origins[ROWS], steps[ROWS];
    UNROLL for (int row = 0; row < ROWS; ++row) {
      Coord origin = constants_[row];
      UNROLL for (int a = 0; a < R - 1; ++a) origin += steps_[row][a] * position(at[a], a);
      origins[row] = splat<V>(origin);
      steps[row] = splat<V>(steps_[row][R - 1]);
    }
    const V lanes = iota<V>() * counts_[R - 1];
    const double stride = WIDTH<V> * counts_[R - 1];
    double first = position(at[R - 1], R - 1);  // a float would stop counting on a long axis
    for (int64_t i = 0; i < count; i += WIDTH<V>, first += stride) {
      const V along = Coord(first) + lanes;
      V rows[ROWS];
      UNROLL for (int row = 0; row < ROWS; ++row) rows[row] = origins[row] + steps[row] * along;
      visit(i, along, rows);
    }
  }

 private:
  // On the lattice of all the subsamples.
  INLINE Coord position(int64_t index, int a) const { return index * counts_[a] + shifts_[a]; }

  Coord counts_[R], shifts_[R], constants_[ROWS], steps_[ROWS][R];
};

template <class Coord, bool Projects>
void place_matrix(const Geometry& geometry, const Taps& taps, int64_t first, const double* matrix) {
  using V = Vec<Coord>;
  with_rank(geometry.rank, [&](auto rank) {
    constexpr int R = rank;
    const Projection<Coord, R, Projects> projection(geometry, taps, matrix);
    const int64_t pitch = taps.pitch;
    for_each_row(geometry, first, taps, [&](int64_t start, int64_t count, const int64_t* at) {
      Coord* const x = static_cast<Coord*>(taps.coordinates) + start;
      projection.walk(at, count, [&](int64_t i, V, V* rows) INLINED {
        // A divisor of zero has all its bits set, which makes it NaN.
        if constexpr (Projects) rows[R] = V(Mask<V>(rows[R]) | (rows[R] == 0));
        UNROLL for (int a = 0; a < R; ++a) {
          store(x + a * pitch + i, Projects ? rows[a] / rows[R - !Projects] : rows[a]);
        }
      });
    });
  });
}

// Writes a chunk's share of the matrix's gradient, from the slopes by pixel coordinate.
template <class Real, bool Projects>
void matrix_slopes(const Geometry& geometry, const Taps& taps, int64_t first, const double* matrix,
                   double* gradient) {
  using V = Vec<double>;
  with_rank(geometry.rank, [&](auto rank) {
    constexpr int R = rank, ROWS = R + Projects;
    const Projection<double, R, Projects> projection(geometry, taps, matrix);
    V moments[ROWS][R + 1] = {};  // by the axes of the points, and then the plain sum
    for_each_row(geometry, first, taps, [&](int64_t start, int64_t count, const int64_t* at) {
      const Real* const slopes = static_cast<const Real*>(taps.slopes) + start;
      const double end = at[R - 1] + count;
      V sums[ROWS] = {}, lasts[ROWS] = {};
      projection.walk(at, count, [&](int64_t i, V along, V* rows) INLINED {
        V terms[ROWS] = {};
        UNROLL for (int a = 0; a < R; ++a) {
          terms[a] = convert<double>(load<Vec<Real, WIDTH<V>>>(slopes + a * taps.pitch + i));
        }
        Mask<V> placed = along < end;
        if constexpr (Projects) {
          const V scale = 1 / rows[R];
          UNROLL for (int a = 0; a < R; ++a) {
            const V x = rows[a] * scale;
            placed &= x - x == 0;
            terms[a] *= scale;
            terms[R] -= terms[a] * x;
          }
        }
        UNROLL for (int row = 0; row < ROWS; ++row) {
          const V term = keep(placed, terms[row]);
          sums[row] += term;
          lasts[row] = multiply_add(term, along, lasts[row]);
        }
      });
      UNROLL for (int row = 0; row < ROWS; ++row) {
        UNROLL for (int a = 0; a < R - 1; ++a) moments[row][a] += sums[row] * double(at[a]);
        moments[row][R - 1] += lasts[row];
        moments[row][R] += sums[row];
      }
    });

    const auto component = [&](int a) { return a < R ? geometry.axes[a].component : R; };
    for (int row = 0; row < ROWS; ++row) {
      for (int a = 0; a <= R; ++a) {
        gradient[component(row) * (R + 1) + component(a)] =
            reduce(moments[row][a], [](V x, V y) { return x + y; });
      }
    }
  });
}

template <bool Projects>
constexpr Source matrix_source(const char* name) {
  return {name,
          Units::pixels,
          {place_matrix<float, Projects>, place_matrix<double, Projects>},
          [](int rank) { return MatrixShape{rank + Projects, rank + 1}; },
          {matrix_slopes<float, Projects>, matrix_slopes<double, Projects>},
          /*ties_up=*/true,
          /*supersamples=*/true};
}

constexpr Source MATRIX = matrix_source<false>("matrix");
constexpr Source HOMOGRAPHY = matrix_source<true>("homography");

}  // namespace gridwarp::GRIDWARP_ISA
