// From a chunk's slopes to the gradient of the grid, or of the matrix.
#include "coordinates.h"
#include "worker.h"

namespace gridwarp {
namespace {

template <class Real>
void add(void* totals, const void* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    static_cast<Real*>(totals)[i] += static_cast<const Real*>(terms)[i];
}

}  // namespace

char* Worker::kept_slopes(const Chunk& chunk, int64_t split) const {
  const int64_t number =
      (split * problem_.samples.batch + chunk.entry) * pass_.chunks + chunk.index;
  return shared_.slopes + number * pass_.slope_bytes;
}

void Worker::finish_slopes(const Chunk& chunk) {
  if (shared_.slopes)
    return pass_.kernels.finish_slopes(pass_.geometry, taps_, kept_slopes(chunk, group_.split),
                                       !group_.first);
  pass_.kernels.finish_slopes(pass_.geometry, taps_, taps_.slopes, false);
  write_slopes(chunk);
}

void Worker::write_slopes(const Chunk& chunk) {
  if (shared_.matrices) {
    double matrix[MAX_MATRIX];
    read_matrix(pass_, data_.grid, chunk.entry, matrix);
    double* share = shared_.matrices + (chunk.entry * pass_.chunks + chunk.index) * MAX_MATRIX;
    const auto adjoint = problem_.source->adjoint[pass_.item == sizeof(double)];
    return adjoint(pass_.geometry, taps_, chunk.points.begin, matrix, share);
  }
  const View& view = *problem_.grid_grad;
  write(pass_.write_grid_grad, view, view.at(data_.grid_grad, chunk.entry, 0), problem_.rank(),
        chunk.points, by_component(problem_, taps_.slopes, pass_.pitch, pass_.item), pass_.item);
}

void Worker::merge_slopes(Range chunks, int64_t splits) {
  const int64_t row_bytes = pass_.pitch * pass_.item;
  for (int64_t number = chunks.begin; number < chunks.end; ++number) {
    const Chunk chunk = this->chunk(number / pass_.chunks, number % pass_.chunks);
    char* totals = kept_slopes(chunk, 0);
    taps_.count = length(chunk.points);
    taps_.slopes = totals;
    for (int64_t split = 1; split < splits; ++split) {
      for (int64_t row = 0; row < pass_.slope_bytes; row += row_bytes)
        (pass_.item == 4 ? add<float> : add<double>)(totals + row, kept_slopes(chunk, split) + row,
                                                     taps_.count);
    }
    write_slopes(chunk);
  }
}

void write_matrices(const Pass& pass, const double* shares, char* data) {
  const View& view = *pass.problem.grid_grad;
  const int64_t rows = view.channels, columns = view.points;
  for (int64_t entry = 0; entry < view.batch; ++entry) {
    double total[MAX_MATRIX] = {};
    for (int64_t chunk = 0; chunk < pass.chunks; ++chunk, shares += MAX_MATRIX) {
      for (int i = 0; i < rows * columns; ++i) total[i] += shares[i];
    }
    const Matrix result = {view.at(data, entry, 0), view.channel_stride, view.point_stride};
    pass.write_matrix({total, columns, 1}, result, rows, columns);
  }
}

}  // namespace gridwarp
