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

// Copies a little at a time, without first reading the target into the cache. That pays for outputs
// too large to stay there. Call finish_streaming before another thread reads them.
template <class T>
class StreamingCopy {
 public:
  StreamingCopy() = default;
  StreamingCopy(T* to, const T* from, int64_t count) : to_(to), from_(from), end_(from + count) {
    while (from_ < end_ && reinterpret_cast<uintptr_t>(to_) % kVectorBytes) *to_++ = *from_++;
  }

  __attribute__((always_inline)) void advance(int64_t vectors) {
    for (; vectors > 0 && end_ - from_ >= kLanes<T>;
         --vectors, from_ += kLanes<T>, to_ += kLanes<T>) {
#if defined(__SANITIZE_ADDRESS__) || !defined(__SSE2__)
      store(to_, load(from_));
#elif defined(__AVX512F__)
      _mm512_stream_ps(reinterpret_cast<float*>(to_), load_as<__m512>(from_));
#elif defined(__AVX2__)
      _mm256_stream_ps(reinterpret_cast<float*>(to_), load_as<__m256>(from_));
#else
      _mm_stream_ps(reinterpret_cast<float*>(to_), load_as<__m128>(from_));
#endif
    }
  }

  void finish() {
    advance(INT64_MAX);
    while (from_ < end_) *to_++ = *from_++;
  }

 private:
  T* to_ = nullptr;
  const T *from_ = nullptr, *end_ = nullptr;
};

HANDROT_INLINE void finish_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

}  // namespace handrot::HANDROT_ISA
