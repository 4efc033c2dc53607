// Shares a chain of short stages among threads, which would cost too much to start for each stage.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace handrot {

// How many threads a job of so many nanoseconds is worth.
inline int team_size(double nanoseconds, int threads) {
  return int(std::clamp<double>(nanoseconds / 200e3, 1, threads));
}

// Calls `body(stage, task, thread)` for each of a stage's `tasks`, after those of the stage before.
// A thread starts each stage at the same share of it, whose inputs are then in its own cache, and
// goes on to whatever is not yet taken. So it waits only for tasks that are being worked on.
//
// The threads are not OpenMP's. Once those have started, torch hangs in any child that is forked.
template <class Body>
void run_stages(const std::vector<int64_t>& tasks, int threads, const Body& body) {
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

  const auto work = [&](int thread) {
    for (size_t stage = 0; stage < tasks.size(); ++stage) {
      const int64_t count = tasks[stage];
      for (int64_t i = 0; i < count; ++i) {
        const int64_t task = (thread * count / threads + i) % count;
        if (taken[stages[stage].first + task].exchange(true)) continue;
        try {
          body(stage, task, thread);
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
  };
  std::vector<std::future<void>> helpers;
  for (int thread = 1; thread < threads; ++thread) {
    // With both policies, a process that may start no more threads does the work on this one.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, thread));
  }
  work(0);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace handrot
