// An executor on the OpenMP pool, which is torch's own when both were built with GCC.
#pragma once

#include <pthread.h>

#include "api.h"

namespace gridwarp {

// A forked child has the pool's bookkeeping but not its threads, and would wait for them for ever.
inline bool forked = false;
inline const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

class OpenMp final : public Executor {
 public:
  explicit OpenMp([[maybe_unused]] int count) {
#ifdef _OPENMP
    if (!forked) threads = count;
#endif
  }

  // Always the whole pool: a smaller team would make libgomp end the pool's other threads.
  void for_each(Task task, void* context) override {
#pragma omp parallel for schedule(static, 1) num_threads(threads)
    for (int index = 0; index < threads; ++index) task(context, index);
  }
};

}  // namespace gridwarp
