// The interface between the driver, compiled once, and the kernels, compiled per instruction set.
// It holds plain data only. An inline function here would be compiled for every instruction set,
// and the linker might keep the AVX-512 copy for all of them.
#pragma once

#include <cstdint>

#include "enums.h"

namespace gridwarp {

using std::int64_t;

// How elements are stored. Where an integer is only copied or compared, it travels as bits: as
// `byte`, or as the float of its width.
enum class Dtype { float16, bfloat16, float32, float64, byte, uint8, int8, uint16, int16 };

constexpr int MAX_RANK = 3;
constexpr int MAX_TAPS = 64;
constexpr int MAX_LANES = 16;

struct Axis {
  int64_t size, stride;  // of the image as the kernels see it
  int64_t extent;        // the length in pixels that -1..1 spans, and that reflection mirrors
  int64_t points;        // the length of the same axis of the samples
  double scale;          // pixels per unit of the grid
  Padding padding;
  bool folds_taps;  // padding folds each tap into the image, and not the coordinate
  int derivative;   // how often the weights are differentiated
  int component;    // which component of a coordinate indexes this axis
  // With four taps: each tap's weight and its derivative, as polynomials from the lowest power.
  double weight[4][4], rate[4][4];
  bool ties_up;     // one tap rounds a tie up, and not to the even pixel
  int supersample;  // subsamples per point
};

struct Geometry {
  int rank, taps_per_axis;
  bool normalized, align_corners;
  bool rounds_once;         // in 1-D and 2-D, unnormalizing is one fused multiply-add
  bool outside_is_lost;     // a NaN or infinite fill replaces every sample that gives it weight
  double outside, lost;     // what a tap outside the image reads, and what a lost sample becomes
  std::uint64_t fill_bits;  // the fill in the image's dtype, for nearest
  Axis axes[MAX_RANK];
  bool boxed;                     // every cell is a box of pixels, so none is FOLDED
  int64_t tap_offsets[MAX_TAPS];  // from a cell's corner, last axis fastest
  int64_t reach, folded_reach;    // from a cell's corner to the last pixel that it may touch
  bool signed_labels;
};

// A point's cell is the pixels under its taps. Each cell has a state, which is WHOLE if the pixels
// form a box inside the image. A linear cell that hangs over an edge is mirrored into such a box,
// and bit 2 * axis + tap of its state is set for the taps that read the fill instead.
constexpr int WHOLE = 0;
constexpr int FOLDED = 1 << 2 * MAX_RANK;  // no box: `offsets` lists the taps
constexpr int LOST = -1;                   // the sample is the fill, and passes no gradient

struct Range {
  int64_t begin, end;
};

// Some vectors of a chunk, each named by the index of its first point.
struct List {
  std::int32_t* starts;
  int64_t count;
};

// The taps of a chunk of points. Each array is rows of `pitch` entries, one entry per point.
struct Taps {
  int64_t count, pitch;
  void* coordinates;  // [axis]
  void* corners;      // the lowest offset in the cell; always within the image
  void* states;
  void* offsets;  // [axis][tap] from the corner, or negative; set only where the cell is FOLDED
  void* weights;  // [axis][tap]; linear keeps only the second tap's
  void* rates;    // [axis][tap], the derivatives of four taps' weights; null without slopes
  void* gains;    // [axis], pixels per unit of the grid after folding
  void* slopes;   // [axis]
  // The vectors of points, by what reading their cells takes:
  List runs;                // whole cells, each one pixel after the last: plain loads
  List wholes;              // whole cells anywhere: gathers
  List edges;               // all others, and a last vector that is not full: gathers and masks
  int64_t columns;          // if not 0, the points are a tile of the samples with rows this long
  int subsample[MAX_RANK];  // which of each point's subsamples this is
  unsigned* met;            // collects each Oddity
};

// One channel's finite fill, as a number and as the bits of the image's dtype.
struct Fill {
  double value;
  std::uint64_t bits;
};

// Values by channel and by point or pixel. Strides count elements.
struct Matrix {
  void* data;
  int64_t channel_stride, point_stride;
  bool padded = false;  // each point's channels may be read, or zeroed, up to a whole vector
};

// Memory to prefetch while a kernel runs. With points in the lanes, each vector prefetches the
// lines at `address` and `address + second`, then moves on by `step`. With channels in the lanes,
// MAX_LANES points prefetch a line each, `second` apart, before moving on. With quads the
// lines are those of a tile's rows, which are `second` apart.
struct Ahead {
  std::uintptr_t address;
  int64_t second, step;  // in bytes
};

// Some channels of an image, and their samples at a chunk of points.
struct Block {
  void* image;
  int64_t channel_stride, channels;
  Matrix samples;
  void* spare_pixel;  // stands in for pixels outside the image when channels are in the lanes
  Range owned;        // the offsets that a push may write
  Ahead ahead;
  int64_t lead;     // how far beyond a cell to prefetch, guessing that the warp is smooth
  bool accumulate;  // whether slopes are added to those of earlier channels
  const Fill* fills = nullptr;  // by channel, in place of the geometry's one fill
  int64_t uncleared;            // a direct push prefetches from this offset, which is zeroed next
};

// One channel of a label map, and the memory in which a chunk's points vote.
struct Poll {
  const void* plane;
  std::uint64_t fill_bits;
  int64_t ballots_per_point;  // one for each tap of each subsample
  void* ballots;              // VOTE_BYTES for each ballot of each point
  void* tallies;              // twice VOTE_BYTES for each ballot of one point
};

constexpr int VOTE_BYTES = 16;

constexpr int MAX_REACH = 32;  // pixels, beyond which one has no effect on a coefficient

struct Term {
  int64_t index;
  double weight;
};

// The B-spline's prefilter along one axis: a geometric series forwards, and then one backwards.
struct Recursion {
  int64_t length;
  double pole;
  // The series over what lies before the line, and after it, as sums of the line's own pixels.
  Term beyond[2][MAX_REACH];
  int terms[2];
};

// Images that are laid end to end and sampled as one: see stack.h.
struct Stack {
  int64_t images, points, stride;  // the last two are per image
};

using Locate = void (*)(const Geometry&, const Taps&);
using Kernel = void (*)(const Geometry&, const Taps&, const Block&);
using Move = void (*)(const Matrix& from, const Matrix& to, int64_t channels, int64_t points);
// Filters `count` neighbouring lines, along each of which elements are `stride` apart.
using Filter = void (*)(const Recursion&, void* lines, int64_t stride, int64_t count);

enum class Units { pixels, normalized };

struct MatrixShape {
  int rows, columns;
};

constexpr int MAX_MATRIX = (MAX_RANK + 1) * (MAX_RANK + 1);

// Where coordinates come from: one file of sources/. Its operand holds either a vector per point or
// a matrix per batch entry. Functions come in pairs, for float and for double, and work on the
// chunk that starts at point `first`.
struct Source {
  const char* name;
  Units units;  // of the coordinates that it yields
  // Computes the chunk's coordinates, from the matrix or from the vectors that they hold so far.
  // Null if the vectors are the coordinates.
  void (*place[2])(const Geometry&, const Taps&, int64_t first, const double* matrix);
  MatrixShape (*matrix_shape)(int rank);  // null for a vector per point
  // The adjoint of `place` for a matrix: from the chunk's slopes to its share of the gradient.
  void (*adjoint[2])(const Geometry&, const Taps&, int64_t first, const double* matrix,
                     double* gradient);
  bool ties_up;       // see Axis
  bool supersamples;  // whether `place` heeds the subsample
};

// A chunk's points, as the direct kernels take them.
struct Stream {
  Matrix grid;  // their float32 components, as tuples or in planes
  int64_t first;
  bool is_flow;  // each point's position is still to be added
  const Stack* stack;
};

constexpr int MAX_DIRECT_CHANNELS = 4;
constexpr int DIRECT_LEAD = 128;  // how many points in advance pixels are fetched

// See direct/cells.h.
struct DirectKernels {
  void (*locate)(const Geometry&, const Taps&, const Stream&);
  Range (*span)(const Geometry&, const Taps&);
  Kernel pull, push;
  void (*slope)(const Geometry&, const Taps&, const Block&, const Matrix& gradient);
};

struct Kernels {
  DirectKernels direct;
  Locate locate;  // from coordinates to taps
  // If not null, the same from a float32 grid's own tuples.
  void (*locate_in_place)(const Geometry&, const Taps&, const Matrix& tuples);
  // If not null, that and `pull` in one pass, for up to MAX_LANES channels.
  void (*pull_in_place)(const Geometry&, const Taps&, const Matrix& tuples, const Block&);
  void (*stack)(const Geometry&, const Taps&, const Stack&, int64_t first, const char* image,
                int64_t item);
  void (*sort)(const Geometry&, Taps&, Range owned);  // sets the lists
  Range (*span)(const Geometry&, const Taps&);        // holds every offset that the taps touch
  Kernel pull, push, slope;
  // If not null, a quicker way to run slope and then push.
  void (*slope_and_push)(const Geometry&, const Taps&, const Block& source, const Block& target);
  // Turns sums over channels into gradients, and stores them in `totals` or adds them to it.
  void (*finish_slopes)(const Geometry&, const Taps&, void* totals, bool accumulate);
  // For the mean of subsamples. The count is a multiple of MAX_LANES.
  void (*add_samples)(const void* samples, double* totals, int64_t count);
  void (*take_means)(const double* totals, void* samples, int64_t count, double divisor);
  // In place of pull, for a mode that votes. `vote` is for one subsample, and may decline.
  bool (*vote)(const Geometry&, const Taps&, const Poll&, void* labels);
  void (*cast_ballots)(const Geometry&, const Taps&, const Poll&, int64_t subsample);
  void (*count_ballots)(const Geometry&, const Taps&, const Poll&, void* labels);
};

// What a vector holds: one channel of many points, many channels of one point, or all the channels
// of a few points, in four lanes each.
enum class Lanes { points, channels, quads };

// What each call of a direct kernel serves: one plane, several, or several at sorted points.
enum class Walk { none, single, several, sorted };

struct Variant {
  int rank, taps_per_axis;
  Lanes lanes;
  Dtype image, coordinate, sum;
  bool averages, votes;
  bool plain;  // a pull with no derivative, whose coordinates are pixels as they stand
  Walk walk;
  bool rounds_simply;  // no padding mirrors or wraps taps, and a float can count each axis's pixels
  bool mirrors;        // some axis has reflection
  bool gathers;        // whether gather instructions are quick
  int64_t sample_bytes;  // of the channels that one call serves
};

struct Isa {
  int vector_bytes, index_bytes;
  const struct FusedIsa* fused;  // see fused/kernels.h
  Kernels (*kernels)(const Variant&);
  Move (*mover)(Dtype from, Dtype to);
  const Source* sources;  // ends with one that has no name
  Filter (*filter)(Dtype);
  void (*zero_past_cache)(char* start, int64_t bytes);
};

}  // namespace gridwarp
