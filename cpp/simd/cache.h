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

}  // namespace handrot::HANDROT_ISA
