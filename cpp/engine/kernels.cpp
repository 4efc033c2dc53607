#include "dense.h"
#include "depthwise.h"

namespace handrot::HANDROT_ISA {
namespace {

template <class Value>
HANDROT_INLINE void fill_blocks(uint8_t* to, int64_t count, uint8_t zero, const Value& value_at) {
  for (int64_t start = 0; start < count; start += kBlock) {
    Floats values[kParts];
    for (int i = 0; i < kParts; ++i) values[i] = value_at(start + i * kFloats);
    store_block(to + start, values, zero);
  }
}

void add(const Sum& layer, const uint8_t* first, const uint8_t* second, uint8_t* sum,
         int64_t count) {
  const Floats a = splat(layer.first_gain), b = splat(layer.second_gain), c = splat(layer.offset);
  fill_blocks(sum, count, 0, [=](int64_t i) {
    return multiply_add(load_floats(first + i), a, multiply_add(load_floats(second + i), b, c));
  });
}

void quantise(const float* values, uint8_t* bytes, int64_t count, float scale, uint8_t zero) {
  fill_blocks(bytes, count, zero,
              [=](int64_t i) { return lesser(load(values + i) / scale, splat(255.0f)); });
}

void dequantise(const uint8_t* bytes, float* values, int64_t count, float scale, uint8_t zero) {
  for (int64_t i = 0; i < count; i += kFloats) {
    store(values + i, (load_floats(bytes + i) - float(zero)) * scale);
  }
}

}  // namespace

const EngineKernels engine_kernels{kMostBlocks, dense, depthwise, add, quantise, dequantise};

}  // namespace handrot::HANDROT_ISA
