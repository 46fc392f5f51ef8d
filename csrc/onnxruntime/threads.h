// Running on the session's own thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

#include "node.h"

namespace gridwarp::ort {

// onnxruntime does not say how many threads a session has, and cutting the work into too many
// tasks repeats some of it. So now and then a node offers a task per processor and counts the
// threads that come. Its other runs use the largest count so far.
class SessionThreads {
 public:
  int tasks_for(double cycles) {
    constexpr double CYCLES_WORTH_COUNTING = 1e5;
    if (cycles < CYCLES_WORTH_COUNTING) return most_;
    static const int processors = std::max(1u, std::thread::hardware_concurrency());
    const unsigned run = runs_++;
    return run < 3 || run % 16 == 0 ? processors : most_.load();
  }

  void saw(int threads) {
    for (int most = most_; most < threads && !most_.compare_exchange_weak(most, threads);) {
    }
  }

 private:
  std::atomic<unsigned> runs_{0};
  std::atomic<int> most_{1};
};

class SessionExecutor final : public Executor {
 public:
  SessionExecutor(const Api& api, KernelContext* context, SessionThreads& session, double cycles)
      : api_(api), context_(context), session_(session) {
    threads = session.tasks_for(cycles);
    reproducible = true;  // since the count changes from run to run
  }

  void for_each(Task task, void* context) override {
    struct Job {
      Task task;
      void* context;
      std::vector<std::thread::id> takers;
    } job = {task, context, std::vector<std::thread::id>(threads)};
    const auto take = [](void* pointer, size_t index) {
      Job& job = *static_cast<Job*>(pointer);
      job.takers[index] = std::this_thread::get_id();
      job.task(job.context, index);
    };
    require(api_, api_.KernelContext_ParallelFor(context_, take, threads, 0, &job));
    std::sort(job.takers.begin(), job.takers.end());
    session_.saw(std::unique(job.takers.begin(), job.takers.end()) - job.takers.begin());
  }

 private:
  const Api& api_;
  KernelContext* context_;
  SessionThreads& session_;
};

}  // namespace gridwarp::ort
