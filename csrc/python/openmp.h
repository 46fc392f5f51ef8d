// An executor on the OpenMP runtime that the process has already loaded, which is torch's.
//
// The module links to none. A second runtime would compete with torch's for the cores, and on macOS
// and Windows it ends the process. Nor is the file name of torch's the same in all of its builds.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#endif
#ifdef __APPLE__
#include <mach-o/dyld.h>

#include <cstring>
#endif

#include "api.h"

namespace gridwarp {
namespace openmp {

using Body = void (*)(void* job);  // what each thread of a team runs

#ifdef _WIN32

inline void* find(const char* name) {
  const HMODULE runtime = GetModuleHandleW(L"libiomp5md.dll");
  return runtime ? reinterpret_cast<void*>(GetProcAddress(runtime, name)) : nullptr;
}

constexpr const char* START = "__kmpc_fork_call";
constexpr bool forked = false;

// The team has the runtime's default size, which is what torch.get_num_threads() reports.
inline void run_team(void* start, Body body, void* job, int) {
  static struct {
    std::int32_t header[4] = {0, 2, 0, 0};  // the flag says that the caller is compiled code
    const char* text = ";gridwarp;for_each;0;0;;";
  } location;
  using Member = void (*)(std::int32_t*, std::int32_t*, Body, void*);
  const Member member = [](std::int32_t*, std::int32_t*, Body body, void* job) { body(job); };
  using ForkCall = void (*)(void* location, std::int32_t arguments, Member, ...);
  reinterpret_cast<ForkCall>(start)(&location, 2, member, body, job);
}

#else

#ifdef __APPLE__
// Here each library keeps to the runtime that it was linked with, so only torch's are searched.
inline void* find(const char* name) {
  for (std::uint32_t image = 0; const char* path = _dyld_get_image_name(image); ++image) {
    if (!std::strstr(path, "/libtorch_cpu.dylib")) continue;
    if (void* torch = dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) return dlsym(torch, name);
  }
  return nullptr;
}
#else
// In the order in which torch's own calls were bound: the global names, and then its libraries.
// Only some of torch's builds make their runtime global.
inline void* find(const char* name) {
  if (void* global = dlsym(RTLD_DEFAULT, name)) return global;
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return torch ? dlsym(torch, name) : nullptr;
}
#endif

constexpr const char* START = "GOMP_parallel";  // GCC's, which LLVM's and Intel's runtimes have too

// A forked child has the pool's bookkeeping but not its threads, and would wait for them for ever.
inline bool forked = false;
inline const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

inline void run_team(void* start, Body body, void* job, int threads) {
  using Parallel = void (*)(Body, void* job, unsigned threads, unsigned flags);
  reinterpret_cast<Parallel>(start)(body, job, threads, 0);
}

#endif

struct Runtime {
  using Query = int (*)();
  void* start = find(START);
  Query member = reinterpret_cast<Query>(find("omp_get_thread_num"));
  Query team_size = reinterpret_cast<Query>(find("omp_get_num_threads"));
};

inline const Runtime& runtime() {
  static const Runtime loaded;
  return loaded;
}

}  // namespace openmp

// Has only the calling thread in a forked child, and in a process without OpenMP.
class OpenMp final : public Executor {
 public:
  explicit OpenMp(int count) {
    if (openmp::runtime().start && !openmp::forked) threads = count;
  }

  // Always the whole pool: a smaller team would make libgomp end the pool's other threads.
  void for_each(Task task, void* context) override {
    if (threads == 1) return task(context, 0);
    struct Job {
      Task task;
      void* context;
      int tasks;
    } job = {task, context, threads};
    // A team can be smaller than was asked for, as it is inside another parallel region.
    const auto take_share = [](void* pointer) {
      const Job& job = *static_cast<Job*>(pointer);
      const int step = openmp::runtime().team_size();
      for (int index = openmp::runtime().member(); index < job.tasks; index += step)
        job.task(job.context, index);
    };
    openmp::run_team(openmp::runtime().start, take_share, &job, threads);
  }
};

}  // namespace gridwarp
