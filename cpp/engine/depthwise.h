// A depthwise convolution, one block at a time. Floats hold its sums exactly, and multiply and add
// them in one instruction.
#pragma once

#include "../buffer.h"
#include "instructions.h"

namespace handrot::HANDROT_ISA {
namespace {

// One block of each of a row's pixels as floats, less their zero, which is mostly 0.
HANDROT_INLINE void widen_row(const uint8_t* from, const Map& map, uint8_t zero, float* to) {
  const auto widen = [&](float subtracted) __attribute__((always_inline)) {
    _Pragma("GCC unroll 2") for (int64_t x = 0; x < map.width; ++x, from += map.channels) {
      for (int i = 0; i < kBlock; i += kFloats) {
        store(to + x * kBlock + i, load_floats(from + i) - subtracted);
      }
    }
  };
  zero ? widen(zero) : widen(0);
}

// Adds one row of the kernel to a tile's sums.
template <int Size, int Stride, int Pixels>
HANDROT_INLINE void add_row(const float* from, const float* taps, Floats (&sums)[Pixels][kParts]) {
  HANDROT_UNROLL
  for (int i = 0; i < kParts; ++i, from += kFloats, taps += kFloats) {
    Floats weights[Size];
    HANDROT_UNROLL
    for (int k = 0; k < Size; ++k) weights[k] = in_register(load(taps + k * kBlock));
    HANDROT_UNROLL
    for (int column = 0; column < (Pixels - 1) * Stride + Size; ++column) {
      const Floats value = in_register(load(from + column * kBlock));
      HANDROT_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        const int k = column - p * Stride;
        if (k >= 0 && k < Size) sums[p][i] = multiply_add(value, weights[k], sums[p][i]);
      }
    }
  }
}

template <int Size, int Stride, int Pixels>
void convolve_blocks(const Convolution& layer, const Map input, const Map output, int64_t top,
                     int64_t bottom) {
  constexpr int kPad = Size / 2;
  // The last `Size` input rows, between columns of padding.
  const int64_t pitch = (round_up(output.width, Pixels) * Stride + Size) * kBlock;
  Buffer<float> ring(Size * pitch);
  ring.clear();
  const auto ring_row = [&](uint64_t y) { return &ring[y % Size * pitch]; };
  const uint8_t zero = layer.zero;

  for (int64_t channel = 0; channel < output.channels; channel += kBlock) {
    const float* const biases = layer.taps + channel * (1 + Size * Size);
    const float* const gains = layer.gains + channel;
    int64_t next = greater<int64_t>(top * Stride - kPad, 0);
    for (int64_t y = top; y < bottom; ++y) {
      const int64_t origin = y * Stride - kPad;
      const int64_t begin = greater<int64_t>(origin, 0), end = lesser(origin + Size, input.height);
      for (; next < end; ++next) {
        widen_row(input.at(next, 0) + channel, input, layer.input_zero,
                  ring_row(next) + kPad * kBlock);
      }
      const float* rows[Size];
      for (int i = 0; i < Size; ++i) rows[i] = ring_row(begin + i);
      const float* const taps = biases + (1 + (begin - origin) * Size) * kBlock;

      for (int64_t x = 0; x < output.width; x += Pixels) {
        Floats sums[Pixels][kParts];
        HANDROT_UNROLL
        for (int p = 0; p < Pixels; ++p) {
          for (int i = 0; i < kParts; ++i) sums[p][i] = load(biases + i * kFloats);
        }
        HANDROT_UNROLL
        for (int row = 0; row < Size; ++row) {
          if (row == end - begin) break;
          add_row<Size, Stride>(rows[row] + x * Stride * kBlock, taps + row * Size * kBlock, sums);
        }
        HANDROT_UNROLL
        for (int p = 0; p < Pixels; ++p) {
          if (x + p == output.width) break;
          for (int i = 0; i < kParts; ++i) sums[p][i] *= load(gains + i * kFloats);
          store_block(output.at(y, x + p) + channel, sums[p], zero);
        }
      }
    }
  }
}

template <int Size, int Stride>
void convolve_tiles(const Convolution& layer, const Map& input, const Map& output, int64_t top,
                    int64_t bottom) {
  // Eight sums hide the latency of a multiplication.
  const auto wide = convolve_blocks<Size, Stride, 8 / kParts>;
  (output.width > 4 ? wide : convolve_blocks<Size, Stride, 4>)(layer, input, output, top, bottom);
}

void depthwise(const Convolution& layer, const Map& input, const Map& output, int64_t top,
               int64_t bottom) {
  const auto small = layer.stride == 1 ? convolve_tiles<3, 1> : convolve_tiles<3, 2>;
  const auto large = layer.stride == 1 ? convolve_tiles<5, 1> : convolve_tiles<5, 2>;
  (layer.size == 3 ? small : large)(layer, input, output, top, bottom);
}

}  // namespace
}  // namespace handrot::HANDROT_ISA
