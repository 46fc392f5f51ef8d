#include "coordinates.h"

#include <cmath>

namespace gridwarp {

void read_matrix(const Pass& pass, char* grid, int64_t entry, double* matrix) {
  const View& view = pass.problem.grid;
  read(pass.read_matrix, view, view.at(grid, entry, 0), view.channels, {0, view.points},
       {matrix, view.points, 1}, sizeof(double));
}

void place(const Pass& pass, char* grid, int64_t entry, Range points, const Taps& taps) {
  const Problem& problem = pass.problem;
  const int64_t item = item_size(problem.coordinate);
  double matrix[MAX_MATRIX];
  if (problem.has_matrix()) {
    read_matrix(pass, grid, entry, matrix);
  } else {
    read(pass.read_grid, problem.grid, problem.grid.at(grid, entry, 0), problem.rank(), points,
         by_component(problem, taps.coordinates, taps.pitch, item), item);
  }
  if (const auto from_source = problem.source->place[item == sizeof(double)])
    from_source(pass.geometry, taps, points.begin, matrix);
}

Pattern find_pattern(const Pass& pass, char* grid) {
  constexpr int PLACES = 8, NEIGHBOURS = 4;
  constexpr double NEAR = 4, LEVEL = 0.5;  // pixels from one point to the next
  const View& samples = pass.problem.samples;
  if (samples.points < NEIGHBOURS) return Pattern::scattered;
  const int rank = pass.problem.rank();
  float coordinates[MAX_RANK][2 * MAX_LANES] = {};
  const Taps taps = {NEIGHBOURS, 2 * MAX_LANES, coordinates};
  int near = 0, level = 0;
  for (int n = 0; n < PLACES; ++n) {
    // Multiples of the golden ratio keep in step with no length of a row.
    const double share = std::fmod((n + 1) * 0.6180339887, 1);
    const int64_t first = share * (samples.points - NEIGHBOURS);
    place(pass, grid, samples.batch * n / PLACES, {first, first + NEIGHBOURS}, taps);
    for (int i = 1; i < NEIGHBOURS; ++i) {
      bool is_near = true, is_level = true;
      for (int a = 0; a < rank; ++a) {
        const double step =
            std::abs(coordinates[a][i] - coordinates[a][i - 1]) * pass.geometry.axes[a].scale;
        is_near &= step <= NEAR;
        is_level &= step <= (a == rank - 1 ? NEAR : LEVEL);
      }
      near += is_near;
      level += is_level;
    }
  }
  constexpr int MOST = PLACES * (NEIGHBOURS - 1) * 3 / 4;
  return level >= MOST ? Pattern::level : near >= MOST ? Pattern::turned : Pattern::scattered;
}

}  // namespace gridwarp
