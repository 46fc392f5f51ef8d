// The kernels that are compiled apart from kernels.cpp, so that the build can run in parallel.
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

INLINE bool is_integer(Dtype dtype) { return dtype >= Dtype::uint8; }

// backward.cpp
void add_backward(Kernels&, const Variant&);

// direct/
void add_direct_locate(DirectKernels&, const Variant&);
void add_direct_gathers(DirectKernels&, const Variant&);
void add_direct_push(DirectKernels&, const Variant&);

// locate_pixels.cpp
Locate pixel_locator(const Variant&);

// quads.cpp
Kernel quad_pull(const Variant&);

// supersample.cpp
void add_averaging(Kernels&, const Variant&);

// labels.cpp
void add_voting(Kernels&, const Variant&);

// recursion.cpp
Filter choose_filter(Dtype);

}  // namespace gridwarp::GRIDWARP_ISA
