// Headers in this folder hold what the CPU and CUDA kernels must agree on. Their templates take
// scalars, and SIMD vectors too where they say so.
#pragma once

#include <math.h>
#include <stdint.h>

// Internal linkage keeps the linker from sharing one instruction set's copy with another.
#ifdef __CUDACC__
#define HANDROT_INLINE static __host__ __device__ __forceinline__
#else
#define HANDROT_INLINE static inline __attribute__((always_inline))
#endif

namespace handrot {

constexpr double kRadiansPerDegree = 3.14159265358979323846 / 180;

// Both return `b` when either is NaN. Scalars or vectors.
template <class T>
HANDROT_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
HANDROT_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class T>
HANDROT_INLINE T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
HANDROT_INLINE T absolute(T value) {
  return greater(value, -value);
}

// A cast of a scalar, or of each lane of a vector.
template <class To, class From>
HANDROT_INLINE To convert(From value) {
#ifndef __CUDACC__
  if constexpr (sizeof(From) > 8) {
    return __builtin_convertvector(value, To);
  } else
#endif
  {
    return To(value);
  }
}

HANDROT_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace handrot
