// Reading and writing single elements of any type, as float64.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "api.h"

namespace gridwarp::ort {

// A 16-bit float with this many bits of fraction.
template <int Fraction>
struct Half {
  static constexpr int ONE = 1 << Fraction, INFINITE = 0x8000 - ONE;
  static constexpr int LOWEST = 2 - (1 << (14 - Fraction));  // the exponent of the least normal

  std::uint16_t bits;

  explicit Half(double value) {
    const double size = std::abs(value);
    double code = std::isnan(size) ? 0x7fff : INFINITE;
    if (std::isfinite(size)) {
      const int exponent = size ? std::max(std::ilogb(size), LOWEST) : LOWEST;
      const double steps = std::nearbyint(std::ldexp(size, Fraction - exponent));
      code = std::min(code, (exponent - LOWEST) * ONE + steps);
    }
    bits = int(code) | std::signbit(value) << 15;
  }

  operator double() const {
    const int code = bits & 0x7fff, binade = std::max(code / ONE - 1, 0);
    const double size = code < INFINITE
                            ? std::ldexp(code - binade * ONE, binade + LOWEST - Fraction)
                        : code == INFINITE ? INFINITY
                                           : NAN;
    return bits >> 15 ? -size : size;
  }
};

// Calls visit(T*) with a null pointer to the C++ type of `type`.
template <class Visit>
auto with_type(Type type, Visit visit) {
  // clang-format off
  switch (type) {
    case Type::float16: return visit(static_cast<Half<10>*>(nullptr));
    case Type::bfloat16: return visit(static_cast<Half<7>*>(nullptr));
    case Type::float32: return visit(static_cast<float*>(nullptr));
    case Type::float64: return visit(static_cast<double*>(nullptr));
    case Type::boolean: return visit(static_cast<bool*>(nullptr));
    case Type::int8: return visit(static_cast<std::int8_t*>(nullptr));
    case Type::int16: return visit(static_cast<std::int16_t*>(nullptr));
    case Type::int32: return visit(static_cast<std::int32_t*>(nullptr));
    case Type::int64: return visit(static_cast<std::int64_t*>(nullptr));
    case Type::uint8: return visit(static_cast<std::uint8_t*>(nullptr));
    case Type::uint16: return visit(static_cast<std::uint16_t*>(nullptr));
    case Type::uint32: return visit(static_cast<std::uint32_t*>(nullptr));
    default: return visit(static_cast<std::uint64_t*>(nullptr));
  }
  // clang-format on
}

// ONNX casts an interpolated integer, which truncates. Here it saturates too, and a sum that misses
// a whole number only by its own rounding counts as that number, so that a flat image stays flat.
template <class T>
T cast_to(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    const double whole = std::nearbyint(value);
    if (std::abs(value - whole) <= 0x1p-45 * std::max(std::abs(whole), 1.0)) value = whole;
    if (std::is_same_v<T, bool>) return value != 0;
    if (value <= double(Limits::min())) return Limits::min();
    if (value >= double(Limits::max())) return Limits::max();
  }
  return T(value);
}

struct Elements {
  double (*read)(const char* data, std::int64_t index);
  void (*write)(char* data, std::int64_t index, double value);
};

inline Elements elements_of(Type type) {
  return with_type(type, [](auto* pointer) {
    using T = std::remove_pointer_t<decltype(pointer)>;
    return Elements{[](const char* data, std::int64_t i) {
                      return double(reinterpret_cast<const T*>(data)[i]);
                    },
                    [](char* data, std::int64_t i, double x) {
                      reinterpret_cast<T*>(data)[i] = cast_to<T>(x);
                    }};
  });
}

}  // namespace gridwarp::ort
