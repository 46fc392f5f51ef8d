// Two ways to run the core's tasks, besides the base class's plain loop.
#pragma once

#include <thread>

#include "api.h"

struct Threads : gridwarp::Executor {
  void for_each(Task task, void* context) override {
    std::vector<std::thread> pool;
    for (int index = 0; index < threads; ++index) pool.emplace_back(task, context, index);
    for (std::thread& thread : pool) thread.join();
  }
};

// Would hang or go wrong if one task relied on another.
struct Reversed : gridwarp::Executor {
  void for_each(Task task, void* context) override {
    for (int index = threads; index--;) task(context, index);
  }
};
