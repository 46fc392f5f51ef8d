// Arrays of any type and layout. Halves are converted by arithmetic, and not as the kernels do it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "api.h"

using gridwarp::Type;
using Shape = std::vector<std::int64_t>;

inline int fraction_bits(Type type) {
  return type == Type::float16 ? 10 : type == Type::bfloat16 ? 7 : type == Type::float32 ? 23 : 52;
}

// A half has a sign, then an exponent with this bias, then its fraction.
inline int half_bias(Type type) { return (1 << (14 - fraction_bits(type))) - 1; }

inline double decode_half(std::uint16_t bits, Type type) {
  const int width = fraction_bits(type), bias = half_bias(type);
  const int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
  double size =
      std::ldexp(fraction + (exponent ? 1 << width : 0), std::max(exponent, 1) - bias - width);
  if (exponent > 2 * bias) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

inline std::uint16_t encode_half(double value, Type type) {
  const int width = fraction_bits(type), bias = half_bias(type), infinity = (2 * bias + 1) << width;
  if (std::isnan(value)) return 0x7fff;
  int bits = value ? infinity : 0;
  if (value && std::abs(value) < std::ldexp(2, bias)) {
    const int power = std::max(std::ilogb(value), 1 - bias);
    bits =
        ((power + bias - 1) << width) + std::nearbyint(std::ldexp(std::abs(value), width - power));
  }
  return bits | (value < 0) << 15;
}

// Elements are numbered as in a C array of the shape, wherever they lie in memory.
class Array {
 public:
  gridwarp::Operand layout;

  // `nesting` lists the axes from the innermost out, and `step` is the innermost one's stride.
  Array(Type type, const Shape& shape, const std::vector<int>& nesting, int step = 1)
      : layout{type, shape, shape}, item_(gridwarp::item_size(type)) {
    std::int64_t span = step;
    for (int axis : nesting) {
      layout.strides[axis] = span;
      span *= shape[axis];
    }
    size_ = span / step;
    bytes_.assign(span * item_ + 2 * MARGIN, POISON);
  }

  std::int64_t size() const { return size_; }
  char* data() { return bytes_.data() + MARGIN; }

  bool margins_are_intact() const {
    return std::count(bytes_.begin(), bytes_.begin() + MARGIN, POISON) == MARGIN &&
           std::count(bytes_.end() - MARGIN, bytes_.end(), POISON) == MARGIN;
  }

  double get(std::int64_t index) const {
    const Type type = layout.type;
    return with_storage([&](auto stored) -> double {
      std::memcpy(&stored, &bytes_[offset(index)], sizeof stored);
      return type <= Type::bfloat16 ? decode_half(stored, type) : double(stored);
    });
  }

  // Rounds the value to the array's type, and returns the result.
  double set(std::int64_t index, double value) {
    const Type type = layout.type;
    with_storage([&](auto stored) -> double {
      stored = type <= Type::bfloat16 ? encode_half(value, type) : value;
      std::memcpy(&bytes_[offset(index)], &stored, sizeof stored);
      return 0;
    });
    return get(index);
  }

 private:
  static constexpr int MARGIN = 128;
  static constexpr char POISON = char(0xff);  // NaN in every float type

  std::int64_t offset(std::int64_t index) const {
    std::int64_t elements = 0;
    for (int axis = layout.shape.size(); axis--; index /= layout.shape[axis])
      elements += index % layout.shape[axis] * layout.strides[axis];
    return MARGIN + elements * item_;
  }

  template <class Visit>
  double with_storage(Visit visit) const {
    switch (layout.type) {
      case Type::float32:
        return visit(float{});
      case Type::float64:
        return visit(double{});
      case Type::int8:
        return visit(std::int8_t{});
      case Type::int16:
        return visit(std::int16_t{});
      case Type::int32:
        return visit(std::int32_t{});
      case Type::int64:
        return visit(std::int64_t{});
      case Type::uint32:
        return visit(std::uint32_t{});
      case Type::uint64:
        return visit(std::uint64_t{});
      default:
        return item_ == 1 ? visit(std::uint8_t{}) : visit(std::uint16_t{});
    }
  }

  std::int64_t item_, size_;
  std::vector<char> bytes_;
};
