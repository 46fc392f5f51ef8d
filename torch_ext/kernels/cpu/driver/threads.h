// Running on the OpenMP pool, which is torch's own when both were built with GCC.
#pragma once

#include <pthread.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "../kernels.h"

namespace gridwarp {

struct Team {
  int rank, size;

  Range share(int64_t count) const {
    if (size == 1) return {0, count};
    return {count * rank / size, count * (rank + 1) / size};
  }

  void wait() const {
    if (size > 1) {
#pragma omp barrier
    }
  }
};

// A forked child has the pool's bookkeeping but not its threads, and would wait for them for ever.
inline bool forked = false;
inline const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// The team may be smaller than `threads`.
template <class Work>
void run_on_threads([[maybe_unused]] int threads, Work work) {
#ifdef _OPENMP
  if (threads > 1) {
#pragma omp parallel num_threads(threads)
    work(Team{omp_get_thread_num(), omp_get_num_threads()});
    return;
  }
#endif
  work(Team{0, 1});
}

}  // namespace gridwarp
