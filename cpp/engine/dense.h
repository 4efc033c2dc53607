// A dense convolution, as a product of pixels' rows of inputs with panels of weights.
#pragma once

#include "../buffer.h"
#include "instructions.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int kMostBlocks = kVectorBytes == 64 ? 4 : 1;
constexpr int kTilePixels = 6;
constexpr int kBandPixels = 8 * kTilePixels;  // their inputs stay in the first cache

struct Product {
  const uint8_t* inputs;
  int64_t input_pitch;
  uint8_t* outputs;
  int64_t output_pitch;
  const int32_t* biases;
  const float* gains;
};

// Calls `update(pixel, vector, bytes, weights)` for one step of a tile.
template <int Pixels, int Vectors, class Update>
HANDROT_INLINE void for_step(const uint8_t* inputs, int64_t pitch, const int8_t* weights,
                             const Update& update) {
  Ints loaded[Vectors];
  HANDROT_UNROLL
  for (int v = 0; v < Vectors; ++v)
    loaded[v] = in_register(load_as<Ints>(weights + v * kVectorBytes));
  HANDROT_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    const Ints bytes = splat(load_as<int32_t>(inputs + p * pitch));
    HANDROT_UNROLL
    for (int v = 0; v < Vectors; ++v) update(p, v, bytes, loaded[v]);
  }
}

#define HANDROT_FOR_TILE(p, v) \
  HANDROT_UNROLL for (int p = 0; p < Pixels; ++p) HANDROT_UNROLL for (int v = 0; v < Vectors; ++v)

// Multiplying is the bottleneck, and widening a sum takes a multiplication too. So sums stay in 16
// bits for a whole run, which the packing has cut short enough that no input can overflow them.
template <int Pixels, int Vectors>
HANDROT_INLINE void add_runs(const Panel& panel, const uint8_t* inputs, int64_t pitch,
                             Ints (&sums)[Pixels][Vectors]) {
  constexpr int kStepBytes = Vectors * kVectorBytes;
  const int8_t* weights = panel.weights;
  for (const int32_t* run = panel.runs; *run; ++run) {
    asm volatile("" : "+m"(sums));  // leaves the registers to the short sums
    Shorts shorts[Pixels][Vectors];
    HANDROT_FOR_TILE(p, v) shorts[p][v] = load_as<Shorts>(weights + v * kVectorBytes);
    weights += kStepBytes;
    const uint8_t* const end = inputs + *run * kStep;
    do {
      for_step<Pixels, Vectors>(inputs, pitch, weights, [&](int p, int v, Ints bytes, Ints own) {
        shorts[p][v] = add_wrapping(shorts[p][v], products_by_twos(bytes, own));
        asm volatile("" : "+v"(shorts[p][v]));  // in this order, one spare register is enough
      });
      weights += kStepBytes;
    } while ((inputs += kStep) != end);
    HANDROT_FOR_TILE(p, v) sums[p][v] += multiply_pairs(shorts[p][v], splat<int16_t>(1));
  }
}

template <bool Vnni, int Blocks, int Pixels>
void multiply(const Convolution& layer, const Panel& panel, Product product, int64_t count) {
  constexpr int Vectors = Blocks * kParts;
  for (; count >= Pixels; count -= Pixels) {
    Ints sums[Pixels][Vectors];
    HANDROT_FOR_TILE(p, v) sums[p][v] = load(product.biases + v * kFloats);
    if constexpr (Vnni) {
      for (int64_t step = 0; step < layer.steps; ++step) {
        for_step<Pixels, Vectors>(product.inputs + step * kStep, product.input_pitch,
                                  panel.weights + step * Vectors * kVectorBytes,
                                  [&](int p, int v, Ints bytes, Ints own) {
                                    sums[p][v] = add_products_by_fours(sums[p][v], bytes, own);
                                  });
      }
    } else {
      add_runs(panel, product.inputs, product.input_pitch, sums);
    }
    uint8_t zero = layer.zero;
    asm volatile("" : "+r"(zero));  // or vectors made of it would hold registers through the steps
    HANDROT_UNROLL
    for (int block = 0; block < Blocks; ++block) {
      Floats gains[kParts], values[kParts];
      for (int i = 0; i < kParts; ++i)
        gains[i] = load(product.gains + block * kBlock + i * kFloats);
      HANDROT_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        for (int i = 0; i < kParts; ++i)
          values[i] = to_floats(sums[p][block * kParts + i]) * gains[i];
        store_block(product.outputs + p * product.output_pitch + block * kBlock, values, zero);
      }
    }
    product.inputs += Pixels * product.input_pitch;
    product.outputs += Pixels * product.output_pitch;
  }
  if constexpr (Pixels > 1) {
    if (count) multiply<Vnni, Blocks, Pixels - 1>(layer, panel, product, count);
  }
}

template <bool Vnni, int Blocks = kMostBlocks>
void multiply_panel(const Convolution& layer, const Panel& panel, const Product& product,
                    int64_t count) {
  if constexpr (Blocks > 1) {
    if (panel.blocks < Blocks)
      return multiply_panel<Vnni, Blocks - 1>(layer, panel, product, count);
  }
  multiply<Vnni, Blocks, kTilePixels>(layer, panel, product, count);
}

// Copies a window's three rows of `span` bytes in whole pieces, each over the end of the last.
template <class Piece>
void copy_windows(const uint8_t* from, int64_t step, int64_t line, int64_t span, uint8_t* to,
                  int64_t pitch, int64_t count) {
  for (; count--; from += step, to += pitch) {
    HANDROT_UNROLL
    for (int row = 0; row < 3; ++row) {
      int64_t i = 0;
      do {
        store(to + row * span + i, in_register(load_as<Piece>(from + row * line + i)));
      } while ((i += sizeof(Piece)) < span);
    }
  }
}

void copy_padded_window(const Map& input, int64_t top, int64_t left, uint8_t zero, uint8_t* to) {
  const int64_t begin = greater<int64_t>(left, 0), end = lesser(left + 3, input.width);
  memset(to, zero, 9 * input.channels);
  for (int64_t y = greater<int64_t>(top, 0); y < lesser(top + 3, input.height); ++y) {
    memcpy(to + (3 * (y - top) + begin - left) * input.channels, input.at(y, begin),
           (end - begin) * input.channels);
  }
}

// Writes each output pixel's 3x3 inputs as one row. May write up to a block past the last row.
void gather_windows(const Convolution& layer, const Map& input, int64_t width, int64_t first,
                    int64_t count, uint8_t* rows) {
  const int64_t span = 3 * input.channels, pitch = layer.steps * kStep, stride = layer.stride;
  const int64_t read_pixels = ceil_div(round_up(span, kBlock), input.channels);
  const auto copy = span % 32 ? copy_windows<__m128i> : copy_windows<__m256i>;
  for (int64_t y = first / width, x = first % width; count;) {
    const int64_t top = y * stride - 1, left = x * stride - 1;
    // In the last row, a piece must not reach past the input's end.
    const int64_t reach = top + 3 == input.height ? read_pixels : 3;
    int64_t done = 1;
    if (top < 0 || top + 3 > input.height || left < 0 || left + reach > input.width) {
      copy_padded_window(input, top, left, layer.input_zero, rows);
    } else {
      done = lesser(count, ((input.width - reach - left) >> (stride - 1)) + 1);
      copy(input.at(top, left), stride * input.channels, input.width * input.channels, span, rows,
           pitch, done);
    }
    count -= done, rows += done * pitch, x += done;
    if (x == width) x = 0, ++y;
  }
}

void dense(const Convolution& layer, const Map& input, const Map& output, int64_t top,
           int64_t bottom) {
  const bool gathers = layer.size > 1;
  const int64_t pitch = gathers ? layer.steps * kStep : input.channels;
  const Buffer<uint8_t> windows(gathers * (kBandPixels * pitch + kBlock));
  for (int64_t first = top * output.width; first < bottom * output.width; first += kBandPixels) {
    const int64_t count = lesser<int64_t>(kBandPixels, bottom * output.width - first);
    if (gathers) gather_windows(layer, input, output.width, first, count, windows.data());
    const uint8_t* inputs = gathers ? windows.data() : input.at(0, first);
    const Panel* panel = layer.panels;
    for (int64_t channel = 0; channel < output.channels; channel += panel++->blocks * kBlock) {
      const Product product{inputs,
                            pitch,
                            output.at(0, first) + channel,
                            output.channels,
                            layer.biases + channel,
                            layer.gains + channel};
      (layer.vnni ? multiply_panel<true> : multiply_panel<false>)(layer, *panel, product, count);
    }
  }
}

}  // namespace
}  // namespace handrot::HANDROT_ISA
