// Vectors of the widest size that this translation unit's instruction set has, on the vector
// extensions of GCC and Clang. Intrinsics appear only where those have no spelling.
#pragma once

#include "simd/bytes.h"
#include "simd/cache.h"
#include "simd/shuffles.h"
#include "simd/vectors.h"
