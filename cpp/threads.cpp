#include "threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <vector>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#endif

namespace handrot {
namespace {

using OpenMpParallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);

// Sharing the workers that torch has loaded keeps two pools from spinning against each other.
#ifdef _WIN32
constexpr bool is_forked_child = false;

template <class Function>
Function* from_intel_openmp(const char* name) {
  const HMODULE library = GetModuleHandleA("libiomp5md.dll");
  return library ? reinterpret_cast<Function*>((void*)GetProcAddress(library, name)) : nullptr;
}

// torch for Windows has Intel's runtime, which lacks GCC's entry point there.
void intel_parallel(void (*work)(void*), void* argument, unsigned threads, unsigned) {
  struct Location {
    int32_t fields[4];
    const char* source;
  };
  using Outlined = void (*)(int32_t*, int32_t*, void (*)(void*), void*);
  static Location here{{0, 2, 0, 0}, ";unknown;unknown;0;0;;"};
  static const auto thread = from_intel_openmp<int32_t(Location*)>("__kmpc_global_thread_num");
  static const auto set_team =
      from_intel_openmp<void(Location*, int32_t, int32_t)>("__kmpc_push_num_threads");
  static const auto fork =
      from_intel_openmp<void(Location*, int32_t, Outlined, ...)>("__kmpc_fork_call");
  const Outlined call = [](int32_t*, int32_t*, void (*run)(void*), void* on) { run(on); };
  set_team(&here, thread(&here), int32_t(threads));
  fork(&here, 2, call, work, argument);
}

OpenMpParallel find_openmp() {
  return from_intel_openmp<void()>("__kmpc_fork_call") ? intel_parallel : nullptr;
}
#else
// OpenMP's workers do not survive a fork, and the child would wait for them forever.
bool is_forked_child = false;
[[maybe_unused]] const int fork_hook =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

OpenMpParallel find_openmp() {
  return reinterpret_cast<OpenMpParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
}
#endif

struct Job {
  RangeTask task;
  const void* context;
  int64_t count, parts;
  std::atomic<int64_t> next_part{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
};

void work_on(void* argument) {
  Job& job = *static_cast<Job*>(argument);
  try {
    for (int64_t part; (part = job.next_part++) < job.parts;) {
      job.task(job.context, job.count * part / job.parts, job.count * (part + 1) / job.parts);
    }
  } catch (...) {
    if (!job.failed.exchange(true)) job.error = std::current_exception();
  }
}

}  // namespace

void run_in_parallel(int64_t count, double nanoseconds, int threads, RangeTask task,
                     const void* context) {
  static const OpenMpParallel openmp = find_openmp();
  const double least_worth_a_thread = openmp ? 25e3 : 200e3;
  const auto parts =
      int64_t(std::min({double(count), double(threads), nanoseconds / least_worth_a_thread}));
  if (parts < 2 || is_forked_child) return task(context, 0, count);

  Job job{task, context, count, parts};
  if (openmp) {
    // A smaller team than torch's would make the runtime end workers and start them again.
    openmp(work_on, &job, unsigned(threads), 0);
  } else {
    std::vector<std::future<void>> helpers;
    for (int64_t i = 1; i < parts; ++i) {
      helpers.push_back(std::async(std::launch::async, work_on, &job));
    }
    work_on(&job);
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace handrot
