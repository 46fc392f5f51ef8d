// One coordinate's taps, in plain scalar code that shares nothing with the kernels. Coordinates are
// rounded to `Coord` at the steps where torch rounds them, since those decide ties.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "api.h"

struct Tap {
  std::int64_t index;  // -1 outside the image
  double weight;
};

// The weight of a pixel at `distance` from the coordinate, or that weight's derivative.
inline double cubic_weight(const std::string& mode, double distance, bool differentiated) {
  const double d = std::abs(distance), sign = distance < 0 ? -1 : 1, a = -0.75;
  if (mode == "bspline") {
    if (d < 1) return differentiated ? sign * d * (1.5 * d - 2) : 2.0 / 3 + d * d * (d / 2 - 1);
    return (2 - d) * (2 - d) * (differentiated ? -sign / 2 : (2 - d) / 6);
  }
  if (d < 1 && differentiated) return sign * d * (3 * (a + 2) * d - 2 * (a + 3));
  if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return differentiated ? sign * a * ((3 * d - 10) * d + 8) : a * (((d - 5) * d + 8) * d - 4);
}

template <class Coord>
struct ScalarAxis {
  const gridwarp::Spec& spec;
  int axis;
  std::int64_t size;

  using Padding = gridwarp::Padding;
  Padding padding() const { return spec.padding[axis]; }
  std::int64_t extent() const { return size - spec.align_corners; }

  double pixels_per_unit() const {
    if (spec.source != "normalized") return 1;
    // Under border padding an infinite coordinate reads the edge, so its scale cannot be quite 0.
    return !extent() && padding() == Padding::border ? 0x1p-100 : extent() / 2.0;
  }

  Coord unnormalize(Coord x) const {
    const Coord moved = x + 1, scale = pixels_per_unit();
    if (spec.align_corners) return moved * scale;
    if (spec.padding.size() == 3 || !spec.rounds_as_torch || !(std::abs(x) < 1e30))
      return moved * scale - Coord(0.5);
    // A fused multiply-add, without trusting the C library's: both products here are exact.
    const double high = float(moved), low = moved - high;
    return (high * scale - 0.5) + low * scale;
  }

  // None if the sample is lost.
  std::vector<Tap> taps(Coord x, bool differentiated) const {
    const int count = spec.mode.taps, before = count == 4;
    const bool periodic = padding() == Padding::reflection || padding() == Padding::circular;
    if (std::isnan(x) || (periodic && std::abs(x) > 2 / std::numeric_limits<Coord>::epsilon()))
      return {};
    double rate = pixels_per_unit();
    if (!periodic) x = std::clamp<Coord>(x, -8, size + 8);
    if (count < 4 && padding() == Padding::reflection) x = reflect(x, rate);
    if (count < 4 && (padding() == Padding::reflection || padding() == Padding::border)) {
      if (x <= 0 || x >= size - 1) rate = 0;
      x = std::clamp<Coord>(x, 0, size - 1);
    }

    const bool ties_up = spec.source == "matrix";
    const Coord cell = count > 1 ? std::floor(x)
                       : ties_up ? std::floor(x + 0.5)
                                 : std::nearbyint(x);
    const double t = x - cell;
    std::vector<Tap> found;
    for (int k = 0; k < count; ++k) {
      double weight = !differentiated;
      if (count == 2) weight = differentiated ? 2 * k - 1 : k ? t : 1 - t;
      if (count == 4) weight = cubic_weight(spec.mode.name, t + 1 - k, differentiated);
      found.push_back(
          {fold(std::int64_t(cell) + k - before), differentiated ? weight * rate : weight});
    }
    const auto inside = [](const Tap& tap) { return tap.index >= 0; };
    return std::any_of(found.begin(), found.end(), inside) ? found : std::vector<Tap>{};
  }

 private:
  std::int64_t period() const { return std::max<std::int64_t>(2 * extent(), 1); }

  Coord reflect(Coord x, double& rate) const {
    const Coord mirror = spec.align_corners ? 0 : -0.5, length = period();
    const Coord phase = std::fmod(std::abs(x - mirror), length);
    const bool returning = phase > length / 2;
    if (returning != (x < mirror)) rate = -rate;
    return (returning ? length - phase : phase) + mirror;
  }

  std::int64_t fold(std::int64_t index) const {
    const auto wrapped = [&](std::int64_t length) { return (index % length + length) % length; };
    if (padding() == Padding::circular) return wrapped(size);
    if (spec.mode.taps == 4 && padding() == Padding::border)
      return std::clamp<std::int64_t>(index, 0, size - 1);
    if (spec.mode.taps == 4 && padding() == Padding::reflection) {
      index = wrapped(period());
      return index < size ? index : period() - index - !spec.align_corners;
    }
    return index >= 0 && index < size ? index : -1;
  }
};
