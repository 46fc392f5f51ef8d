// Everything that the driver and the kernels assume of a call is checked here first.
#pragma once

#include <stdexcept>

#include "api.h"
#include "kernels/kernels.h"

namespace gridwarp {

// Those that a call lacks are null.
struct Operands {
  const Operand *image, *grid, *samples, *grid_grad, *image_grad;

  const Operand& any_image() const { return image ? *image : *image_grad; }
  bool pulls() const { return !grid_grad && !image_grad; }
};

[[noreturn]] inline void refuse(const std::string& message) {
  throw std::invalid_argument(message);
}

void check(const Spec& spec, const Source& source, const Operands& operands);
void check_prefilter(const Spec& spec, const Operand& image, const Operand& samples);

// Whether a pull does arithmetic on the pixels, and does not just pick one of them.
bool sums_pixels(const Spec& spec);

// Integers keep their type only where they are `summed`.
Dtype dtype_of(Type type, bool summed = false);

inline bool is_signed(Type type) { return type >= Type::int8 && type <= Type::int64; }

inline double value_of(const Number& number) {
  return std::visit([](auto each) { return double(each); }, number);
}

// The part of `check` that concerns one operand alone, if it is not null.
void check_layout(const char* name, const Operand* operand, bool written);

// Of an operand that has passed `check`.
int64_t element_count(const Operand& operand);

// The fill for an integer image, in two's complement.
std::uint64_t integer_bits(const Number& fill);

}  // namespace gridwarp
