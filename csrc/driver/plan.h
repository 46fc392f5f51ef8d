// Everything that can be settled before a call's data arrives.
#pragma once

#include <vector>

#include "problem.h"
#include "strategy.h"

namespace gridwarp {

// Where each part of a thread's scratch memory starts, in bytes.
struct ScratchLayout {
  int64_t coordinates, corners, states, offsets, weights, rates, gains, slopes, lists[3];
  int64_t stage, sorted, fill_pixel, dump_pixel, totals, ballots, tallies;
  int64_t size;
};

// Where the kernels find an image's channels and pixels. Strides count elements.
struct ImageLayout {
  int64_t channel_stride, pixel_stride;
  int64_t span;  // one more than the largest offset of a pixel
  int64_t strides[MAX_RANK];
};

// One sweep of the points, for everything that can share one table of taps.
struct Pass {
  Problem problem;
  Strategy strategy;
  Geometry geometry;
  Kernels kernels;
  ImageLayout source, target;  // what is read, and what is added to
  Move read_grid, write_grid_grad, read_matrix, write_matrix, read_values, write_values, copy_image;

  void (*zero)(char* start, int64_t bytes);  // if not null, clears the target before any push

  int64_t item, width;  // bytes of a sum, and sums in a vector
  int64_t pixel_item;   // bytes of a value that the kernels read from the image
  int64_t entries;      // batch entries that share each image
  int64_t chunks, pitch;
  int64_t tiles_across;  // chunks side by side, if they are tiles
  int64_t lead;          // see Block
  bool stages;           // samples go through scratch memory, for their type or their strides
  ScratchLayout scratch;
  int64_t copy_bytes;   // of one group of channels in scratch memory
  int64_t slope_bytes;  // of one chunk's slopes
  double cycles;        // an estimate for the whole pass

  // Whether no single sweep sees every channel, so that slopes are kept and added up afterwards.
  bool merges_slopes(int64_t splits) const {
    return problem.grid_grad && (splits > 1 || strategy.group < problem.any_image().channels);
  }
};

// One pass, or two if the image and its gradient cannot share their taps.
std::vector<Pass> make_passes(Problem problem, const Isa& isa, Pattern pattern);

}  // namespace gridwarp
