// Choosing a template's arguments, and the kernels that are compiled apart from kernels.cpp.
#pragma once

#include "kernels.h"
#include "simd/half.h"

namespace gridwarp::GRIDWARP_ISA {

template <class Visit>
auto with_float_type(Dtype dtype, Visit visit) {
  if (dtype == Dtype::float16) return visit(Float16{});
  if (dtype == Dtype::bfloat16) return visit(BFloat16{});
  return dtype == Dtype::float32 ? visit(float{}) : visit(double{});
}

template <class Visit>
auto with_integer_type(Dtype dtype, Visit visit) {
  if (dtype == Dtype::uint8) return visit(UInt8{});
  if (dtype == Dtype::int8) return visit(Int8{});
  return dtype == Dtype::uint16 ? visit(UInt16{}) : visit(Int16{});
}

// The unsigned type that is as wide.
template <class Visit>
auto with_bits_type(Dtype dtype, Visit visit) {
  if (dtype == Dtype::byte) return visit(std::uint8_t{});
  if (dtype == Dtype::float32) return visit(std::uint32_t{});
  return dtype == Dtype::float64 ? visit(std::uint64_t{}) : visit(std::uint16_t{});
}

template <class Visit>
INLINE auto with_rank(int rank, Visit visit) {
  if (rank == 1) return visit(std::integral_constant<int, 1>{});
  if (rank == 2) return visit(std::integral_constant<int, 2>{});
  return visit(std::integral_constant<int, 3>{});
}

INLINE bool is_integer(Dtype dtype) { return dtype >= Dtype::uint8; }

void add_backward(Kernels&, const Variant&);              // backward.cpp
void add_direct_locate(DirectKernels&, const Variant&);   // direct/locate.cpp
void add_direct_gathers(DirectKernels&, const Variant&);  // direct/gather.cpp
void add_direct_push(DirectKernels&, const Variant&);     // direct/push.cpp
void add_nearest(Kernels&, const Variant&);               // nearest.cpp
Locate pixel_locator(const Variant&);                     // locate_pixels.cpp
Kernel quad_pull(const Variant&);                         // quads.cpp
void add_averaging(Kernels&, const Variant&);             // supersample.cpp
void add_voting(Kernels&, const Variant&);                // labels.cpp
Filter choose_filter(Dtype);                              // recursion.cpp

}  // namespace gridwarp::GRIDWARP_ISA
