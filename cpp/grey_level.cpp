// One level of a grey pyramid: bilinear resampling, with a margin that repeats the edge pixels.
#include "buffer.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int L = kLanes<float>;
using Bytes = Vec<uint8_t, L>;

struct Tap {
  int64_t first;  // the other is the next
  float share_of_second;
};

Tap tap_of(int64_t position, double scale, int64_t length) {
  const double at = lesser<double>(greater((position + 0.5) / scale - 0.5, 0.0), length - 1);
  return {int64_t(at), float(at - int64_t(at))};
}

// from[lanes[i]], where every lane is under 2 L.
HANDROT_INLINE Floats pick(const float* from, Ints lanes) {
#if defined(__AVX2__) && !defined(__clang__)
  return __builtin_shuffle(load(from), load(from + L), lanes);
#else
  Floats value;
  HANDROT_UNROLL
  for (int i = 0; i < L; ++i) value[i] = from[lanes[i]];
  return value;
#endif
}

HANDROT_INLINE Bytes to_bytes(Ints value) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i all = __m256i(value);
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  return Bytes(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
#elif defined(__SSE2__) && !defined(__AVX512F__)
  const __m128i words = _mm_packs_epi32(__m128i(value), __m128i(value));
  return Bytes(_mm_cvtsi128_si32(_mm_packus_epi16(words, words)));
#else
  return __builtin_convertvector(value, Bytes);
#endif
}

// Resamples source rows along x. It keeps the last two, which successive output rows share.
class RowResampler {
 public:
  RowResampler(const Tensor& source, int64_t width, double scale, int64_t margin)
      : source_(source),
        vectors_(ceil_div(width, L)),
        starts_(vectors_),
        lanes_(vectors_),
        shares_(vectors_),
        pixels_(source.size[1] + 2 * L),
        rows_(2 * vectors_) {
    pixels_.clear();
    for (int64_t x = 0; x < vectors_ * L; ++x) {
      const Tap tap = tap_of(x - margin, scale, source.size[1]);
      if (x % L == 0) starts_[x / L] = tap.first;
      lanes_[x / L][x % L] = tap.first - starts_[x / L];
      shares_[x / L][x % L] = tap.share_of_second;
    }
  }

  const Floats* row(int64_t y) {
    Floats* out = &rows_[y % 2 * vectors_];
    if (held_[y % 2] == y) return out;
    held_[y % 2] = y;
    const uint8_t* from = static_cast<const uint8_t*>(source_.data) + y * source_.stride[0];
    const int64_t width = source_.size[1], vectors = vectors_;
    float* pixels = pixels_.data();
    for (int64_t x = 0; x + L <= width; x += L)
      store(pixels + x, to_floats(load_widened(from + x)));
    for (int64_t x = width - width % L; x < width; ++x) pixels[x] = from[x];
    for (int64_t i = 0; i < vectors; ++i) {
      const float* near = pixels + starts_[i];
      const Floats left = pick(near, lanes_[i]), right = pick(near, lanes_[i] + 1);
      out[i] = multiply_add(right - left, shares_[i], left + 0.5f);  // the half rounds the result
    }
    return out;
  }

 private:
  const Tensor& source_;
  const int64_t vectors_;
  Buffer<int64_t> starts_;
  Buffer<Ints> lanes_;
  Buffer<Floats> shares_;
  Buffer<float> pixels_;
  Buffer<Floats> rows_;
  int64_t held_[2] = {-1, -1};
};

}  // namespace

void grey_level(TensorRef source, TensorRef level, double scale, int64_t margin, int threads) {
  const int64_t height = level.size[0], width = level.size[1];
  parallel_for(height, 0.15 * height * width, threads, [&](int64_t begin, int64_t end) {
    RowResampler resampler(source, width, scale, margin);
    for (int64_t y = begin; y < end; ++y) {
      const Tap tap = tap_of(y - margin, scale, source.size[0]);
      const Floats* upper = resampler.row(tap.first);
      const Floats* lower = resampler.row(lesser(tap.first + 1, source.size[0] - 1));
      const Floats share = splat(tap.share_of_second);
      const auto blend = [=](int64_t i) {
        return to_bytes(to_ints(multiply_add(lower[i] - upper[i], share, upper[i])));
      };
      uint8_t* out = static_cast<uint8_t*>(level.data) + y * width;
      const int64_t whole = width / L;
      for (int64_t i = 0; i < whole; ++i) store(out + i * L, blend(i));
      if (width % L) {
        const Bytes last = blend(whole);
        memcpy(out + whole * L, &last, width % L);
      }
    }
  });
}

}  // namespace handrot::HANDROT_ISA
