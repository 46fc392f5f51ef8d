// The lists of a weighted sum or an attention: the taps of each query's points. They are made for
// one level at a time, and for no more of its points than keep the lists in the first cache.
#pragma once

#include <cstring>
#include <utility>

#include "chunk.h"

namespace gridwarp {

template <class Real>
class PointLists {
 public:
  static int64_t most_queries(const Job&) { return 64; }

  PointLists(const Job& job, int64_t queries, Arena& arena) : job_(job) {
    int64_t most_points = 0;
    for (const Level& level : job.levels) {
      most_points = std::max(most_points, level.points);
      all_points_ += level.points;
    }
    cell_ = job.taps / all_points_;
    most_part_ = std::clamp<int64_t>(std::min(ENTRIES / queries, RUN) / cell_, 1, most_points);
    if (job.taps > RUN) totals_ = arena.take<double>(queries * job.channels);
    const int64_t pitch = round_up(most_part_ * queries, MAX_LANES), rows = job.rank() * 4;
    const auto take = [&](int64_t count) { return arena.take<Real>(count * pitch); };
    points_ = {0,
               pitch,
               arena.take<double>(job.rank() * pitch),
               take(1),
               take(1),
               arena.take<int64_t>(rows * pitch),
               take(rows),
               take(rows),
               take(1),
               take(job.rank())};
    lists_ = {0, 0, arena.take<int64_t>(cell_ * pitch), take(cell_)};
    for (Role role : {COORDINATES, WEIGHTS, COORDINATES_GRAD, WEIGHTS_GRAD}) {
      if (is_staged(role))
        staged_[role] = arena.take<char>(all_points_ * components(role) * queries * item(role));
    }
  }

  // Runs the gather or the scatter on all of each query's taps.
  void weigh(const Chunk& chunk, const Weigher& kernels, bool gathers) {
    const bool in_runs = gathers && totals_;
    if (in_runs) std::fill_n(totals_, chunk.count * job_.channels, 0);
    int64_t run = 0;
    for_each_part(chunk, false, [&](const Chart& chart, const Pixels& pixels, int64_t) {
      if (gathers && job_.fills) weigh_fill(chart.geometry);
      if (in_runs && (run += lists_.taps) > RUN) {
        for_each_sum(chunk, [](Real& sum, double& total) { total += std::exchange(sum, 0); });
        run = lists_.taps;
      }
      kernels.each(pixels, lists_, chunk.vectors);
    });
    if (in_runs) for_each_sum(chunk, [](Real& sum, double& total) { sum += total; });
  }

  // Writes the gradients for the weights and the coordinates.
  void dot(const Chunk& chunk) {
    for_each_part(chunk, true, [&](const Chart& chart, const Pixels& pixels, int64_t point) {
      for (int64_t query = 0; query < chunk.count; ++query) {
        void* vector = static_cast<Real*>(chunk.vectors.data) + query * chunk.vectors.pitch;
        chunk.access.kernels.dot[0](pixels, &vector, lists_.offsets + query, lists_.taps,
                                    chunk.count, values() + query, chunk.count);
      }
      if (job_.fills) scale_outside(chart.geometry.outside);
      job_.points.finish(chart, points_, lists_);
      transfer(chunk, WEIGHTS_GRAD, point, points_.dots);
      transfer(chunk, COORDINATES_GRAD, point, points_.slopes);
    });
    move_staged(chunk, WEIGHTS_GRAD);
    move_staged(chunk, COORDINATES_GRAD);
  }

 private:
  static constexpr int64_t ENTRIES = 1024;
  // The most taps that the gather adds in a row. Its rounding grows with their number, so longer
  // sums are kept in doubles.
  static constexpr int64_t RUN = 256;

  template <class Visit>
  void for_each_sum(const Chunk& chunk, Visit visit) const {
    for (int64_t query = 0; query < chunk.count; ++query) {
      Real* sums = static_cast<Real*>(chunk.vectors.data) + query * chunk.vectors.pitch;
      double* totals = totals_ + query * job_.channels;
      for (int64_t c = 0; c < job_.channels; ++c) visit(sums[c], totals[c]);
    }
  }

  Real* values() const { return static_cast<Real*>(lists_.values); }

  template <class Visit>
  void for_each_part(const Chunk& chunk, bool dots, Visit visit) {
    int64_t point = 0;
    move_staged(chunk, COORDINATES);
    move_staged(chunk, WEIGHTS);
    for (size_t level = 0; level < job_.levels.size(); ++level) {
      const Chart& chart = chunk.access.charts[level];
      Pixels pixels = chunk.pixels;
      pixels.data = static_cast<char*>(pixels.data) +
                    job_.starts[level] * pixels.unit * item_size(chunk.access.dtype);
      for (const int64_t end = point + job_.levels[level].points; point < end; point += part_) {
        part_ = std::min(most_part_, end - point);
        points_.count = part_ * chunk.count;
        lists_.queries = chunk.count;
        lists_.taps = part_ * cell_;
        transfer(chunk, COORDINATES, point, points_.coordinates);
        transfer(chunk, WEIGHTS, point, points_.weights);
        job_.points.locate(chart, points_, dots);
        job_.points.list(chart, points_, lists_, dots);
        visit(chart, pixels, point);
      }
    }
  }

  int components(Role role) const { return role % IMAGE_GRAD == COORDINATES ? job_.rank() : 1; }
  int64_t item(Role role) const {
    return role == COORDINATES ? item_size(job_.coordinate) : sizeof(Real);
  }

  // A level's few points fill no vector. So where a query's numbers for all the levels are
  // adjacent, they are transposed at once, to rows of [point][component][query].
  bool is_staged(Role role) const {
    const Field& field = job_.fields[role];
    return field && all_points_ <= 64 && field.point == components(role) &&
           field.component == (components(role) > 1);
  }

  void move_staged(const Chunk& chunk, Role role) const {
    if (is_staged(role))
      move_field(job_, role, {chunk.at(role), 1, job_.fields[role].query},
                 {staged_[role], chunk.count, 1}, all_points_ * components(role), chunk.count);
  }

  // Reads the present part of an input into `rows`, one per component, or writes that of a result.
  void transfer(const Chunk& chunk, Role role, int64_t point, void* rows) const {
    const Field& field = job_.fields[role];
    const int64_t bytes = chunk.count * item(role);
    for (int component = 0; component < components(role) && field; ++component) {
      char* row = static_cast<char*>(rows) + component * points_.pitch * item(role);
      if (is_staged(role)) {
        for (int64_t k = point; k < point + part_; ++k, row += bytes) {
          char* staged = staged_[role] + (k * components(role) + component) * bytes;
          if (role < IMAGE_GRAD) std::memcpy(row, staged, bytes);
          else std::memcpy(staged, row, bytes);
        }
        continue;
      }
      char* first = chunk.at(role, 0, point * field.point + component * field.component);
      // A mover's inner loop is over its points, so those are the longer side.
      if (part_ > chunk.count)
        move_field(job_, role, {first, field.query, field.point}, {row, 1, chunk.count},
                   chunk.count, part_);
      else
        move_field(job_, role, {first, field.point, field.query}, {row, chunk.count, 1}, part_,
                   chunk.count);
    }
  }

  // With a fill, the spare pixel holds ones, and the fill is a factor of the taps that read it.
  void scale_outside(Real factor) const {
    for (int64_t i = 0; i < lists_.taps * lists_.queries; ++i)
      values()[i] *= lists_.offsets[i] < 0 ? factor : 1;
  }

  // A fill that is not finite replaces the whole of each sample that gives it any weight.
  void weigh_fill(const Geometry& geometry) const {
    if (!geometry.outside_is_lost) return scale_outside(geometry.outside);
    const int64_t step = points_.count, end = cell_ * step;
    for (int64_t point = 0; point < step; ++point) {
      bool filled = false;
      for (int64_t i = point; i < end; i += step) filled |= lists_.offsets[i] < 0 && values()[i];
      if (!filled) continue;
      for (int64_t i = point; i < end; i += step) lists_.offsets[i] = OUTSIDE, values()[i] = 0;
      values()[point] = static_cast<const Real*>(points_.weights)[point] * Real(geometry.lost);
    }
  }

  const Job& job_;
  int64_t cell_;       // the taps of a point
  int64_t most_part_;  // the same for every chunk, since it sets the order of the sums
  int64_t part_ = 0;   // the points of each query that the lists now hold
  int64_t all_points_ = 0;
  double* totals_ = nullptr;  // [query][channel], if a query has more than one run
  char* staged_[ROLES] = {};
  Points points_;
  Lists lists_;
};

}  // namespace gridwarp
