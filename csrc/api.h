// gridwarp's CPU sampler. A Plan is made once from the options and the operands' layouts, and then
// runs on any data with those layouts. Neither Python nor torch is involved.
//
// Operands, for D = 1, 2 or 3 spatial axes and one to three point axes:
//   image, image_grad  (N or 1, C, *spatial); a batch of 1 is shared by all N
//   samples            (N, C, *points), of the image's type
//   grid               (N or 1, *points, D) or a matrix (N or 1, rows, columns); any float type
//   grid_grad          of the grid's shape and type; the grid's batch must then be N
// Those that are read have any strides of 0 or more. Those that are written are dense, in any order
// of their axes, and need not be initialized.
//
// Only a pull takes integers, a mode that votes, subsamples, or a fill per channel. "nearest" and
// "label" take any integer or bool. A sum takes those of 8 and 16 bits, and rounds and saturates.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "enums.h"

namespace gridwarp {

// A row of the table in torch_ext/call/modes.py.
struct Mode {
  const char* name;
  int first_offset, taps;  // the taps are neighbours, and start this far from the coordinate
  bool folds_taps;         // padding folds each tap into the image, and not the coordinate
  double weights[4][4];    // by tap, a polynomial in the coordinate's fraction, lowest power first
  bool votes;              // the result is the label with the most weight, and not a sum
};

const Mode& mode_named(const std::string& name);

using Number = std::variant<std::int64_t, std::uint64_t, double>;

// Whether this processor's gather instructions are quicker than a load for each lane.
bool has_quick_gathers();

// The options of a call. torch_ext/call/spec.py says what they mean.
struct Spec {
  Mode mode;
  std::vector<Padding> padding;  // one per spatial axis
  bool align_corners = false;
  std::string source = "normalized";  // the name of a Source in kernels/sources/
  Order order = Order::xy;
  Number fill = 0.0;
  std::vector<int> derivative = {};  // one per spatial axis, or none
  bool rounds_as_torch = true;     // false unnormalizes without a fused multiply-add, as ONNX does
  std::string isa = "";            // one of supported_isas(), or empty for the first of them
  std::vector<Number> fills = {};  // in place of `fill`: a finite one for each channel
  std::vector<std::int64_t> supersample = {};  // one count per spatial axis, or none
  bool gathers = has_quick_gathers();          // the results are the same either way
};

struct Operand {
  Type type;
  std::vector<std::int64_t> shape, strides;  // strides count elements
};

// The operands' first elements. Those that a plan does not have are ignored.
struct Pointers {
  char *image, *grid, *samples, *grid_grad, *image_grad;
};

// The caller's threads. This base class has just the calling one.
class Executor {
 public:
  using Task = void (*)(void* context, std::size_t index);

  // How many tasks to cut the work into. Results repeat bit for bit at one count.
  int threads = 1;
  // Asks for the same bits at every count, which leaves some scatters with fewer threads.
  bool reproducible = false;

  virtual ~Executor() = default;
  // Runs task(context, i) for every i below `threads`, in any order and on any threads, and returns
  // once all have finished. Tasks never wait for each other, and never throw.
  virtual void for_each(Task task, void* context) {
    for (int index = 0; index < threads; ++index) task(context, index);
  }
};

// Where neighbouring points read: anywhere, near each other, or near each other along a row. A plan
// may hold a way to run for each, and then looks at a few points to choose.
enum class Pattern { scattered, turned, level };

// Making a plan checks the spec and the operands, and throws std::invalid_argument for a fault.
class Plan {
 public:
  // Gathers the samples.
  static Plan pull(const Spec&, const Operand& image, const Operand& grid, const Operand& samples);
  // Scatters the samples into `image_grad`: the adjoint of pull, with no fill.
  static Plan push(const Spec&, const Operand& samples, const Operand& grid,
                   const Operand& image_grad);
  // Writes the gradients of sum(pull(image, grid) * samples).
  static Plan slope(const Spec&, const Operand& image, const Operand& samples, const Operand& grid,
                    const Operand& grid_grad, const std::optional<Operand>& image_grad);
  // Writes, to `samples`, the coefficients with which "bspline" passes through a float32 or float64
  // image. Of the spec it takes the padding and align_corners, and the fill counts as 0.
  static Plan prefilter(const Spec&, const Operand& image, const Operand& samples);

  // Any number of threads may run one plan at once. Memory must be as large as the operands say.
  // Returns each Oddity that it met.
  unsigned run(const Pointers&, Executor&) const;
  // A rough estimate of a run's cost on one thread.
  double cycles() const;
  // How each pass over the points will run, such as "planes, by images".
  std::vector<std::string> describe(const Executor&, Pattern = Pattern::scattered) const;

 private:
  struct Steps;
  Plan(const Spec&, const struct Operands&);
  explicit Plan(Steps);
  std::shared_ptr<const Steps> steps_;
};

// The builds of the kernels that this processor can run, the fastest first.
std::vector<std::string> supported_isas();

// A shape as error messages print it, such as "(2, 3)".
std::string show(const std::vector<std::int64_t>& shape);

std::int64_t item_size(Type);
inline bool is_float(Type type) { return type <= Type::float64; }

// The type in which pixel coordinates are computed, for an image of this shape.
Type coordinate_type(const Mode&, const Operand& image, Type grid);

}  // namespace gridwarp
