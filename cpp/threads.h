#pragma once

#include "common/portable.h"

namespace handrot {

using RangeTask = void (*)(const void* context, int64_t begin, int64_t end);

void run_in_parallel(int64_t count, double nanoseconds, int threads, RangeTask task,
                     const void* context);

// Splits 0..count into one range a thread and calls `body(begin, end)` on each. `nanoseconds` is a
// rough cost of the whole job, so that small ones stay on the calling thread. Rethrows exceptions.
template <class Body>
static void parallel_for(int64_t count, double nanoseconds, int threads, const Body& body) {
  const RangeTask task = [](const void* context, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  run_in_parallel(count, nanoseconds, threads, task, &body);
}

// Calls `body(image, first, last)` on the items, out of `each` an image, that begin..end covers.
template <class Body>
static void for_each_image(int64_t begin, int64_t end, int64_t each, const Body& body) {
  for (int64_t image = begin / each; image * each < end; ++image) {
    body(image, greater<int64_t>(begin - image * each, 0), lesser(end - image * each, each));
  }
}

}  // namespace handrot
