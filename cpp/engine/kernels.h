// The 8-bit engine's kernels, built for AVX2 and AVX-512. A byte stands for scale * (byte - zero).
#pragma once

#include "../common/portable.h"

namespace handrot {

constexpr int kBlock = 16;  // channels: every map but a picture has a whole number of blocks
constexpr int kStep = 4;    // inputs that one instruction multiplies for each output channel

// (height, width, channels) bytes of one image.
struct Map {
  uint8_t* data;
  int64_t height, width, channels;

  __attribute__((always_inline)) uint8_t* at(int64_t y, int64_t x) const {
    return data + (y * width + x) * channels;
  }
};

// The weights of a few blocks of output channels, as [step][channel][kStep]. Without VNNI the steps
// come in runs, and before each run's weights stand the 16-bit values that its sums start from.
struct Panel {
  const int8_t* weights;
  const int32_t* runs;  // their lengths, ending in 0
  int blocks;
};

// byte = round(gain * (bias + sum of weight * input)) + zero
struct Convolution {
  int size, stride;  // padded by size / 2
  uint8_t input_zero, zero;
  const float* gains;
  bool vnni;
  // Dense only. The biases allow for the input's zero and for the runs' starting values.
  const Panel* panels;
  const int32_t* biases;
  int64_t steps;
  // Depthwise only: for each block, its biases and then each tap's weights.
  const float* taps;
};

// byte = round(first_gain * first + second_gain * second + offset)
struct Sum {
  float first_gain, second_gain, offset;
};

struct EngineKernels {
  int most_blocks;  // of a panel
  // Each fills the output's rows from `top` to `bottom`.
  void (*dense)(const Convolution&, const Map& input, const Map& output, int64_t top,
                int64_t bottom);
  void (*depthwise)(const Convolution&, const Map& input, const Map& output, int64_t top,
                    int64_t bottom);
  // Counts are whole blocks.
  void (*add)(const Sum&, const uint8_t* first, const uint8_t* second, uint8_t* sum, int64_t count);
  void (*quantise)(const float* values, uint8_t* bytes, int64_t count, float scale, uint8_t zero);
  void (*dequantise)(const uint8_t* bytes, float* values, int64_t count, float scale, uint8_t zero);
};

namespace avx2 {
extern const EngineKernels engine_kernels;
}
namespace avx512 {
extern const EngineKernels engine_kernels;
}

}  // namespace handrot
