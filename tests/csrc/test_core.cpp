// Tests the core through api.h alone, on every build that this processor runs. Images here are
// linear ramps, so that arithmetic gives the expected values.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "api.h"
#include "executors.h"

using namespace gridwarp;
using Shape = std::vector<std::int64_t>;

#define EXPECT(condition) \
  ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

void test_drawn_problems();  // in drawn_problems.cpp

namespace {

Operand dense(const Shape& shape, Type type = Type::float32) {
  Shape strides(shape.size(), 1);
  for (int axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return {type, shape, strides};
}

struct Tensor {
  Operand layout;
  std::vector<float> values;

  explicit Tensor(const Shape& shape)
      : layout(dense(shape)),
        values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>()), NAN) {}
  char* data() { return reinterpret_cast<char*>(values.data()); }
  bool is_zero() const { return std::count(values.begin(), values.end(), 0) == int(values.size()); }
};

Spec pixel_spec(const std::string& mode, const std::string& isa = "") {
  Spec spec = {mode_named(mode), {Padding::constant, Padding::constant}};
  spec.source = "pixel";
  spec.isa = isa;
  return spec;
}

// Pixel (y, x) of channel c holds c + 2y + 3x. Points lie at quarters of a pixel, so every product
// and sum is exact, in whichever order it is taken.
void test_ramps(const std::string& isa, int batch, int channels, int side, int points,
                const std::string& expected_way) {
  const int pixels = side * side;
  Tensor image({batch, channels, side, side}), grid({batch, points, 2});
  Tensor ones({batch, channels, points});
  std::fill(ones.values.begin(), ones.values.end(), 1);
  for (int i = 0; i < batch * channels * pixels; ++i)
    image.values[i] = i / pixels % channels + 2 * (i / side % side) + 3 * (i % side);
  std::uint32_t random = 1;
  for (float& x : grid.values) {
    random = random * 1664525 + 1013904223;
    x = (random >> 8) % (4 * side - 4) / 4.0f;
  }
  std::vector<float> hits(batch * pixels);
  for (int i = 0; i < batch * points; ++i) {
    const float x = grid.values[2 * i], y = grid.values[2 * i + 1];
    for (int row : {int(y), int(y) + 1}) {
      for (int column : {int(x), int(x) + 1})
        hits[i / points * pixels + row * side + column] +=
            (1 - std::abs(y - row)) * (1 - std::abs(x - column));
    }
  }

  const Spec spec = pixel_spec("linear", isa);
  const Plan pull = Plan::pull(spec, image.layout, grid.layout, ones.layout);
  const Plan slope =
      Plan::slope(spec, image.layout, ones.layout, grid.layout, grid.layout, image.layout);
  Executor alone;
  Threads threads;
  Reversed reversed;
  threads.threads = reversed.threads = 3;
  EXPECT(pull.describe(threads)[0].find(expected_way) != std::string::npos);
  for (Executor* executor : std::vector<Executor*>{&alone, &threads, &reversed}) {
    Tensor samples(ones.layout.shape), grid_grad(grid.layout.shape), pushed(image.layout.shape);
    pull.run({image.data(), grid.data(), samples.data()}, *executor);
    slope.run({image.data(), grid.data(), ones.data(), grid_grad.data(), pushed.data()}, *executor);
    for (int i = 0; i < batch * channels * points; ++i) {
      const float* xy = &grid.values[2 * (i / points / channels * points + i % points)];
      EXPECT(samples.values[i] == i / points % channels + 2 * xy[1] + 3 * xy[0]);
    }
    for (int i = 0; i < batch * points * 2; ++i)
      EXPECT(grid_grad.values[i] == channels * (i % 2 ? 2 : 3));
    for (int i = 0; i < batch * channels * pixels; ++i)
      EXPECT(pushed.values[i] == hits[i / pixels / channels * pixels + i % pixels]);
  }
}

// A mode is only a row. The cubic B-spline reproduces x, and turns x * x into x * x + 1/3.
void test_a_new_mode(const std::string& isa) {
  constexpr double S = 1.0 / 6;
  Spec spec = {
      {"bspline",
       -1,
       4,
       true,
       {{S, -3 * S, 3 * S, -S}, {4 * S, 0, -1, 3 * S}, {S, 3 * S, 3 * S, -3 * S}, {0, 0, 0, S}}},
      {Padding::border}};
  spec.source = "pixel";
  spec.isa = isa;
  Tensor image({1, 1, 6}), grid({1, 3, 1}), samples({1, 1, 3});
  image.values = {0, 1, 4, 9, 16, 25};
  grid.values = {1, 2.5, 3.25};
  Executor alone;
  Plan::pull(spec, image.layout, grid.layout, samples.layout)
      .run({image.data(), grid.data(), samples.data()}, alone);
  for (int i = 0; i < 3; ++i)
    EXPECT(std::abs(samples.values[i] - grid.values[i] * grid.values[i] - 1.0 / 3) < 1e-5);
}

void test_cases_without_a_kernel() {
  Executor alone;
  Spec spec = pixel_spec("linear");
  Tensor image({1, 1, 2, 2}), grid({1, 1, 2}), samples({1, 1, 1}), grid_grad({1, 1, 2});
  Plan::pull(spec, image.layout, dense({1, 0, 2}), dense({1, 1, 0})).run({image.data()}, alone);
  Plan::push(spec, dense({0, 1, 5}), dense({0, 5, 2}), image.layout)
      .run({nullptr, nullptr, nullptr, nullptr, image.data()}, alone);
  EXPECT(image.is_zero());

  spec.derivative = {0, 2};
  Plan::pull(spec, image.layout, grid.layout, samples.layout)
      .run({image.data(), grid.data(), samples.data()}, alone);
  EXPECT(samples.is_zero());

  Tensor pushed(image.layout.shape);
  grid.values = {1, 0};
  samples.values = {7};
  Plan::slope(pixel_spec("nearest"), image.layout, samples.layout, grid.layout, grid.layout,
              image.layout)
      .run({image.data(), grid.data(), samples.data(), grid_grad.data(), pushed.data()}, alone);
  EXPECT(grid_grad.is_zero() && pushed.values == std::vector<float>({0, 7, 0, 0}));
}

struct Call {
  Spec spec = pixel_spec("linear");
  Operand image = dense({2, 3, 4, 5}), samples = dense({2, 3, 6}), grid = dense({2, 6, 2});
  Operand grid_grad = grid, image_grad = image;
};

std::string complaint(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

#define REFUSES(damage, words)                                                         \
  EXPECT(complaint([] {                                                                \
           Call c;                                                                     \
           damage;                                                                     \
           Plan::slope(c.spec, c.image, c.samples, c.grid, c.grid_grad, c.image_grad); \
         }).find(words) != std::string::npos)

void test_refusals() {
  REFUSES(c.image = dense({2, 3}), "3 to 5 axes");
  REFUSES(c.grid.strides.pop_back(), "a stride for each");
  REFUSES(c.samples.strides[1] = -6, "negative");
  REFUSES(c.image.strides[2] = INT64_MAX, "2^52");
  REFUSES(c.image.shape[2] = c.image.shape[3] = 1ll << 32, "2^52");
  REFUSES(c.image_grad.strides[0] = 0, "dense");
  REFUSES(c.image.shape[3] = 0, "empty spatial axis");
  REFUSES(c.image.shape[0] = 3, "the image must be (2, 3, 4, 5)");
  REFUSES(c.samples.shape[1] = 4, "the image must be (2, 4, 4, 5)");
  REFUSES(c.grid.shape[1] = 5, "grid must be (2, 6, 2)");
  REFUSES(c.grid.shape[0] = 1, "grid must be (2, 6, 2)");
  REFUSES(c.grid_grad = dense({2, 6, 1}), "grid_grad must be");
  REFUSES(c.image_grad = dense({1, 3, 4, 5}), "image_grad must be");
  REFUSES(c.image.type = Type::float64, "same type");
  REFUSES(c.image.type = c.samples.type = c.image_grad.type = Type::int32, "float type");
  REFUSES(c.grid.type = Type::int32, "grid must have a float type");
  REFUSES(c.grid_grad.type = Type::float16, "the grid's type");
  REFUSES(c.grid.type = Type(99), "types");
  REFUSES(c.spec.source = "flow", "as many axes");
  REFUSES(c.spec.source = "spiral", "source must be one of normalized, ");
  REFUSES(c.spec.mode = mode_named("sinc"), "mode must be one of ");
  REFUSES(c.spec.mode.weights[1][2] = 1, "mode must be");
  REFUSES(c.spec.padding.pop_back(), "an entry per spatial axis");
  REFUSES(c.spec.padding[1] = Padding(-1), "padding must be");
  REFUSES(c.spec.derivative = std::vector<int>(2, -1), "derivative must be");
  REFUSES(c.spec.fill = 1e39, "fill must be");
  REFUSES(c.spec.isa = "sse9", "sse9");

  const Call c;
  Executor alone;
  EXPECT(complaint([&] { Plan::pull(c.spec, c.image, c.grid, c.samples).run({}, alone); }) != "");
  const auto takes = [&](Type type, Number fill) {
    Spec spec = pixel_spec("nearest");
    spec.fill = fill;
    const Operand image = dense(c.image.shape, type), samples = dense(c.samples.shape, type);
    return complaint([&] { Plan::pull(spec, image, c.grid, samples); }).empty();
  };
  EXPECT(takes(Type::int8, -128.0) && takes(Type::int8, 127.0) && takes(Type::boolean, 1.0));
  EXPECT(takes(Type::int64, INT64_MIN) && takes(Type::int64, INT64_MAX));
  EXPECT(takes(Type::uint64, UINT64_MAX) && !takes(Type::uint64, 0x1p64));
  EXPECT(!takes(Type::int8, -129.0) && !takes(Type::int8, 128.0) && !takes(Type::uint8, -1.0));
  EXPECT(!takes(Type::boolean, 2.0) && !takes(Type::int32, 0.5) &&
         !takes(Type::int32, double(NAN)));
}

}  // namespace

int main() {
  for (const std::string& isa : supported_isas()) {
    std::printf("%s\n", isa.c_str());
    test_ramps(isa, 1, 1, 40, 12000, "planes direct, by points");
    test_ramps(isa, 3, 2, 40, 3000, "planes direct, by images");
    test_ramps(isa, 1, 30, 90, 800, "by channels");
    test_ramps(isa, 2, 15, 12, 6000, "copied, by points");
    test_ramps(isa, 200, 1, 9, 50, "stacked");
    test_a_new_mode(isa);
  }
  test_cases_without_a_kernel();
  test_refusals();
  test_drawn_problems();
  std::printf("passed\n");
}
