// Compares pull, push and slope with scalar loops, on problems drawn from a
// fixed seed: every mode, padding and type, odd sizes, any layout, and
// coordinates at ties, edges, infinity and NaN.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <random>

#include "array.h"
#include "executors.h"
#include "scalar_taps.h"

using namespace gridwarp;
using std::int64_t;

namespace {

constexpr int PROBLEMS = 1200;

int64_t product(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies<>());
}

Shape joined(Shape first, const Shape &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The standard's distributions differ between libraries, but its engines do
// not.
struct Dice {
  std::mt19937 engine;

  int between(int low, int high) { return low + engine() % (high - low + 1); }
  bool one_in(int count) { return engine() % count == 0; }
  double real(double low, double high) {
    return low + (high - low) * (engine() / 4294967295.0);
  }
  template <class T> T any(std::initializer_list<T> choices) {
    return choices.begin()[engine() % choices.size()];
  }

  // In C's order, with the channels last, or in any order.
  Array array(Type type, const Shape &shape, int step = 1) {
    std::vector<int> nesting(shape.size());
    std::iota(nesting.rbegin(), nesting.rend(), 0);
    const int kind = between(0, 3);
    if (kind == 2)
      std::rotate(nesting.begin(), nesting.end() - 2, nesting.end() - 1);
    for (int i = 1; kind == 3 && i < int(shape.size()); ++i)
      std::swap(nesting[i], nesting[between(0, i)]);
    return Array(type, shape, nesting, step);
  }
};

// An operand that the core reads, and its values in C's order.
struct Input {
  std::optional<Array> array;
  std::vector<double> values;

  template <class Value>
  void draw(Dice &dice, Type type, const Shape &shape, Value value) {
    array = dice.array(type, shape, dice.one_in(6) ? 2 : 1);
    for (int64_t i = 0; i < array->size(); ++i)
      values.push_back(array->set(i, value(i)));
  }
  const Operand &layout() const { return array->layout; }
};

struct Problem {
  int seed, rank, batch, channels;
  Spec spec;
  Type type;
  double fill;
  Shape sizes, points;
  Input image, grid, samples;

  bool has_matrix() const {
    return spec.source == "affine" || spec.source == "matrix";
  }
  double largest_value() const {
    return is_float(type) ? 4 : std::ldexp(1, integer_bits());
  }
  int integer_bits() const {
    return std::min<int>(8 * item_size(type), 48);
  } // doubles hold these
  double lowest_integer() const {
    return type < Type::uint8 ? -largest_value() / 2 : 0;
  }
  int component(int axis) const {
    return spec.order == Order::xy ? rank - 1 - axis : axis;
  }
  bool only_pulls() const { return !is_float(type) || std::isnan(fill); }

  int64_t position(int64_t point, int axis) const {
    for (int later = rank - 1; later > axis; --later)
      point /= points[later];
    return point % points[axis];
  }

  // What a matrix's entry in `column` is multiplied by at this point.
  double factor(int64_t point, int column) const {
    if (column == rank)
      return 1;
    const double index = position(point, component(column)),
                 count = points[component(column)];
    return spec.source == "matrix"
               ? index
               : (2 * index + 1 - count) / (count - spec.align_corners);
  }

  // How many pixels a coordinate moves when the matrix's row gives 1 more.
  double reach(int axis) const {
    return spec.source == "matrix" ? 1
                                   : (sizes[axis] - spec.align_corners) / 2.0;
  }
};

double draw_coordinate(Dice &dice, const Problem &p, int64_t element,
                       int style) {
  const int axis = p.component(element % p.rank), size = p.sizes[axis];
  const int64_t point = element / p.rank % product(p.points);
  double x = dice.real(-size - 3, 2 * size + 3);
  if (style == 0)
    x = size > 3 ? dice.real(1, size - 2) : dice.real(0, size - 1);
  if (style == 1)
    x = p.position(point, axis) + 0.3; // neighbours read neighbours
  if (style == 2 || (style == 3 && dice.one_in(3)))
    x = dice.between(-6, 2 * size + 4) / 2.0;
  if (style == 3 && dice.one_in(10))
    return dice.any({-1, 1}) *
           dice.any<double>({NAN, INFINITY, 3e38, 1e19, 0x1p32, 0x1p31, 0x1p24,
                             0x1p23 + 1, 70000.5, 1, 1e-20, 0});
  if (p.spec.source == "flow")
    return x - p.position(point, axis);
  if (p.spec.source == "pixel")
    return x;
  return (2 * x + 1 - size) / std::max(size - p.spec.align_corners, 1);
}

void draw_options(Dice &dice, Problem &p) {
  Spec &spec = p.spec;
  spec.mode = mode_named(
      dice.any({"nearest", "linear", "linear", "cubic", "bspline", "label"}));
  spec.source = dice.any(
      {"normalized", "normalized", "pixel", "flow", "affine", "matrix"});
  spec.align_corners = dice.one_in(2);
  spec.order = dice.any({Order::xy, Order::ij});
  spec.rounds_as_torch = !dice.one_in(8);
  for (int axis = 0; axis < p.rank; ++axis)
    spec.padding.push_back(
        axis && dice.one_in(2) ? spec.padding[0] : Padding(dice.between(0, 3)));

  p.type = dice.one_in(3) ? Type::float32
                          : Type(dice.between(0, int(Type::float64)));
  if (spec.mode.taps == 1 && dice.one_in(2))
    p.type = Type(dice.between(0, int(Type::uint64)));
  if (spec.mode.votes)
    p.type = Type(dice.between(int(Type::boolean), int(Type::uint64)));
  else if (dice.one_in(6))
    p.type = dice.any({Type::int8, Type::uint8, Type::int16, Type::uint16});
  p.fill = dice.any({0, 1});
  if (is_float(p.type) && spec.mode.taps < 4 && dice.one_in(10))
    p.fill = NAN;
  if (p.seed % 6 == 0) { // most of the options that the direct kernels need
    spec.mode = mode_named("linear");
    std::replace(spec.padding.begin(), spec.padding.end(), Padding::circular,
                 Padding::constant);
    p.type = Type::float32;
    p.fill = 0;
  }
  spec.fill = p.fill;
}

// A few problems are large enough for the core to share them between threads.
void draw_sizes(Dice &dice, Problem &p) {
  const bool large = dice.one_in(25);
  p.batch = dice.any({1, 1, 2, 3});
  p.channels = dice.any({1, 1, 2, 3, 4, 5, 8, 13, 19});
  const double taps = std::pow(p.spec.mode.taps, p.rank);
  const double points =
      (large ? 4e5 : 2e3) / (p.batch * (p.channels + 4) * std::max(taps, 4.0));
  const int side = std::pow(points, 1.0 / p.rank) + 2;
  for (int axis = 0; axis < p.rank; ++axis) {
    p.sizes.push_back(dice.one_in(6) ? dice.between(1, 3)
                                     : dice.between(4, 48 >> p.rank));
    p.points.push_back(large ? side : dice.between(1, 2 * side));
    // Steps of a power of two keep a matrix's coordinates exact, in whichever
    // order they are added.
    if (p.has_matrix())
      p.points[axis] =
          std::min(1 << std::ilogb(p.points[axis]), 256) + p.spec.align_corners;
  }
}

Problem draw_problem(Dice &dice, int seed) {
  Problem p = {seed, dice.between(1, 3)};
  draw_options(dice, p);
  draw_sizes(dice, p);

  const auto value = [&](int64_t) -> double {
    if (is_float(p.type))
      return dice.real(-1, 1) * p.largest_value();
    if (p.type == Type::boolean)
      return dice.between(0, 1);
    const double share =
        p.spec.mode.votes ? dice.between(0, 3) / 4.0 : dice.real(0, 0.999);
    return p.lowest_integer() + std::floor(share * p.largest_value());
  };
  p.image.draw(dice, p.type,
               joined({dice.one_in(4) ? 1 : p.batch, p.channels}, p.sizes),
               value);
  p.samples.draw(dice, p.type, joined({p.batch, p.channels}, p.points), value);

  const Type grid_type = dice.one_in(2)
                             ? Type::float32
                             : Type(dice.between(0, int(Type::float64)));
  const int style = dice.any({0, 1, 2, 3, 3});
  if (p.has_matrix()) {
    const auto entry = [&](int64_t) { return dice.between(-10, 10) / 8.0; };
    p.grid.draw(dice, grid_type, {p.batch, p.rank, p.rank + 1}, entry);
  } else {
    const auto coordinate = [&](int64_t i) {
      return draw_coordinate(dice, p, i, style);
    };
    p.grid.draw(dice, grid_type, joined(joined({p.batch}, p.points), {p.rank}),
                coordinate);
  }
  return p;
}

// A result's element, and the size of the terms that it adds up, to which its
// error is relative.
struct Sum {
  double value = 0, size = 0;

  void add(double term, double term_size) { value += term, size += term_size; }
};

struct Expected {
  std::vector<Sum> samples, image_grad, grid_grad;
};

template <class Coord>
Coord pixel_coordinate(const Problem &p, int n, int64_t point, int axis) {
  const ScalarAxis<Coord> ruler = {p.spec, axis, p.sizes[axis]};
  if (p.has_matrix()) {
    const double *row =
        &p.grid.values[(n * p.rank + p.component(axis)) * (p.rank + 1)];
    double x = 0;
    for (int column = 0; column <= p.rank; ++column)
      x += row[column] * p.factor(point, column);
    return x * p.reach(axis) +
           (p.spec.source == "affine" ? (ruler.size - 1) / 2.0 : 0);
  }
  const Coord x =
      p.grid
          .values[(n * product(p.points) + point) * p.rank + p.component(axis)];
  if (p.spec.source == "flow")
    return x + Coord(p.position(point, axis));
  return p.spec.source == "pixel" ? x : ruler.unnormalize(x);
}

// A point's taps into the flattened image, with the weights differentiated
// along `by`, if an axis.
template <class Coord>
std::vector<Tap> point_taps(const Problem &p, int n, int64_t point, int by) {
  std::vector<Tap> taps = {{0, 1}};
  for (int axis = 0; axis < p.rank; ++axis) {
    const ScalarAxis<Coord> ruler = {p.spec, axis, p.sizes[axis]};
    std::vector<Tap> longer;
    for (const Tap &inner :
         ruler.taps(pixel_coordinate<Coord>(p, n, point, axis), axis == by)) {
      for (const Tap &outer : taps) {
        const bool outside = outer.index < 0 || inner.index < 0;
        longer.push_back({outside ? -1 : outer.index * ruler.size + inner.index,
                          outer.weight * inner.weight});
      }
    }
    taps = longer;
  }
  return taps;
}

Sum gather(const Problem &p, const std::vector<Tap> &taps,
           const double *pixels) {
  double sum = 0;
  for (const auto [index, weight] : taps) {
    if (weight)
      sum += weight * (index < 0 ? p.fill : pixels[index]);
  }
  if (p.spec.mode.taps == 1)
    return {sum};
  if (!is_float(p.type))
    sum = std::clamp(sum, p.lowest_integer(),
                     p.lowest_integer() + p.largest_value() - 1);
  return {sum, p.largest_value() * p.rank};
}

// The smallest label wins a tie. Where rounded weights could decide the vote,
// any label passes.
Sum vote(const Problem &p, const std::vector<Tap> &taps, const double *pixels) {
  std::map<double, double> totals;
  bool exact = true;
  for (const auto [index, weight] : taps) {
    totals[index < 0 ? p.fill : pixels[index]] += weight;
    exact &= std::fmod(weight, 0x1p-12) == 0;
  }
  const auto lighter = [](auto first, auto second) {
    return first.second < second.second;
  };
  const auto winner = *std::max_element(totals.begin(), totals.end(), lighter);
  const auto close = [&](auto other) {
    return other.second > winner.second - 1e-6;
  };
  const bool clear =
      exact || std::count_if(totals.begin(), totals.end(), close) == 1;
  return {winner.first, clear ? 0 : INFINITY};
}

void add_slope(const Problem &p, int n, int64_t point, int axis, Sum slope,
               Expected &expected) {
  const int component = p.component(axis);
  if (!p.has_matrix()) {
    slope.size *=
        ScalarAxis<double>{p.spec, axis, p.sizes[axis]}.pixels_per_unit();
    expected.grid_grad[(n * product(p.points) + point) * p.rank + component] =
        slope;
    return;
  }
  for (int column = 0; column <= p.rank; ++column) {
    const double factor = p.factor(point, column) * p.reach(axis);
    expected.grid_grad[(n * p.rank + component) * (p.rank + 1) + column].add(
        slope.value * factor, slope.size * std::abs(factor));
  }
}

template <class Coord> Expected compute(const Problem &p) {
  const auto zeros = [](const Input &like) {
    return std::vector<Sum>(like.values.size());
  };
  Expected expected = {zeros(p.samples), zeros(p.image), zeros(p.grid)};
  const int64_t pixels = product(p.sizes), points = product(p.points);
  for (int n = 0; n < p.batch; ++n) {
    const int64_t first_plane = n % p.image.layout().shape[0] * p.channels;
    const auto plane = [&](int c) {
      return &p.image.values[(first_plane + c) * pixels];
    };
    for (int64_t point = 0; point < points; ++point) {
      const auto at = [&](int c) {
        return (n * p.channels + c) * points + point;
      };
      const std::vector<Tap> taps = point_taps<Coord>(p, n, point, -1);
      for (int c = 0; c < p.channels; ++c) {
        const auto combine = p.spec.mode.votes ? vote : gather;
        expected.samples[at(c)] =
            taps.empty() ? Sum{p.fill} : combine(p, taps, plane(c));
        const double sample = p.samples.values[at(c)];
        for (const auto [index, weight] : taps) {
          if (index < 0)
            continue;
          expected.image_grad[(first_plane + c) * pixels + index].add(
              weight * sample, std::abs(sample));
        }
      }
      for (int axis = 0; axis < p.rank && !p.only_pulls(); ++axis) {
        const std::vector<Tap> rates = point_taps<Coord>(p, n, point, axis);
        Sum slope;
        for (int c = 0; c < p.channels && !rates.empty(); ++c) {
          const Sum rate = gather(p, rates, plane(c));
          const double sample = p.samples.values[at(c)];
          slope.add(rate.value * sample, rate.size * std::abs(sample));
        }
        add_slope(p, n, point, axis, slope, expected);
      }
    }
  }
  return expected;
}

[[noreturn]] void fail(const Problem &p, const Spec &spec,
                       const std::string &what) {
  std::printf(
      "problem %d on %s: %s of type %d, image %s, %s grid %s of type %d: %s\n",
      p.seed, spec.isa.c_str(), spec.mode.name, int(p.type),
      show(p.image.layout().shape).c_str(), spec.source.c_str(),
      show(p.grid.layout().shape).c_str(), int(p.grid.layout().type),
      what.c_str());
  std::exit(1);
}

// Allows 8 units in the last place of the terms, and half of one for the
// result's own rounding.
void compare(const Problem &p, const Spec &spec, const std::string &name,
             const Array &result, const std::vector<Sum> &expected) {
  if (!result.margins_are_intact())
    fail(p, spec, "wrote outside " + name);
  const Type type = result.layout.type;
  const double term_error = p.type == Type::float64 ? 0x1p-49 : 0x1p-20;
  const double least_rounding = !is_float(type)         ? 0.5
                                : type == Type::float16 ? 0x1p-25
                                                        : 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    const auto [value, size] = expected[i];
    const double got = result.get(i);
    const double rounding =
        std::ldexp(std::abs(value), -fraction_bits(type) - 1);
    const double allowed =
        size ? size * term_error + std::max(rounding, least_rounding) : 0;
    if (std::isnan(value) ? std::isnan(got) : std::abs(got - value) <= allowed)
      continue;
    char text[100];
    std::snprintf(text, sizeof text, "[%d] is %.17g and not %.17g", int(i), got,
                  value);
    fail(p, spec, name + text);
  }
}

void check(Dice &dice, Problem &p, const Spec &spec, const Expected &expected,
           Executor &executor) {
  const Operand &image = p.image.layout(), &grid = p.grid.layout(),
                &samples = p.samples.layout();
  Pointers data = {p.image.array->data(), p.grid.array->data()};

  Array pulled = dice.array(p.type, samples.shape);
  data.samples = pulled.data();
  Plan::pull(spec, image, grid, pulled.layout).run(data, executor);
  compare(p, spec, "pull", pulled, expected.samples);
  if (p.only_pulls())
    return;

  Array pushed = dice.array(p.type, image.shape);
  data.samples = p.samples.array->data();
  data.image_grad = pushed.data();
  Plan::push(spec, samples, grid, pushed.layout).run(data, executor);
  compare(p, spec, "push", pushed, expected.image_grad);

  Array grid_grad = dice.array(grid.type, grid.shape),
        image_grad = dice.array(p.type, image.shape);
  const auto wanted =
      dice.one_in(3) ? std::nullopt : std::optional(image_grad.layout);
  data.grid_grad = grid_grad.data();
  data.image_grad = image_grad.data();
  Plan::slope(spec, image, samples, grid, grid_grad.layout, wanted)
      .run(data, executor);
  compare(p, spec, "grid_grad", grid_grad, expected.grid_grad);
  if (wanted)
    compare(p, spec, "image_grad", image_grad, expected.image_grad);
}

} // namespace

void test_drawn_problems() {
  for (int seed = 0; seed < PROBLEMS; ++seed) {
    Dice dice = {std::mt19937(seed)};
    Problem p = draw_problem(dice, seed);
    const bool wide = p.grid.layout().type == Type::float64 ||
                      (p.type == Type::float64 && p.spec.mode.taps > 1);
    const Expected expected = wide ? compute<double>(p) : compute<float>(p);
    Threads threads;
    Reversed reversed;
    Executor &executor =
        dice.one_in(2) ? static_cast<Executor &>(threads) : reversed;
    executor.threads = dice.between(1, 5);
    executor.reproducible = dice.one_in(4);
    for (const std::string &isa : supported_isas()) {
      Spec spec = p.spec;
      spec.isa = isa;
      spec.gathers = seed % 2;
      check(dice, p, spec, expected, executor);
    }
  }
}
