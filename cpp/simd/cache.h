// Hints to the cache.
#pragma once

#include "vectors.h"

namespace handrot::HANDROT_ISA {

template <class T>
HANDROT_INLINE void prefetch(const T& object) {
  const char* bytes = reinterpret_cast<const char*>(&object);
  for (size_t i = 0; i < sizeof(T); i += 64) __builtin_prefetch(bytes + i);
  if (sizeof(T) > alignof(T)) __builtin_prefetch(bytes + sizeof(T) - 1);
}

// Copies without first reading the target into the cache, which pays for outputs too large to stay
// there. Call finish_streaming before another thread reads them.
template <class T>
HANDROT_INLINE void stream_copy(T* to, const T* from, int64_t count) {
  int64_t i = 0;
#if defined(__SSE2__) && !defined(__SANITIZE_ADDRESS__)
  for (; i < count && reinterpret_cast<uintptr_t>(to + i) % kVectorBytes; ++i) to[i] = from[i];
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    float* target = reinterpret_cast<float*>(to + i);
#if defined(__AVX512F__)
    _mm512_stream_ps(target, load_as<__m512>(from + i));
#elif defined(__AVX2__)
    _mm256_stream_ps(target, load_as<__m256>(from + i));
#else
    _mm_stream_ps(target, load_as<__m128>(from + i));
#endif
  }
#endif
  for (; i < count; ++i) to[i] = from[i];
}

HANDROT_INLINE void finish_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

}  // namespace handrot::HANDROT_ISA
