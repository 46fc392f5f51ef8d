#include "check.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace gridwarp {
namespace {

using Shape = std::vector<int64_t>;

// No machine holds this many elements, and below it no count of bytes in the driver overflows.
constexpr double MOST_ELEMENTS = 0x1p52;

template <class Enum>
bool at_most(Enum value, Enum last) {
  return unsigned(value) <= unsigned(last);
}

bool is_empty(const Operand& operand) {
  return std::count(operand.shape.begin(), operand.shape.end(), 0);
}

bool is_dense(const Operand& operand) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.shape[axis] > 1) axes.push_back({operand.strides[axis], operand.shape[axis]});
  }
  std::sort(axes.begin(), axes.end());
  int64_t expected = 1;
  for (const auto& [stride, length] : axes) {
    if (stride != expected) return false;
    expected *= length;
  }
  return true;
}

// With `shares_batch`, a batch of 1 is as good as the wanted one.
void check_shape(const char* name, const Operand& operand, Shape wanted, bool shares_batch,
                 const Operands& operands) {
  const int64_t batch = wanted[0];
  if (shares_batch && operand.shape[0] == 1) wanted[0] = 1;
  if (operand.shape == wanted) return;
  wanted[0] = batch;
  refuse(name + (" must be " + show(wanted)) + (shares_batch ? ", or have a batch of 1," : "") +
         " for an image " + show(operands.any_image().shape) + " and samples " +
         show(operands.samples->shape) + ", got " + show(operand.shape));
}

void check_shapes(const Source& source, const Operands& operands) {
  const Operand& image = operands.any_image();
  const Shape& samples = operands.samples->shape;
  const int rank = image.shape.size() - 2;
  if (std::count(image.shape.begin() + 2, image.shape.end(), 0))
    refuse("the image must have no empty spatial axis, got " + show(image.shape));
  if (source.place[0] && samples.size() != image.shape.size())
    refuse("with the source '" + std::string(source.name) +
           "', samples must have as many axes as " + "the image " + show(image.shape) + ", got " +
           show(samples));

  Shape wanted = image.shape;
  std::copy_n(samples.begin(), 2, wanted.begin());
  check_shape("the image", image, wanted, true, operands);
  if (source.matrix_shape) {
    const MatrixShape matrix = source.matrix_shape(rank);
    wanted = {samples[0], matrix.rows, matrix.columns};
  } else {
    wanted = samples;
    wanted.erase(wanted.begin() + 1);
    wanted.push_back(rank);
  }
  check_shape("grid", *operands.grid, wanted, !operands.grid_grad, operands);
  if (operands.grid_grad) check_shape("grid_grad", *operands.grid_grad, wanted, false, operands);
  if (operands.image_grad)
    check_shape("image_grad", *operands.image_grad, image.shape, false, operands);
}

void check_types(const Spec& spec, const Operands& operands) {
  const Type type = operands.samples->type;
  for (const Operand* image : {operands.image, operands.image_grad}) {
    if (image && image->type != type) refuse("the image and the samples must have the same type");
  }
  if (!is_float(type) && !operands.pulls())
    refuse("the image must have a float type: only a pull takes integers");
  if (is_float(type) && spec.mode.votes)
    refuse("with 'label', the image must hold integers or bools");
  if (!is_float(type) && sums_pixels(spec) && (type == Type::boolean || item_size(type) > 2))
    refuse(
        "to be interpolated or averaged, the image must hold floats, or integers of 8 or 16 bits");
  if (!is_float(operands.grid->type)) refuse("grid must have a float type");
  if (operands.grid_grad && operands.grid_grad->type != operands.grid->type)
    refuse("grid_grad must have the grid's type");
}

// The kernels for one and for two taps have their weights built in. Four taps take any.
void check_mode(const Mode& mode) {
  const auto weighs = [&](int tap, double constant, double slope) {
    const double* weight = mode.weights[tap];
    return weight[0] == constant && weight[1] == slope && !weight[2] && !weight[3];
  };
  const bool nearest = mode.taps == 1 && weighs(0, 1, 0);
  const bool linear = mode.taps == 2 && weighs(0, 1, -1) && weighs(1, 0, 1) && !mode.folds_taps;
  const bool four = mode.taps == 4 && mode.folds_taps;
  if (!(nearest || linear || four) || mode.first_offset != -four)
    refuse("mode must be nearest, linear, or have four taps at -1 to 2 that padding folds");
  if (mode.votes && !linear) refuse("a mode that votes must be linear");
}

bool fits(const Number& fill, Type type) {
  const double value = value_of(fill);
  if (is_float(type)) {
    constexpr double LARGEST[] = {65504, 0x1.fep127, FLT_MAX, DBL_MAX};
    return !std::isfinite(value) || std::abs(value) <= LARGEST[int(type)];
  }
  if (!(value >= -0x1p63 && value <= 0x1p64 && value == std::trunc(value))) return false;
  if (value == 0x1p64 && std::holds_alternative<double>(fill)) return false;
  const int bits = type == Type::boolean ? 1 : 8 * item_size(type) - is_signed(type);
  const std::uint64_t magnitude = value < 0 ? ~integer_bits(fill) : integer_bits(fill);
  return (is_signed(type) || value >= 0) && (bits == 64 || magnitude >> bits == 0);
}

void check_axes(const Spec& spec, const Operand& image) {
  const size_t rank = image.shape.size() - 2;
  if (spec.padding.size() != rank || (!spec.derivative.empty() && spec.derivative.size() != rank))
    refuse("padding and derivative must have an entry per spatial axis of " + show(image.shape));
  for (Padding padding : spec.padding) {
    if (!at_most(padding, Padding::circular)) refuse("padding must be one of those in enums.h");
  }
}

void check_fills(const Spec& spec, const Operand& image) {
  const int64_t count = spec.fills.size();
  if (count && count != image.shape[1])
    refuse("fill must be a scalar, or have a value for each of " + std::to_string(image.shape[1]) +
           " channels, got " + std::to_string(count));
  for (const Number& fill : count ? spec.fills : std::vector{spec.fill}) {
    if (fits(fill, image.type) && (count < 2 || std::isfinite(value_of(fill)))) continue;
    refuse("fill must be a value of the image's type, and finite if there are several, got " +
           std::visit([](auto number) { return std::to_string(number); }, fill));
  }
}

void check_supersample(const Spec& spec, const Source& source) {
  constexpr int MOST_SUBSAMPLES = 1 << 14;
  if (spec.supersample.empty()) return;
  if (!source.supersamples)
    refuse("supersample needs the source 'matrix' or 'homography', got '" + spec.source + "'");
  double product = 1;
  for (int64_t count : spec.supersample) product *= std::max<int64_t>(count, 0);
  if (spec.supersample.size() != spec.padding.size() || product < 1 || product > MOST_SUBSAMPLES)
    refuse(
        "supersample must have a count of 1 or more per spatial axis, with a product of at most " +
        std::to_string(MOST_SUBSAMPLES) + ", got " + show(spec.supersample));
}

void check_options(const Spec& spec, const Source& source, const Operands& operands) {
  const Operand& image = operands.any_image();
  check_axes(spec, image);
  check_fills(spec, image);
  check_supersample(spec, source);
  const bool compound = spec.fills.size() > 1 || !spec.supersample.empty();
  if (compound && !operands.pulls()) refuse("only a pull supersamples, or takes several fills");
  if (!at_most(spec.order, Order::ij)) refuse("order must be xy or ij");
  for (int order : spec.derivative) {
    if (order < 0 || (order && source.matrix_shape))
      refuse("derivative must be 0 or more, and 0 for a matrix, got " + std::to_string(order));
    if (order && (compound || !is_float(image.type)))
      refuse("derivative must be 0 for integers, and for several fills");
  }
}

}  // namespace

std::string show(const Shape& shape) {
  std::string text;
  for (int64_t length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "(" + text + ")";
}

void check(const Spec& spec, const Source& source, const Operands& operands) {
  check_layout("the image", operands.image, false);
  check_layout("grid", operands.grid, false);
  check_layout("samples", operands.samples, operands.pulls());
  check_layout("grid_grad", operands.grid_grad, true);
  check_layout("image_grad", operands.image_grad, true);
  check_shapes(source, operands);
  check_mode(spec.mode);
  check_types(spec, operands);
  check_options(spec, source, operands);
}

void check_prefilter(const Spec& spec, const Operand& image, const Operand& samples) {
  check_layout("the image", &image, false);
  check_layout("the coefficients", &samples, true);
  check_axes(spec, image);
  if (image.type != Type::float32 && image.type != Type::float64)
    refuse("the prefilter's image must be float32 or float64");
  if (samples.type != image.type || samples.shape != image.shape)
    refuse("the coefficients must have the image's type and its shape " + show(image.shape) +
           ", got " + show(samples.shape));
}

bool sums_pixels(const Spec& spec) {
  const auto& counts = spec.supersample;
  const bool averages = std::any_of(counts.begin(), counts.end(), [](int64_t k) { return k > 1; });
  return !spec.mode.votes && (spec.mode.taps > 1 || averages);
}

void check_layout(const char* name, const Operand* operand, bool written) {
  if (!operand) return;
  const auto fail = [&](const char* rule) {
    refuse(name + (" must " + std::string(rule)) + ", got shape " + show(operand->shape) +
           " and strides " + show(operand->strides));
  };
  const size_t axes = operand->shape.size();
  if (!at_most(operand->type, Type::uint64)) fail("have one of the types in enums.h");
  if (axes < 3 || axes > 2 + MAX_RANK) fail("have 3 to 5 axes");
  if (operand->strides.size() != axes) fail("have a stride for each axis");
  double count = 1, span = 1;
  for (size_t axis = 0; axis < axes; ++axis) {
    if (operand->shape[axis] < 0 || operand->strides[axis] < 0)
      fail("have no negative length or stride");
    count *= operand->shape[axis];
    span += (operand->shape[axis] - 1.0) * operand->strides[axis];
  }
  if (is_empty(*operand)) return;
  if (std::max(count, span) > MOST_ELEMENTS) fail("hold and span at most 2^52 elements");
  if (written && !is_dense(*operand)) fail("be dense, since it is written");
}

int64_t element_count(const Operand& operand) {
  int64_t count = !is_empty(operand);
  for (int64_t length : operand.shape) count *= length;
  return count;
}

std::uint64_t integer_bits(const Number& fill) {
  return std::visit([](auto n) { return n < 0 ? std::uint64_t(int64_t(n)) : std::uint64_t(n); },
                    fill);
}

}  // namespace gridwarp
