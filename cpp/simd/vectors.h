// The vector types, their loads and stores, and arithmetic.
#pragma once

#include <string.h>

#include "../common/portable.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define HANDROT_UNROLL _Pragma("GCC unroll 32")

namespace handrot::HANDROT_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorOf<T, Lanes>::Type;
using Floats = Vec<float>;
using Doubles = Vec<double>;
using Ints = Vec<int32_t>;

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

HANDROT_INLINE int64_t round_up(int64_t value, int64_t step) {
  return ceil_div(value, step) * step;
}

template <class V, class T>
HANDROT_INLINE V load_as(const T* from) {
  V value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
HANDROT_INLINE Vec<T> load(const T* from) {
  return load_as<Vec<T>>(from);
}

template <class T, class V>
HANDROT_INLINE void store(T* to, V value) {
  memcpy(to, &value, sizeof value);
}

template <class T>
HANDROT_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // unlike adding zero, this is exact for -0 and so compiles to nothing
}

// Stops the compiler from loading a value again for each instruction that uses it.
template <class V>
HANDROT_INLINE V in_register(V value) {
#ifdef __SSE2__
  asm("" : "+v"(value));
#endif
  return value;
}

HANDROT_INLINE Ints lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// The first `count` lanes, at most all; the rest are zero and their memory is not touched.
template <class T>
HANDROT_INLINE Vec<T> load_first(const T* from, int count) {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  return Vec<T>(_mm512_maskz_loadu_epi32((1u << (count * sizeof(T) / 4)) - 1, from));
#elif defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
  const Ints wanted = lane_numbers() < int32_t(count * sizeof(T) / 4);
  return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(wanted)));
#else
  Vec<T> value{};
  HANDROT_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) value[i] = i < count ? from[i] : T(0);
  return value;
#endif
}

template <class T>
HANDROT_INLINE void store_first(T* to, Vec<T> value, int count) {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  _mm512_mask_storeu_epi32(to, (1u << (count * sizeof(T) / 4)) - 1, __m512i(value));
#else
  if (count == kLanes<T>) return store(to, value);
  HANDROT_UNROLL
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) to[i] = value[i];
  }
#endif
}

HANDROT_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }

// Rounds towards zero.
HANDROT_INLINE Ints to_ints(Floats value) { return __builtin_convertvector(value, Ints); }

// a * b + c, in one instruction where there is one.
template <class V>
HANDROT_INLINE V multiply_add(V a, V b, V c) {
#if defined(__FMA__)
  constexpr bool kSingle = sizeof(a[0]) == 4;
  if constexpr (sizeof(V) == 16 && kSingle) return _mm_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 32 && kSingle) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 32 && !kSingle) return _mm256_fmadd_pd(a, b, c);
  if constexpr (sizeof(V) == 64 && kSingle) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 64 && !kSingle) return _mm512_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (sizeof(a[0]) == 4) return V(vfmaq_f32(c, a, b));
#endif
  return a * b + c;
}

HANDROT_INLINE Floats square_root(Floats value) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, value);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(value);
#elif defined(__aarch64__)
  return vsqrtq_f32(value);
#else
  for (int i = 0; i < kLanes<float>; ++i) value[i] = sqrtf(value[i]);
  return value;
#endif
}

// Bit i says whether a[i] > b[i].
template <class V>
HANDROT_INLINE uint32_t greater_bits(V a, V b) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(a[0]) == 4;
#if defined(__AVX512F__)
  if constexpr (kSingle) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
  if constexpr (!kSingle) return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__)
  return kSingle ? _mm256_movemask_ps(__m256(a > b)) : _mm256_movemask_pd(__m256d(a > b));
#elif defined(__SSE2__)
  return kSingle ? _mm_movemask_ps(__m128(a > b)) : _mm_movemask_pd(__m128d(a > b));
#else
  uint32_t bits = 0;
  for (int i = 0; i < kLanesOf<V>; ++i) bits |= uint32_t(a[i] > b[i]) << i;
  return bits;
#endif
}

}  // namespace handrot::HANDROT_ISA

// Compilers turn the portable forms into a comparison and a blend, though these instructions treat
// NaN just as they do.
#if defined(__SSE2__)
#if defined(__AVX512F__)
#define HANDROT_X86(name, ...) _mm512_maskz_##name(-1, __VA_ARGS__)
#elif defined(__AVX2__)
#define HANDROT_X86(name, ...) _mm256_##name(__VA_ARGS__)
#else
#define HANDROT_X86(name, ...) _mm_##name(__VA_ARGS__)
#endif
#define HANDROT_SPECIALISE(V, function, name)                                   \
  template <>                                                                   \
  [[maybe_unused]] inline __attribute__((always_inline)) V function(V a, V b) { \
    return HANDROT_X86(name, a, b);                                             \
  }
namespace handrot {
HANDROT_SPECIALISE(HANDROT_ISA::Floats, lesser, min_ps)
HANDROT_SPECIALISE(HANDROT_ISA::Floats, greater, max_ps)
HANDROT_SPECIALISE(HANDROT_ISA::Doubles, lesser, min_pd)
HANDROT_SPECIALISE(HANDROT_ISA::Doubles, greater, max_pd)
}  // namespace handrot
#undef HANDROT_SPECIALISE
#undef HANDROT_X86
#endif

template <>
[[maybe_unused]] inline __attribute__((
    always_inline)) handrot::HANDROT_ISA::Floats handrot::absolute(HANDROT_ISA::Floats value) {
  return HANDROT_ISA::Floats(HANDROT_ISA::Ints(value) & INT32_MAX);
}
