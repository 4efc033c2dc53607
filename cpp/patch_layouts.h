// How upright_patches reads pixels around a vector of samples, and writes a vector of results.
#pragma once

#include <type_traits>

#include "common/tensor.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {

// The four pixels around each sample: up-left, up-right, down-left, down-right.
struct Sites {
  Ints left, top;
  Floats weights[4];
};

// Reads uint8 pixels whose three channels lie together.
class PackedRgb {
 public:
  using Pixel = uint8_t;
  static constexpr int L = kLanes<float>, kChannels = 3;

  static bool suits(const Tensor& images) {
    return images.dtype == DType::kUInt8 && images.size[1] == 3 && images.stride[1] == 1 &&
           images.stride[3] == 3 && images.size[2] > 1 && images.size[3] > 1 &&
           images.stride[2] >= 2 &&
           images.size[2] * images.stride[2] + 3 * images.size[3] < INT32_MAX &&
           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
  }

  PackedRgb(const Tensor& images, const Tensor&) : row_stride_(images.stride[2]) {}

  // Replaces `left` with the byte offset of the up-left pixel.
  void prepare(Sites& sites) const { sites.left = sites.top * row_stride_ + sites.left * 3; }

  // Eight bytes hold a pair of pixels. The upper pair is read with the two bytes after it and the
  // lower pair with the two before, so neither read leaves the image.
  __attribute__((always_inline)) void read(const Pixel* image, const Sites& sites,
                                           Floats (&values)[3][4]) const {
    const char* upper = reinterpret_cast<const char*>(image);
    const uint32_t* offsets = reinterpret_cast<const uint32_t*>(&sites.left);
    Vec<uint32_t> first[2], second[2], words[4];
    gather_eight_bytes({upper, upper + row_stride_ - 2}, offsets, first);
    gather_eight_bytes({upper, upper + row_stride_ - 2}, offsets + L / 2, second);
    for (int row = 0; row < 2; ++row) {
      words[2 * row] = shuffle<Alternate<0>>(first[row], second[row]);
      words[2 * row + 1] = shuffle<Alternate<1>>(first[row], second[row]);
    }
    const Ints levels[3][4] = {
        {byte_of<0>(words[0]), byte_of<3>(words[0]), byte_of<2>(words[2]), byte_of<1>(words[3])},
        {byte_of<1>(words[0]), byte_of<0>(words[1]), byte_of<3>(words[2]), byte_of<2>(words[3])},
        {byte_of<2>(words[0]), byte_of<1>(words[1]), byte_of<0>(words[3]), byte_of<3>(words[3])}};
    HANDROT_UNROLL
    for (int i = 0; i < 12; ++i) values[i / 4][i % 4] = to_floats(levels[i / 4][i % 4]);
  }

  __attribute__((always_inline)) void write(const Floats (&means)[3], Pixel* out, int count) const {
    const Ints pixels = to_ints(means[0]) | to_ints(means[1]) << 8 | to_ints(means[2]) << 16;
    store_three_bytes_each(out, pixels, count);
  }

 private:
  const int32_t row_stride_;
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
      for (int t = 0; t < 4; ++t) {
        values[c][t] = convert<Floats>(load(fetched[c][t]));
        // A NaN pixel must not reach samples that give it no weight.
        if (sizeof(Pixel) > 1) values[c][t] = sites.weights[t] > 0.0f ? values[c][t] : Floats{};
      }
    }
  }

  __attribute__((always_inline)) void write(const Floats (&means)[Channels], Pixel* out,
                                            int count) const {
    for (int c = 0; c < Channels; ++c, out += out_channel_) {
      for (int i = 0; i < count; ++i) out[i * out_right_] = Pixel(means[c][i]);
    }
  }

 private:
  const int64_t channel_, down_, right_, out_channel_, out_right_;
};

}  // namespace handrot::HANDROT_ISA
