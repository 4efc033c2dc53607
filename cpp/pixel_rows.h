// Reads a row of an image, whatever its layout, into one row of 0..1 floats for each channel.
#pragma once

#include "common/tensor.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {

// Exactly level / 255.0f.
HANDROT_INLINE Floats unit_range(Ints level) {
  const Floats value = to_floats(level);
#if defined(__FMA__) || defined(__aarch64__)
  constexpr float kHigh = 1 / 255.0f, kLow = 1 / 255.0 - double(kHigh);
  return multiply_add(value, splat(kHigh), value * kLow);
#else
  return value / 255.0f;
#endif
}

HANDROT_INLINE Floats load_pixels(const uint8_t* from) { return unit_range(load_widened(from)); }
HANDROT_INLINE Floats load_pixels(const float* from) { return load(from); }

// Every third lane of three vectors, in two steps: from the first two, then from the last.
template <int First, bool Last>
struct Thirds {
  static constexpr int source(int lane, int lanes) {
    const int wanted = 3 * lane + First;
    return wanted < 2 * lanes ? (Last ? lane : wanted) : (Last ? wanted - lanes : 0);
  }
};

template <int First>
HANDROT_INLINE Floats every_third(Floats a, Floats b, Floats c) {
  return shuffle<Thirds<First, true>>(shuffle<Thirds<First, false>>(a, b), c);
}

template <class Pixel>
static void read_pixel_row_of(const Tensor& images, int64_t offset, float* out,
                              int64_t out_stride) {
  constexpr int L = kLanes<float>;
  const Pixel* row = static_cast<const Pixel*>(images.data) + offset;
  const int64_t channels = images.size[1], width = images.size[3];
  const int64_t channel_step = images.stride[1], step = images.stride[3];
  if (width >= L && channels == 3 && channel_step == 1 && step == 3) {
    for (int64_t next = 0; next < width; next += L) {
      const int64_t x = lesser(next, width - L);
      const Pixel* from = row + 3 * x;
      const Floats a = load_pixels(from), b = load_pixels(from + L), c = load_pixels(from + 2 * L);
      store(out + x, every_third<0>(a, b, c));
      store(out + out_stride + x, every_third<1>(a, b, c));
      store(out + 2 * out_stride + x, every_third<2>(a, b, c));
    }
    return;
  }
  for (int64_t c = 0; c < channels; ++c) {
    const Pixel* from = row + c * channel_step;
    float* to = out + c * out_stride;
    int64_t x = 0;
    if (step == 1 && width >= L) {
      for (; x < width - L; x += L) store(to + x, load_pixels(from + x));
      store(to + width - L, load_pixels(from + width - L));
      continue;
    }
    for (; x < width; ++x) to[x] = from[x * step];
    for (x = 0; sizeof(Pixel) == 1 && x < width; x += L) store(to + x, load(to + x) / 255.0f);
  }
}

// Each output row needs room up to a whole number of vectors, and zeros there stay zeros.
static inline void read_pixel_row(const Tensor& images, int64_t image, int64_t y, float* out,
                                  int64_t out_stride) {
  const int64_t offset = image * images.stride[0] + y * images.stride[2];
  images.dtype == DType::kUInt8 ? read_pixel_row_of<uint8_t>(images, offset, out, out_stride)
                                : read_pixel_row_of<float>(images, offset, out, out_stride);
}

}  // namespace handrot::HANDROT_ISA
