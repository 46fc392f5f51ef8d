// From a call's source to the coordinates of some of its points.
#pragma once

#include "plan.h"
#include "transfer.h"

namespace gridwarp {

// Rows that are ordered by axis, seen in the order of the grid's components.
inline Matrix by_component(const Problem& problem, void* rows, int64_t pitch, int64_t item) {
  if (!problem.xy_order) return {rows, pitch, 1};
  return {static_cast<char*>(rows) + (problem.rank() - 1) * pitch * item, -pitch, 1};
}

void read_matrix(const Pass& pass, char* grid, int64_t entry, double* matrix);

// Writes the coordinates of `taps`, whose count is set. For a tile, `points` is its first row.
void place(const Pass& pass, char* grid, int64_t entry, Range points, const Taps& taps);

// Judges by a few of the points. The pass must have float32 coordinates.
Pattern find_pattern(const Pass& pass, char* grid);

}  // namespace gridwarp
