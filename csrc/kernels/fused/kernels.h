// The interface to the weighted family's kernels. Like ../kernels.h, it holds plain data only.
//
// A query has a vector of channels and a list of taps. Three kernels work on such lists: gather,
// scatter and dot. The calls of the family differ only in how they make their lists.
#pragma once

#include "kernels/kernels.h"

namespace gridwarp {

// A tap that has no pixel has a negative offset. This one stays so when other axes add theirs.
constexpr int64_t OUTSIDE = -(int64_t{1} << 60);

// The most queries that one kernel takes against the same pixels.
constexpr int MAX_SHARERS = 4;

// Some channels of one image. Strides count elements.
struct Pixels {
  void* data;
  int64_t unit;  // the stride of a tap's offset
  int64_t channel_stride, channels;
  const void* spare;  // the adjacent channels that a tap outside reads
};

// Each array is [tap][query], with no gaps, and has room for MAX_LANES entries more.
struct Lists {
  int64_t queries, taps;
  int64_t* offsets;
  void* values;  // the taps' shares or, as a result, their dot products
};

// The queries' vectors, `pitch` elements apart.
struct Vectors {
  void* data;
  int64_t pitch;
};

// How coordinates fall on one image: a pixel coordinate is (x + before) * scale + after.
struct Chart {
  Geometry geometry;
  double before, after;
  bool small;  // every offset is below 2^31
};

// Some points of some queries. Each array is rows of `pitch` entries, and each row [point][query].
struct Points {
  int64_t count, pitch;
  void* coordinates;  // [component]
  void* weights;
  void* lost;         // not zero where a point reaches no pixel
  int64_t* offsets;   // [axis][tap]
  void* tap_weights;  // [axis][tap]
  void* rates;        // [axis][tap], the derivatives of those weights
  void* dots;         // each sample's dot product with its query's vector
  void* slopes;       // [component], that product's derivatives times the point's weight
};

// A filter of two taps, which differs by query, along the middle axis of [outer][length][inner]
// rows. A row holds an entry per query, and the rows have no gaps.
struct RowFilter {
  int64_t queries, outer, length, inner;
  const void *low, *high;
};

// A row of queries that each look around their own pixel. Each array is rows of `pitch` entries.
struct RowWindow {
  int64_t width, channels, pitch;
  int64_t line_count, shifts;  // the rows under a window, and its offsets along each
  const void** lines;          // [channel][x] for each, from the first query's first offset on
  void* own;                   // [channel][x]
  void* shares;                // [line][shift][x]
};

// The kernels on such rows take whole blocks of this many shifts, or of one fewer channels.
constexpr int ROW_BLOCK = 9;

struct Weigher {
  void (*each)(const Pixels&, const Lists&, const Vectors&);
  // For MAX_SHARERS queries that have one offset per tap between them. Null unless channels are
  // wide.
  void (*shared)(const Pixels&, const Lists&, void* const* vectors);
};

struct ListKernels {
  Weigher gather;   // adds to each vector its pixels times their shares
  Weigher scatter;  // adds to each pixel its vector times its share; null for half types
  // Entry n takes n + 1 vectors, which all have the `taps` pixels at `offsets`, `step` apart.
  // The products go to dots[tap * dots_step + vector]. Those past the first need whole vectors.
  void (*dot[MAX_SHARERS])(const Pixels&, void* const* vectors, const int64_t* offsets,
                           int64_t taps, int64_t step, void* dots, int64_t dots_step);
};

struct PointKernels {
  // Finds the taps along each axis. With `dots` it finds their rates too. Without, it puts the taps
  // of a point that has no weight outside.
  void (*locate)(const Chart&, const Points&, bool dots);
  void (*list)(const Chart&, const Points&, const Lists&, bool dots);  // from those to the lists
  void (*finish)(const Chart&, const Points&, const Lists&);  // from the taps' dots to the points'
};

struct FusedIsa {
  // With `wide`, channels are adjacent and fill a vector or more. Without, they go one at a time.
  ListKernels (*lists)(Dtype pixel, bool wide);
  PointKernels (*points)(int rank, int taps_per_axis, Dtype coordinate, Dtype sum);
  // For float and for double: `narrow` takes one from the length, and `widen` is its adjoint.
  void (*narrow[2])(const RowFilter&, const void* from, void* to);
  void (*widen[2])(const RowFilter&, const void* from, void* to);
  void (*dot_rows[2])(const RowWindow&);    // writes the shares
  void (*weigh_rows[2])(const RowWindow&);  // writes `own`
};

}  // namespace gridwarp
