// How upright_patches reads pixels around a vector of samples, and writes a vector of results.
#pragma once

#include <type_traits>

#include "common/tensor.h"
#include "simd.h"
#include "simd/gather.h"

namespace handrot::HANDROT_ISA {

// The four pixels around each sample: up-left, up-right, down-left, down-right.
struct Sites {
  Ints left, top;
  Floats weights[4];
};

// Reads Channels channels with any strides.
template <class T, int Channels>
class Strided {
 public:
  using Pixel = T;
  static constexpr int L = kLanes<float>, kChannels = Channels;

  Strided(const Tensor& images, const Tensor& patches)
      : channel_(images.stride[1]),
        down_(images.size[2] > 1 ? images.stride[2] : 0),
        right_(images.size[3] > 1 ? images.stride[3] : 0),
        out_channel_(patches.stride[1]),
        out_right_(patches.stride[3]) {}

  void prepare(Sites&) const {}

  __attribute__((always_inline)) void read(const Pixel* image, const Sites& sites,
                                           Floats (&values)[Channels][4]) const {
    // Integers are converted a vector at a time.
    std::conditional_t<sizeof(Pixel) == 1, int32_t, float> fetched[Channels][4][L];
    for (int i = 0; i < L; ++i) {
      const Pixel* corner = image + sites.top[i] * down_ + sites.left[i] * right_;
      for (int c = 0; c < Channels; ++c, corner += channel_) {
        for (int t = 0; t < 4; ++t) fetched[c][t][i] = corner[t / 2 * down_ + t % 2 * right_];
      }
    }
    for (int c = 0; c < Channels; ++c) {
      for (int t = 0; t < 4; ++t) values[c][t] = convert<Floats>(load(fetched[c][t]));
    }
  }

  __attribute__((always_inline)) void write(const Floats (&means)[Channels], Pixel* out,
                                            int count) const {
    for (int c = 0; c < Channels; ++c, out += out_channel_) {
      for (int i = 0; i < count; ++i) out[i * out_right_] = Pixel(means[c][i]);
    }
  }

 protected:
  const int64_t channel_, down_, right_, out_channel_, out_right_;
};

// Reads float32 pixels two values at a time: from planes, or Packed channels that lie together.
template <int Channels, bool Packed>
class FloatPairs : public Strided<float, Channels> {
 public:
  using Strided<float, Channels>::Strided;

  static bool suits(const Tensor& images) {
    return images.stride[3] == kStep && (!Packed || images.stride[1] == 1) &&
           fits_gather(images, sizeof(float));
  }

  // Replaces `left` with the byte offset of the up-left pixel.
  void prepare(Sites& sites) const {
    sites.left = (sites.top * int32_t(this->down_) + sites.left * kStep) * int32_t(sizeof(float));
  }

  __attribute__((always_inline)) void read(const float* image, const Sites& sites,
                                           Floats (&values)[Channels][4]) const {
    HANDROT_UNROLL
    for (int c = 0; c < Channels; c += kStep) {
      gather_neighbours<kStep>(image + c * this->channel_, this->down_, sites.left, values + c);
    }
  }

 private:
  static constexpr int kStep = Packed ? Channels : 1;
};

}  // namespace handrot::HANDROT_ISA
