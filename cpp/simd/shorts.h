// Fixed-point arithmetic on the two 16-bit halves of each 32-bit lane.
#pragma once

#include "shuffles.h"

namespace handrot::HANDROT_ISA {

using Shorts = Vec<int16_t>;

// Each 32-bit lane gets the sum of its two products.
HANDROT_INLINE Ints multiply_pairs(Shorts a, Shorts b) {
#if defined(__AVX512F__)
  return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  return Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
#elif defined(__aarch64__)
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
  Ints sums{};
  for (int i = 0; i < kLanes<int16_t>; ++i) sums[i / 2] += a[i] * b[i];
  return sums;
#endif
}

// a * b / 2^15, rounded. `b` is not negative.
HANDROT_INLINE Shorts multiply_fractions(Shorts a, Shorts b) {
#if defined(__AVX512F__)
  return Shorts(_mm512_mulhrs_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Shorts(_mm256_mulhrs_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  const __m128i high = _mm_mulhi_epi16(__m128i(a), __m128i(b));
  const __m128i low = _mm_srli_epi16(_mm_mullo_epi16(__m128i(a), __m128i(b)), 14);
  return Shorts(_mm_add_epi16(_mm_add_epi16(high, high), _mm_avg_epu16(low, __m128i{})));
#elif defined(__aarch64__)
  return vqrdmulhq_s16(a, b);
#else
  for (int i = 0; i < kLanes<int16_t>; ++i) a[i] = (a[i] * b[i] + (1 << 14)) >> 15;
  return a;
#endif
}

// a * b / 2^16, rounded down. `a` is not negative.
HANDROT_INLINE Shorts multiply_high(Shorts a, uint16_t b) {
#if defined(__AVX512F__)
  return Shorts(_mm512_mulhi_epu16(__m512i(a), _mm512_set1_epi16(b)));
#elif defined(__AVX2__)
  return Shorts(_mm256_mulhi_epu16(__m256i(a), _mm256_set1_epi16(b)));
#elif defined(__SSE2__)
  return Shorts(_mm_mulhi_epu16(__m128i(a), _mm_set1_epi16(b)));
#else
  using Wide = Vec<uint32_t, kLanes<int16_t> >;
  return __builtin_convertvector(__builtin_convertvector(a, Wide) * uint32_t(b) >> 16, Shorts);
#endif
}

// Byte i of each 64-bit lane becomes that lane's byte From[i], or zero for -1.
template <int... From>
HANDROT_INLINE Vec<uint32_t> pick_bytes(Vec<uint32_t> words) {
  constexpr int kFrom[8] = {From...};
#if defined(__AVX2__) || defined(__aarch64__)
  Vec<uint8_t> places{};
  _Pragma("GCC unroll 64") for (int i = 0; i < kVectorBytes; ++i) {
    places[i] = kFrom[i % 8] < 0 ? 255 : kFrom[i % 8] + (i & 8);
  }
#if defined(__AVX512F__)
  return Vec<uint32_t>(_mm512_shuffle_epi8(__m512i(words), __m512i(places)));
#elif defined(__AVX2__)
  return Vec<uint32_t>(_mm256_shuffle_epi8(__m256i(words), __m256i(places)));
#else
  return Vec<uint32_t>(vqtbl1q_u8(Vec<uint8_t>(words), places));
#endif
#else
  const auto lanes = Vec<uint64_t>(words);
  Vec<uint64_t> picked{};
  HANDROT_UNROLL
  for (int move = -7; move < 8; ++move) {
    uint64_t moved = 0;
    HANDROT_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (kFrom[i] >= 0 && i - kFrom[i] == move) moved |= uint64_t(255) << 8 * i;
    }
    picked |= (move < 0 ? lanes >> -8 * move : lanes << 8 * move) & moved;
  }
  return Vec<uint32_t>(picked);
#endif
}

}  // namespace handrot::HANDROT_ISA
