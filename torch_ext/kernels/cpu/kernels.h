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
  int rank;
  Source source;
  bool align_corners;
  bool outside_is_lost;  // the fill is not finite, so it replaces any sample that it has a share in
  double outside, lost;  // what a tap outside the image reads, and what a lost sample becomes
  std::uint64_t fill_bits;  // the fill in the image's dtype, for nearest
  Axis axes[MAX_RANK];
  int64_t tap_offsets[MAX_TAPS];  // from the first tap of a whole cell, last axis fastest
};

// A point's cell is whole if its taps are a box of pixels inside the image. Otherwise it is:
constexpr int BROKEN = -1;  // some taps are outside, or folded
constexpr int LOST = -2;    // the sample is the fill, and passes no gradient

// The taps of a chunk of points. Each field is rows of `pitch` entries, one entry per point.
struct Taps {
  int64_t count, pitch;
  void* coordinates;  // [axis]
  void* corners;      // the offset of a whole cell's first tap, or BROKEN, or LOST
  void* offsets;      // [axis][tap], negative if outside; set only where the cell is not whole
  void* weights;      // [axis][tap]; linear keeps only the second tap's
  void* rates;        // [axis][tap], the derivatives of cubic weights
  void* gains;        // [axis], pixels per unit of the grid after folding; null without slopes
  void* slopes;       // [axis]
};

struct Range {
  int64_t begin, end;
};

// Values by channel and by point or pixel. Strides count elements.
struct Matrix {
  void* data;
  int64_t channel_stride, point_stride;
  bool padded = false;  // each point's channels may be read, or zeroed, up to a whole vector
};

// Some channels of an image, and their samples at a chunk of points.
struct Block {
  void* image;
  int64_t channel_stride, channels;
  Matrix samples;
  void* spare_pixel;  // stands in for pixels outside the image when channels are in the lanes
  Range owned;        // the offsets that a push may write
  Range prefetch;     // the offsets to fetch ahead in each next channel
  bool accumulate;    // whether slopes are added to those of earlier channels
};

using Kernel = void (*)(const Geometry&, const Taps&, const Block&);
using Move = void (*)(const Matrix& from, const Matrix& to, int64_t channels, int64_t points);

struct Kernels {
  // These complete the coordinates of the chunk that starts at point `first`.
  void (*place_flow)(const Geometry&, const Taps&, int64_t first);
  void (*place_affine)(const Geometry&, const Taps&, int64_t first, const void* theta);
  void (*locate)(const Geometry&, const Taps&);
  Range (*span)(const Geometry&, const Taps&);  // holds every offset that the taps touch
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
