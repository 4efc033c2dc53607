// Vectors of the widest size that this translation unit's instruction set has, on the vector
// extensions of GCC and Clang. Intrinsics appear only where those have no spelling.
#pragma once

#include <string.h>

#include <utility>

#include "common/portable.h"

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

template <class T>
HANDROT_INLINE void prefetch(const T& object) {
  const char* bytes = reinterpret_cast<const char*>(&object);
  for (size_t i = 0; i < sizeof(T); i += 64) __builtin_prefetch(bytes + i);
  if (sizeof(T) > alignof(T)) __builtin_prefetch(bytes + sizeof(T) - 1);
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

HANDROT_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }

// Rounds towards zero.
HANDROT_INLINE Ints to_ints(Floats value) { return __builtin_convertvector(value, Ints); }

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

template <class Pattern, class V, int... Lane>
HANDROT_INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane, kLanesOf<V>)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(Lane, kLanesOf<V>)...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a followed by b.
template <class Pattern, class V>
HANDROT_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanesOf<V>>());
}

// Lanes First, First + 2, ...
template <int First>
struct Alternate {
  static constexpr int source(int lane, int) { return 2 * lane + First; }
};

// Lanes Count, Count + 1, ...
template <int Count>
struct Advance {
  static constexpr int source(int lane, int) { return lane + Count; }
};

// The first or second of each two runs of Run lanes, from a and b by turns.
template <int Run, bool Second>
struct Runs {
  static constexpr int source(int lane, int lanes) {
    return (lane & Run ? lanes + lane - Run : lane) + (Second ? Run : 0);
  }
};

template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE void transpose(V (&rows)[kLanesOf<V>]) {
  HANDROT_UNROLL
  for (int i = 0; i < kLanesOf<V>; ++i) {
    if (i & Run) continue;
    const V a = rows[i], b = rows[i + Run];
    rows[i] = shuffle<Runs<Run, false>>(a, b);
    rows[i + Run] = shuffle<Runs<Run, true>>(a, b);
  }
  if constexpr (Run > 1) transpose<V, Run / 2>(rows);
}

template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE auto sum_lanes(V value) {
  value += shuffle<Runs<Run, true>>(value, value);
  if constexpr (Run > 1) {
    return sum_lanes<V, Run / 2>(value);
  } else {
    return +value[0];
  }
}

// Lane i of the result is the sum of the lanes of rows[i]. Overwrites `rows`.
template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE V sum_each(V* rows) {
  HANDROT_UNROLL
  for (int i = 0; i < Run; ++i) {
    const V a = rows[i], b = rows[i + Run];
    rows[i] = shuffle<Runs<Run, false>>(a, b) + shuffle<Runs<Run, true>>(a, b);
  }
  if constexpr (Run > 1) return sum_each<V, Run / 2>(rows);
  return rows[0];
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
