// RGB bytes as (max(R, B), G, min(R, B)). Red's partner lies two bytes on and blue's two bytes
// back, so shifted loads pair them without a shuffle.

#include "kernels.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {
namespace {

using Bytes = Vec<uint8_t>;
constexpr int kChannels = 3;
constexpr int kBlock = kChannels * kVectorBytes;

void fold_pixels(const uint8_t* from, uint8_t* to, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i += kChannels) {
    to[i] = greater(from[i], from[i + 2]);
    to[i + 1] = from[i + 1];
    to[i + 2] = lesser(from[i], from[i + 2]);
  }
}

}  // namespace

void fold_red_blue(TensorRef pixels, TensorRef folded, int) {
  const auto* from = static_cast<const uint8_t*>(pixels.data);
  auto* to = static_cast<uint8_t*>(folded.data);
  const int64_t length = pixels.size[0];
  uint8_t is_red[kBlock], is_not_blue[kBlock];
  for (int i = 0; i < kBlock; ++i) {
    is_red[i] = i % kChannels == 0 ? 255 : 0;
    is_not_blue[i] = i % kChannels == 2 ? 0 : 255;
  }

  // The shifted loads would leave the array at its first and last pixel.
  int64_t start = kChannels;
  fold_pixels(from, to, 0, start);
  for (; start + kBlock < length; start += kBlock) {
    HANDROT_UNROLL
    for (int i = 0; i < kBlock; i += kVectorBytes) {
      const uint8_t* here = from + start + i;
      const Bytes raised = greater(load(here), load(here + 2) & load(is_red + i));
      store(to + start + i, lesser(raised, load(here - 2) | load(is_not_blue + i)));
    }
  }
  fold_pixels(from, to, start, length);
}

}  // namespace handrot::HANDROT_ISA
