// Scratch memory, and huge pages for large fresh buffers.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstdint>
#include <memory>

#include "kernels/kernels.h"

namespace gridwarp {

// Faulting in a fresh buffer page by page can take longer than the kernel that fills it.
inline void prefer_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t HUGE_PAGE = 2 << 20;
  if (bytes < int64_t(2 * HUGE_PAGE)) return;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const auto begin = (address + HUGE_PAGE - 1) & -HUGE_PAGE, end = (address + bytes) & -HUGE_PAGE;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Uninitialized bytes that start at a cache line, on the stack if they are few.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) {
    if (bytes <= int64_t(sizeof small_)) return;
    large_.reset(new char[bytes + LINE]);
    data_ = large_.get() + (-reinterpret_cast<std::uintptr_t>(large_.get()) & (LINE - 1));
    prefer_huge_pages(data_, bytes);
  }

  char* data() const { return data_; }

 private:
  static constexpr int LINE = 64;
  alignas(LINE) char small_[16384];
  std::unique_ptr<char[]> large_;
  char* data_ = small_;
};

}  // namespace gridwarp
