#include "isa.h"

namespace gridwarp {

// clang-format off
namespace avx512 { extern const Isa isa; }
namespace avx2 { extern const Isa isa; }
namespace baseline { extern const Isa isa; }
namespace wide_index { extern const Isa isa; }
// clang-format on

const std::vector<NamedIsa>& supported_isas() {
  static const std::vector<NamedIsa> isas = [] {
    std::vector<NamedIsa> found;
#ifdef GRIDWARP_X86
    const auto has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi2");
#ifdef GRIDWARP_EMULATE_AVX512
    const auto has_avx512 = has_avx2;
#else
    const auto has_avx512 = __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl");
#endif
    if (has_avx512) found.push_back({"avx512", &avx512::isa});
    if (has_avx2) found.push_back({"avx2", &avx2::isa});
#endif
    found.push_back({"baseline", &baseline::isa});
    return found;
  }();
  return isas;
}

namespace {

// A 32-bit index has to hold twice an axis's length, and any offset in a packed copy.
bool needs_wide_index(const View& image) {
  constexpr int64_t LIMIT = int64_t{1} << 30;
  return std::max(image.span(), image.points) >= LIMIT;
}

}  // namespace

const Isa& isa_for(const Problem& problem, size_t widest) {
  const View& image = problem.any_image();
  if (needs_wide_index(image) || (problem.image_grad && needs_wide_index(*problem.image_grad)))
    return wide_index::isa;
  const std::vector<NamedIsa>& isas = supported_isas();
  const Isa& isa = *isas.at(widest).isa;
  // Channels-last pixels that fill only half of a vector go to the build that they do fill.
  const int64_t pixel_bytes = image.channels * item_size(problem.sum());
  if (isa.vector_bytes == 64 && image.channel_stride == 1 && pixel_bytes >= 32 && pixel_bytes < 64)
    return *isas[widest + 1].isa;
  return isa;
}

}  // namespace gridwarp
