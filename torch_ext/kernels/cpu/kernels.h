// What the driver, which is compiled once, asks of the kernels, which are compiled per ISA.
// Plain data only: the linker could pick an AVX-512 copy of an inline function for everyone.
#pragma once

#include <cstdint>

namespace gridwarp {

using std::int64_t;

// In the order of the tables in __init__.py. Nearest moves integers as bits of their width.
enum class Dtype { float16, bfloat16, float32, float64, byte };
enum class Mode { nearest, linear, cubic };
enum class Padding { constant, border, reflection, circular };
enum class Source { normalized, pixel, flow, affine };

constexpr int MAX_RANK = 3;
constexpr int MAX_TAPS = 64;
constexpr int MAX_LANES = 16;

struct Axis {
  int64_t size, stride;  // of the image as the kernels see it
  int64_t extent;        // the length in pixels that -1..1 spans, and that reflection mirrors
  int64_t points;        // along the same axis of the samples, for a flow or theta
  double scale;          // pixels per unit of the grid
  Padding padding;
  int derivative;
  int component;
  // Cubic only: each tap's weight and its derivative as polynomials, lowest power first.
  double weight[4][4], rate[4][4];
};

struct Geometry {
  int rank, taps_per_axis;
  Source source;
  bool align_corners;
  bool outside_is_lost;  // the fill is not finite, so it replaces any sample that it has a share in
  double outside, lost;  // what a tap outside the image reads, and what a lost sample becomes
  std::uint64_t fill_bits;  // the fill in the image's dtype, for nearest
  Axis axes[MAX_RANK];
  bool boxed;                     // every cell is a box of pixels, so none is FOLDED
  int64_t tap_offsets[MAX_TAPS];  // from a cell's corner, last axis fastest
  int64_t reach, folded_reach;    // from a cell's corner to the last pixel that it may touch
};

// A point's cell is the pixels under its taps, and its state is WHOLE if they are a box inside the
// image. A linear cell over the edge is mirrored into a box inside, and bit 2 * axis + tap of its
// state marks the taps that read the fill.
constexpr int WHOLE = 0;
constexpr int FOLDED = 1 << 2 * MAX_RANK;  // no box: `offsets` lists the taps
constexpr int LOST = -1;                   // the sample is the fill, and passes no gradient

struct Range {
  int64_t begin, end;
};

// The first point of each of some vectors.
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
  void* rates;    // [axis][tap], the derivatives of cubic weights; null without slopes
  void* gains;    // [axis], pixels per unit of the grid after folding
  void* slopes;   // [axis]
  // The vectors of points, by what reading their cells takes:
  List runs;    // whole cells, each one pixel after the last: plain loads
  List wholes;  // whole cells anywhere: gathers
  List edges;   // all others, and a last vector that is not full: gathers and masks
};

// Values by channel and by point or pixel. Strides count elements.
struct Matrix {
  void* data;
  int64_t channel_stride, point_stride;
  bool padded = false;  // each point's channels may be read, or zeroed, up to a whole vector
};

// Memory that is needed next. With points in the lanes, each vector fetches two lines and steps on.
// With channels in the lanes, each point fetches one of MAX_LANES lines, `second` apart.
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
  int64_t lead;     // how far beyond a cell to fetch, guessing that the warp is smooth
  bool accumulate;  // whether slopes are added to those of earlier channels
};

// Images that are laid end to end and sampled as one: see stack.h.
struct Stack {
  int64_t images, points, stride;  // the last two are per image
};

using Kernel = void (*)(const Geometry&, const Taps&, const Block&);
using Move = void (*)(const Matrix& from, const Matrix& to, int64_t channels, int64_t points);

struct Kernels {
  // These complete the coordinates of the chunk that starts at point `first`.
  void (*place_flow)(const Geometry&, const Taps&, int64_t first);
  void (*place_affine)(const Geometry&, const Taps&, int64_t first, const void* theta);
  void (*locate)(const Geometry&, const Taps&);
  void (*stack)(const Geometry&, const Taps&, const Stack&, int64_t first, const char* image,
                int64_t item);
  void (*sort)(const Geometry&, Taps&, Range owned);  // sets the lists
  Range (*span)(const Geometry&, const Taps&);        // holds every offset that the taps touch
  Kernel pull, push, slope;
  // Turns sums over channels into gradients, and stores them in `totals` or adds them to it.
  void (*finish_slopes)(const Geometry&, const Taps&, void* totals, bool accumulate);
  void (*theta_slopes)(const Geometry&, const Taps&, int64_t first, double* theta);
};

// What a vector holds: one channel of many points, or many channels of one point.
enum class Lanes { points, channels };

struct Variant {
  int rank;
  Mode mode;
  Lanes lanes;
  Dtype image, coordinate, sum;
};

struct Isa {
  int vector_bytes, index_bytes;
  Kernels (*kernels)(const Variant&);
  Move (*mover)(Dtype from, Dtype to);
};

}  // namespace gridwarp
