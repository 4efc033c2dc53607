#pragma once

#include <cstddef>

// The bytes arrive only at the wait, so a kernel that forgets to wait reads poison.
void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes);
inline void __pipeline_commit() {}
void __pipeline_wait_prior(size_t batches_left_pending);
