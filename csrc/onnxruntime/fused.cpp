// Pull, Push and Prefilter of the domain "gridwarp". See docs/reference/onnx-domain.md.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "elements.h"
#include "node.h"

namespace gridwarp::ort {
namespace {

struct Options {
  Spec spec;
  bool components_first;
};

bool flag(const Attributes& attributes, const char* name) {
  return choice(name, std::to_string(attributes.integer(name)), {"0", "1"});
}

Options read_options(const Attributes& attributes) {
  return {read_spec(attributes), flag(attributes, "components_first")};
}

struct Inputs {
  Tensor data, grid;
  int64_t batch;
};

// The grid gets its components last, as the core takes it, by its strides alone.
Inputs read_inputs(const Options& options, const Call& call) {
  if (call.input_count() > 3) throw std::invalid_argument("the node must have 2 or 3 inputs");
  Tensor data = call.input(0), grid = call.input(1);
  if (data.shape.size() < 3 || grid.shape.size() < 3)
    throw std::invalid_argument("the first two inputs must have 3 to 5 axes, got " +
                                show(data.shape) + " and " + show(grid.shape));
  if (options.components_first) {
    for (Shape* axes : {&grid.shape, &grid.strides})
      std::rotate(axes->begin() + 1, axes->begin() + 2, axes->end());
  }
  return {data, grid, data.shape[0] == 1 ? grid.shape[0] : data.shape[0]};
}

Shape read_size(const Options& options, const Call& call) {
  const Tensor size = call.input(2);
  const int64_t rank = options.spec.padding.size();
  if (size.type != Type::int64 || size.shape != Shape{rank})
    throw std::invalid_argument("size must hold " + std::to_string(rank) +
                                " int64 lengths, one per padding, got a shape " + show(size.shape));
  const auto* lengths = reinterpret_cast<const int64_t*>(size.data);
  if (*std::min_element(lengths, lengths + rank) < 0)
    throw std::invalid_argument("size must not be negative, got " +
                                show({lengths, lengths + rank}));
  return {lengths, lengths + rank};
}

Shape with_leading(int64_t batch, int64_t channels, Shape lengths) {
  lengths.insert(lengths.begin(), {batch, channels});
  return lengths;
}

Shape from_axis_2(const Tensor& tensor) { return {tensor.shape.begin() + 2, tensor.shape.end()}; }

void pull(const Options& options, const Call& call) {
  const auto [image, grid, batch] = read_inputs(options, call);
  const Shape points = call.input_count() == 3
                           ? read_size(options, call)
                           : Shape(grid.shape.begin() + 1, grid.shape.end() - 1);
  const Tensor samples = call.output(image.type, with_leading(batch, image.shape[1], points));
  call.run(Plan::pull(options.spec, image, grid, samples), {image.data, grid.data, samples.data});
}

// The core scatters only floats. So this pulls each point's pixel number from an image that counts
// from 1, which leaves 0 for a point outside, and adds the integers up itself.
void push_integers(const Spec& spec, const Tensor& samples, const Tensor& grid, const Tensor& image,
                   const Call& call) {
  if (spec.mode.taps > 1) throw std::invalid_argument("only a 'nearest' Push takes integers");
  Tensor numbers(Type::int64, with_leading(1, 1, from_axis_2(image)), nullptr);
  Tensor picks(Type::int64, with_leading(samples.shape[0], 1, from_axis_2(samples)), nullptr);
  const Plan plan = Plan::pull(spec, numbers, grid, picks);
  if (image.empty()) return;
  const int64_t pixels = count_from(image.shape, 2), points = count_from(samples.shape, 2);
  Shape counting(pixels), picked(count_from(picks.shape, 0));
  std::iota(counting.begin(), counting.end(), 1);
  call.run(plan, {reinterpret_cast<char*>(counting.data()), grid.data,
                  reinterpret_cast<char*>(picked.data())});

  std::memset(image.data, 0, count_from(image.shape, 0) * item_size(image.type));
  if (samples.empty()) return;
  with_type(image.type, [&](auto* pointer) {
    using T = std::remove_pointer_t<decltype(pointer)>;
    if constexpr (std::is_integral_v<T>) {
      for (int64_t entry = 0; entry < samples.shape[0]; ++entry) {
        for (int64_t c = 0; c < samples.shape[1]; ++c) {
          const T* values =
              reinterpret_cast<T*>(samples.data) + entry * samples.strides[0] + c * points;
          T* plane = reinterpret_cast<T*>(image.data) + entry % image.shape[0] * image.strides[0] +
                     c * pixels;
          for (int64_t i = 0; i < points; ++i) {
            // The sum is unsigned so that it wraps around, as torch's does.
            if (const int64_t number = picked[entry * points + i])
              plane[number - 1] = T(std::uint64_t(plane[number - 1]) + std::uint64_t(values[i]));
          }
        }
      }
    }
  });
}

void push(const Options& options, bool sums_batch, const Call& call) {
  auto [samples, grid, batch] = read_inputs(options, call);
  if (samples.shape[0] == 1) samples.strides[0] = 0;
  samples.shape[0] = batch;
  const Tensor image =
      call.output(samples.type,
                  with_leading(sums_batch ? 1 : batch, samples.shape[1], read_size(options, call)));
  if (!is_float(image.type)) return push_integers(options.spec, samples, grid, image, call);
  call.run(Plan::push(options.spec, samples, grid, image),
           {nullptr, grid.data, samples.data, nullptr, image.data});
}

void convert(const Tensor& from, const Tensor& to, const Call& call) {
  constexpr double CYCLES_EACH = 40;
  const Elements source = elements_of(from.type), target = elements_of(to.type);
  const int64_t count = count_from(from.shape, 0);
  call.run_in_parts(count, CYCLES_EACH * count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) target.write(to.data, i, source.read(from.data, i));
  });
}

void prefilter(const Spec& spec, const Tensor& image, const Tensor& coefficients,
               const Call& call) {
  if (!is_float(image.type) || item_size(image.type) > 2) {
    return call.run(Plan::prefilter(spec, image, coefficients),
                    {image.data, nullptr, coefficients.data});
  }
  // The core filters no halves, which a float16 converter makes of an export's float32.
  std::vector<float> pixels(count_from(image.shape, 0)), filtered(pixels.size());
  const Tensor wide(Type::float32, image.shape, pixels.data());
  const Tensor result(Type::float32, image.shape, filtered.data());
  convert(image, wide, call);
  prefilter(spec, wide, result, call);
  convert(result, coefficients, call);
}

}  // namespace

std::vector<Padding> read_padding(const Attributes& attributes) {
  constexpr Padding PADDINGS[] = {Padding::constant, Padding::border, Padding::reflection,
                                  Padding::circular};
  std::vector<Padding> padding;
  const std::string paddings = attributes.text("padding") + ",";
  for (size_t begin = 0, end; (end = paddings.find(',', begin)) != paddings.npos; begin = end + 1) {
    padding.push_back(PADDINGS[choice("padding", paddings.substr(begin, end - begin),
                                      {"constant", "border", "reflection", "circular"})]);
  }
  return padding;
}

Order read_order(const Attributes& attributes) {
  return choice("order", attributes.text("order"), {"xy", "ij"}) ? Order::ij : Order::xy;
}

Spec read_spec(const Attributes& attributes) {
  Spec spec = {mode_named(attributes.text("mode")), read_padding(attributes),
               flag(attributes, "align_corners"), attributes.text("source"),
               read_order(attributes)};
  for (int64_t order : attributes.integers("derivative"))
    spec.derivative.push_back(std::clamp<int64_t>(order, -1, std::numeric_limits<int>::max()));
  return spec;
}

Kernel fused_pull(const Attributes& attributes) {
  Options options = read_options(attributes);
  const std::vector<Number> fills = attributes.numbers("fill");
  if (fills.size() > 1) options.spec.fills = fills;
  else options.spec.fill = fills[0];
  if (attributes.has_integers("supersample"))
    options.spec.supersample = attributes.integers("supersample");
  return [options](const Call& call) { pull(options, call); };
}

Kernel fused_push(const Attributes& attributes) {
  const Options options = read_options(attributes);
  const bool sums_batch = flag(attributes, "sum_batch");
  return [=](const Call& call) { push(options, sums_batch, call); };
}

Kernel fused_prefilter(const Attributes& attributes) {
  const Spec spec = {mode_named("bspline"), read_padding(attributes),
                     flag(attributes, "align_corners")};
  return [spec](const Call& call) {
    if (call.input_count() > 1) throw std::invalid_argument("the node must have 1 input");
    const Tensor image = call.input(0);
    prefilter(spec, image, call.output(image.type, image.shape), call);
  };
}

}  // namespace gridwarp::ort
