// Moves bytes between memory and 32-bit lanes.
#pragma once

#include "vectors.h"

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
  return __builtin_convertvector(load_as<Vec<uint8_t, kLanes<float> > >(from), Ints);
#endif
}

// Reads eight bytes at each of a vector's worth of offsets, from each of two bases. Separate loads
// beat the gather instructions on most CPUs.
HANDROT_INLINE void gather_eight_bytes(const char* const (&bases)[2], const uint32_t* offsets,
                                       Vec<uint32_t> (&gathered)[2]) {
  const auto read = [&](int b, int i) {
    return load_as<int64_t>(bases[b] + load_as<uint32_t>(offsets + i));
  };
#if defined(__AVX512F__)
  __m512i results[2] = {};
  HANDROT_UNROLL
  for (int i = 0; i < 8; ++i) {
    for (int b = 0; b < 2; ++b) results[b] = _mm512_mask_set1_epi64(results[b], 1 << i, read(b, i));
    // Without an order, the compiler loads all offsets first and runs out of registers.
    asm volatile("" : "+v"(results[0]), "+v"(results[1]));
  }
  for (int b = 0; b < 2; ++b) gathered[b] = Vec<uint32_t>(results[b]);
#elif defined(__AVX2__)
  for (int b = 0; b < 2; ++b) {
    const auto lanes = [&](int i) { return _mm256_set1_epi64x(read(b, i)); };
    gathered[b] =
        Vec<uint32_t>(_mm256_blend_epi32(_mm256_blend_epi32(lanes(0), lanes(1), 0x0c),
                                         _mm256_blend_epi32(lanes(2), lanes(3), 0xc0), 0xf0));
  }
#else
  for (int b = 0; b < 2; ++b) gathered[b] = Vec<uint32_t>(Vec<int64_t>{read(b, 0), read(b, 1)});
#endif
}

// Byte `Byte` of each 32-bit lane, counting from the least significant.
template <int Byte>
HANDROT_INLINE Ints byte_of(Vec<uint32_t> words) {
#if defined(__AVX2__)
  if constexpr (Byte == 1 || Byte == 2) {
    const Ints places = ((lane_numbers() & 3) * 4 + Byte) | ~0xff;
#if defined(__AVX512F__)
    return Ints(_mm512_shuffle_epi8(__m512i(words), __m512i(places)));
#else
    return Ints(_mm256_shuffle_epi8(__m256i(words), __m256i(places)));
#endif
  }
#endif
  return Ints(words >> 8 * Byte & 255);
}

// Stores the low three bytes of each of the first `count` lanes, one after another.
HANDROT_INLINE void store_three_bytes_each(uint8_t* to, Ints value, int count) {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  const __m512i quarters = _mm512_shuffle_epi8(
      __m512i(value), _mm512_set4_epi32(-1, 0x0e0d0c0a, 0x09080605, 0x04020100));
  const Ints order{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  _mm512_mask_storeu_epi8(to, (uint64_t(1) << 3 * count) - 1,
                          _mm512_maskz_permutexvar_epi32(-1, __m512i(order), quarters));
#else
  int32_t words[kLanes<int32_t>];
  store(words, value);
  HANDROT_UNROLL
  for (int i = 0; i < kLanes<int32_t> - 1; ++i) {
    if (i < count - 1) store(to + 3 * i, words[i]);
  }
  memcpy(to + 3 * (count - 1), words + count - 1, 3);
#endif
}

}  // namespace handrot::HANDROT_ISA
