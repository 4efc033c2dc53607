// Moves bytes between memory and 32-bit lanes.
#pragma once

#include "shuffles.h"

namespace handrot::HANDROT_ISA {

HANDROT_INLINE Ints load_widened(const uint8_t* from) {
#if defined(__AVX512F__)
  return Ints(_mm512_maskz_cvtepu8_epi32(0xffff, load_as<__m128i>(from)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_as<int64_t>(from))));
#elif defined(__SSE2__)
  const __m128i bytes = _mm_cvtsi32_si128(load_as<int32_t>(from)), zero = _mm_setzero_si128();
  return Ints(_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, zero), zero));
#else
  return __builtin_convertvector(load_as<Vec<uint8_t, kLanes<float>>>(from), Ints);
#endif
}

// The low Bytes bytes of four lanes, at the start of their 16-byte block.
template <int Bytes>
struct PackBlocks {
  static constexpr int source(int byte, int) {
    return byte / 16 * 16 + byte % 16 / Bytes % 4 * 4 + byte % 16 % Bytes;
  }
};

// Stores the low Bytes bytes of each lane, one after another.
template <int Bytes>
HANDROT_INLINE void store_low_bytes(uint8_t* to, Ints value) {
  static_assert(Bytes == 1 || Bytes == 3);
  constexpr int L = kLanes<int32_t>;
#if defined(__AVX2__) || defined(__aarch64__)
  const auto bytes = Vec<uint8_t>(value);
  const auto packed = Vec<int64_t>(shuffle<PackBlocks<Bytes>>(bytes, bytes));
  HANDROT_UNROLL
  for (int i = 0; i < L; i += 4) {
    const auto block = Vec<int32_t, 4>(Vec<int64_t, 2>{packed[i / 2], packed[i / 2 + 1]});
    if (Bytes == 1) {
      store(to + i, block[0]);
    } else if (i + 4 < L) {
      store(to + 3 * i, block);
    } else {
      store(to + 3 * i, Vec<int64_t, 2>(block)[0]), store(to + 3 * i + 8, block[2]);
    }
  }
#else
  int32_t words[L];
  store(words, value);
  HANDROT_UNROLL
  for (int i = 0; i < L; ++i)
    memcpy(to + Bytes * i, words + i, Bytes == 3 && i < L - 1 ? 4 : Bytes);
#endif
}

}  // namespace handrot::HANDROT_ISA
