// The integer instructions that the engine needs, at this translation unit's width.
#pragma once

#include "../simd.h"
#include "../simd/shorts.h"
#include "kernels.h"

namespace handrot::HANDROT_ISA {

constexpr int kFloats = kLanes<float>;
constexpr int kParts = kBlock / kFloats;  // the vectors that hold a block's sums

#ifdef __AVX512F__
#define HANDROT_WIDE(name) _mm512_##name
using Wide = __m512i;
#else
#define HANDROT_WIDE(name) _mm256_##name
using Wide = __m256i;
#endif

// Unsigned bytes times signed ones, with neighbouring products added.
HANDROT_INLINE Shorts products_by_twos(Ints bytes, Ints weights) {
  return Shorts(HANDROT_WIDE(maddubs_epi16)(Wide(bytes), Wide(weights)));
}

// Wraps around, which a sum of signed vectors may not.
HANDROT_INLINE Shorts add_wrapping(Shorts a, Shorts b) {
  return Shorts(Vec<uint16_t>(a) + Vec<uint16_t>(b));
}

// VNNI. In assembly, so that one build serves CPUs with and without it.
HANDROT_INLINE Ints add_products_by_fours(Ints sums, Ints bytes, Ints weights) {
#ifdef __AVX512F__
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(bytes), "v"(weights));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(bytes), "x"(weights));
#endif
  return sums;
}

// Stores a block as bytes: rounded to even, moved by `zero` and clipped.
HANDROT_INLINE void store_block(uint8_t* to, const Floats (&values)[kParts], uint8_t zero) {
#ifdef __AVX512F__
  const Ints moved =
      Ints(_mm512_maskz_cvtps_epi32(0xffff, greater(values[0], splat<float>(-zero))));
  store(to, _mm512_maskz_cvtusepi32_epi8(0xffff, Wide(Vec<uint32_t>(moved) + zero)));
#else
  const Wide shorts = _mm256_adds_epi16(
      _mm256_packs_epi32(_mm256_cvtps_epi32(values[0]), _mm256_cvtps_epi32(values[1])),
      _mm256_set1_epi16(zero));
  const __m128i bytes =
      _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
  store(to, _mm_shuffle_epi32(bytes, 0xd8));
#endif
}

HANDROT_INLINE Floats load_floats(const uint8_t* from) { return to_floats(load_widened(from)); }

}  // namespace handrot::HANDROT_ISA
