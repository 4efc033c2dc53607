#pragma once

#include <stdint.h>

namespace handrot {

// A hint for an output that is about to be written in full. A large tensor arrives unmapped, and
// faulting it in 4 kB at a time takes longer than most kernels do.
void prefer_huge_pages(void* data, int64_t bytes);

}  // namespace handrot
