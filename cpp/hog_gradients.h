// Finds the magnitudes and bins of a stretch of pixels' gradients. The bins are those of `hog_bin`,
// in fewer steps, except that the upper half of bin 0 comes out as bin kHogBins.
#pragma once

#include <initializer_list>

#include "common/hog_math.h"
#include "pixel_rows.h"
#include "simd.h"
#include "simd/shorts.h"

namespace handrot::HANDROT_ISA {

// Each class finds kStep gradients at a time, from rows of its Pixel that it has read itself. It
// writes each bin times BinBytes, and each magnitude times kUnit.

// One 8-bit channel, in whole numbers.
struct GreyGradients {
  using Pixel = int16_t;
  using Target = uint16_t;
  static constexpr int kStep = kLanes<int16_t>;
  static constexpr float kUnit = 255;

  static void read_row(const Tensor& images, int64_t image, int64_t y, Pixel* __restrict out,
                       int64_t) {
    const uint8_t* row =
        static_cast<const uint8_t*>(images.data) + image * images.stride[0] + y * images.stride[2];
    const int64_t width = images.size[3], step = images.stride[3];
    if (step == 1) {
      for (int64_t x = 0; x < width; ++x) out[x] = row[x];
    } else {
      for (int64_t x = 0; x < width; ++x) out[x] = row[x * step];
    }
  }

  template <int BinBytes>
  HANDROT_INLINE void find(const Pixel* above, const Pixel* here, const Pixel* below, int64_t,
                           int64_t, float* magnitudes, Target* targets) {
    const Shorts gx = load(here + 1) - load(here - 1), gy = load(below) - load(above);
    const Shorts first = shuffle<Interleave<0>>(gx, gy), second = shuffle<Interleave<1>>(gx, gy);
    store(magnitudes, square_root(to_floats(multiply_pairs(first, first))));
    store(magnitudes + kStep / 2, square_root(to_floats(multiply_pairs(second, second))));
    const auto size = [](Shorts value) { return value < 0 ? -value : value; };
    const Shorts run = size(gx) << 2, rise = size(gy);
    // Minus the steps from horizontal. These tangents of 10, 30, 50 and 70 degrees, times 2^14,
    // round every product as the true ones do.
    Shorts steps{};
    for (uint16_t tangent : {2889, 9459, 19526, 45015}) steps += rise > multiply_high(run, tangent);
    const Shorts upwards = gy >> 15, backwards = ((gx ^ upwards) - upwards) >> 15;
    store(targets, (size(steps + (backwards & kHogAxes)) + (upwards & kHogAxes)) * BinBytes);
  }

 private:
  // The first or second half of a and b, a lane from each by turns.
  template <int Half>
  struct Interleave {
    static constexpr int source(int lane, int lanes) {
      return lane % 2 * lanes + Half * lanes / 2 + lane / 2;
    }
  };
};

// Any pixels, as floats from 0 to 1. Colour takes the strongest channel.
template <bool Colour, bool EightBit>
struct FloatGradients {
  using Pixel = float;
  using Target = uint32_t;
  // Several vectors go through each stage together, since each waits long for the stage before.
  static constexpr int L = kLanes<float>, kVectors = 4, kStep = kVectors * L;
  static constexpr float kUnit = 1;

  static constexpr auto read_row = read_pixel_row;

  template <int BinBytes>
  HANDROT_INLINE void find(const Pixel* above, const Pixel* here, const Pixel* below,
                           int64_t channels, int64_t stride, float* magnitudes, Target* targets) {
    Floats gx[kVectors], gy[kVectors], cosine[kVectors], place[kVectors];
    HANDROT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto differences = [&](int64_t at, Floats& dx, Floats& dy) {
        dx = load(here + at + 1) - load(here + at - 1), dy = load(below + at) - load(above + at);
        return dx * dx + dy * dy;
      };
      Floats strength = differences(v * L, gx[v], gy[v]);
      for (int64_t c = 1; Colour && c < channels; ++c) {
        Floats dx, dy;
        const Floats other = differences(v * L + c * stride, dx, dy);
        gx[v] = other > strength ? dx : gx[v];
        gy[v] = other > strength ? dy : gy[v];
        strength = greater(other, strength);
      }
      const Floats magnitude = square_root(strength);
      store(magnitudes + v * L, magnitude);
      cosine[v] = gx[v] / (magnitude + 1e-18f);
    }
    // The odd polynomial that is 1, 2, 3 and 4 at the cosines of 70, 50, 30 and 10 degrees.
    for (Floats& sum : place) sum = splat(2.75433979f);
    HANDROT_UNROLL
    for (float term : {-2.87277592f, 1.51549965f, 2.78142624f}) {
      HANDROT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        place[v] = multiply_add(place[v], cosine[v] * cosine[v], splat(term));
      }
    }
    HANDROT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      // Just short of 14 and 5, which sends vertical gradients to 13 and 4.
      const Floats middle = gy[v] < 0.0f ? splat(13.999999f) : splat(-4.9999995f);
      place[v] = absolute(multiply_add(place[v], cosine[v], middle));
    }
    HANDROT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Ints bin = to_ints(EightBit ? place[v] : lesser(place[v], splat(18.5f)));
      // Rounding matters only nearer to a boundary than any difference of 8-bit pixels comes.
      if (!EightBit) {
        const Floats from_middle = absolute(place[v] - to_floats(bin) - 0.5f);
        const Floats safe = gx[v] == 0.0f ? splat(0.6f) : splat(0.4999f);
        if (__builtin_expect(greater_bits(safe, from_middle) != (1u << L) - 1, false)) {
          bin = to_ints(hog_bin(gx[v], gy[v]));
        }
      }
      store(targets + v * L, bin * BinBytes);
    }
  }
};

}  // namespace handrot::HANDROT_ISA
