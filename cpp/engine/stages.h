// Shares a chain of short stages among threads, which would cost too much to start for each stage.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "../threads.h"

namespace handrot {

// Calls `body(stage, task)` for each of a stage's `tasks`, after all tasks of the stage before.
// A thread starts each stage at the same share of its tasks, whose inputs are then in its own
// cache, and goes on to whatever is not yet taken. So it waits only for tasks that are being worked
// on.
template <class Body>
void run_stages(const std::vector<int64_t>& tasks, double nanoseconds, int threads,
                const Body& body) {
  struct alignas(64) Progress {
    std::atomic<int64_t> done{0};
    int64_t first = 0;
  };
  constexpr int kPatientSpins = 2000;
  std::vector<Progress> stages(tasks.size());
  int64_t total = 0;
  for (size_t stage = 0; stage < tasks.size(); ++stage) {
    stages[stage].first = total;
    total += tasks[stage];
  }
  std::vector<std::atomic<bool>> taken(total);
  std::atomic<bool> failed{false};

  parallel_for(threads, nanoseconds, threads, [&](int64_t thread, int64_t) {
    for (size_t stage = 0; stage < tasks.size(); ++stage) {
      const int64_t count = tasks[stage];
      for (int64_t i = 0; i < count; ++i) {
        const int64_t task = (thread * count / threads + i) % count;
        if (taken[stages[stage].first + task].exchange(true)) continue;
        try {
          body(stage, task);
        } catch (...) {
          failed = true;
          throw;
        }
        ++stages[stage].done;
      }
      for (int spins = 0; stages[stage].done < count; spins += spins < kPatientSpins) {
        if (failed) return;
        spins < kPatientSpins ? __builtin_ia32_pause() : std::this_thread::yield();
      }
    }
  });
}

}  // namespace handrot
