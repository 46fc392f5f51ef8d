#include "isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "check.h"

namespace gridwarp {

// clang-format off
namespace avx512 { extern const Isa isa; }
namespace avx2 { extern const Isa isa; }
namespace baseline { extern const Isa isa; }
namespace emulated { extern const Isa isa; }
namespace wide_index { extern const Isa isa; }
// clang-format on

namespace {

using NamedIsas = std::vector<std::pair<std::string, const Isa*>>;

#define HAS(feature) __builtin_cpu_supports(feature)

const NamedIsas& runnable() {
  static const NamedIsas isas = [] {
    NamedIsas found;
#ifdef GRIDWARP_HAS_AVX512
    if (HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
      found.push_back({"avx512", &avx512::isa});
#endif
#ifdef GRIDWARP_HAS_AVX2
    if (HAS("avx2") && HAS("fma") && HAS("bmi2")) found.push_back({"avx2", &avx2::isa});
#endif
#ifdef GRIDWARP_HAS_BASELINE
    found.push_back({"baseline", &baseline::isa});
#endif
#ifdef GRIDWARP_HAS_EMULATED
    if (HAS("avx2") && HAS("fma") && HAS("bmi2")) found.push_back({"emulated", &emulated::isa});
#endif
    return found;
  }();
  return isas;
}

// A 32-bit index has to hold twice an axis's length, and any offset in a packed copy.
bool needs_wide_index(const View& image) {
  constexpr int64_t LIMIT = int64_t{1} << 30;
  return std::max(image.span(), image.points) >= LIMIT;
}

}  // namespace

// They are slow on AMD, and on the Intel processors that the microcode against Downfall applies to.
// Those end before Sapphire Rapids and Alder Lake, the first with the SERIALIZE instruction.
bool has_quick_gathers() {
#ifdef __x86_64__
  static const bool quick = [] {
    unsigned a, b, c, features;
    return __builtin_cpu_is("intel") && __get_cpuid_count(7, 0, &a, &b, &c, &features) &&
           features >> 14 & 1;
  }();
  return quick;
#else
  return false;
#endif
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const auto& [name, isa] : runnable()) names.push_back(name);
  return names;
}

const Isa& isa_named(const std::string& wanted) {
  for (const auto& [name, isa] : runnable()) {
    if (wanted.empty() || wanted == name) return *isa;
  }
  refuse("no build of the kernels named '" + wanted + "' runs on this processor");
}

const Isa& isa_for(const Problem& problem, const Isa& widest) {
  const View& image = problem.any_image();
  if (needs_wide_index(image) || (problem.image_grad && needs_wide_index(*problem.image_grad))) {
#ifdef GRIDWARP_HAS_WIDE_INDEX
    return wide_index::isa;
#else
    refuse("an image that spans 2^30 elements needs a build with wide_index in GRIDWARP_ISAS");
#endif
  }
#ifdef GRIDWARP_HAS_AVX2
  // A channels-last pixel that fills only half of a 64-byte vector fills one of AVX2's.
  const int64_t pixel_bytes = image.channels * item_size(problem.sum());
  if (widest.vector_bytes == 64 && image.channel_stride == 1 && pixel_bytes / 32 == 1)
    return avx2::isa;
#endif
  return widest;
}

const Source& source_named(const Isa& isa, const std::string& name) {
  std::string names;
  for (const Source* source = isa.sources; source->name; ++source) {
    if (name == source->name) return *source;
    names += std::string(source->name) + ", ";
  }
  refuse("source must be one of " + names + "got '" + name + "'");
}

}  // namespace gridwarp
