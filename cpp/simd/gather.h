// Reads the 2x2 neighbours of a vector of samples, with one eight-byte load for each row of two.
// Separate loads beat the gather instructions on most CPUs.
#pragma once

#include "../common/tensor.h"
#include "shuffles.h"

namespace handrot::HANDROT_ISA {

using Words = Vec<uint32_t>;

// Whether maps have 2x2 cells, and 32-bit byte offsets reach all of one map's.
HANDROT_INLINE bool fits_gather(const Tensor& maps, int64_t element_bytes) {
  const int64_t reach = maps.size[2] * maps.stride[2] + maps.size[3] * maps.stride[3];
  return maps.size[2] > 1 && maps.size[3] > 1 && reach < INT32_MAX / element_bytes;
}

// Reads at the first two of every four byte offsets.
HANDROT_INLINE Words gather_every_other_pair(const void* base, const uint32_t* offsets) {
  const auto read = [&](int i) {
    const uint32_t offset = load_as<uint32_t>(offsets + i / 2 * 4 + i % 2);
    return load_as<int64_t>(static_cast<const char*>(base) + offset);
  };
#if defined(__AVX512F__)
  __m512i result = _mm512_set1_epi64(read(0));
  HANDROT_UNROLL
  for (int i = 1; i < 8; ++i) result = _mm512_mask_set1_epi64(result, 1 << i, read(i));
  return Words(result);
#elif defined(__AVX2__)
  const auto lanes = [&](int i) { return _mm256_set1_epi64x(read(i)); };
  return Words(_mm256_blend_epi32(_mm256_blend_epi32(lanes(0), lanes(1), 0x0c),
                                  _mm256_blend_epi32(lanes(2), lanes(3), 0xc0), 0xf0));
#else
  return Words(Vec<int64_t>{read(0), read(1)});
#endif
}

// The low or high half of each 64-bit lane: two from a and two from b, by turns.
template <int Half>
struct Halves {
  static constexpr int source(int lane, int lanes) {
    return (lane & 2 ? lanes : 0) + (lane & ~3) + lane % 2 * 2 + Half;
  }
};

// Lane i of halves[0] and halves[1] gets the eight bytes at byte offsets[i], after `arrange` has
// moved them about within their 64-bit lanes.
template <class Arrange>
HANDROT_INLINE void gather_halves(const void* base, const Ints& offsets, Words (&halves)[2],
                                  Arrange arrange) {
  const uint32_t* each = reinterpret_cast<const uint32_t*>(&offsets);
  // As floats, each of these shuffles is one instruction.
  const auto a = Floats(arrange(gather_every_other_pair(base, each)));
  const auto b = Floats(arrange(gather_every_other_pair(base, each + 2)));
  halves[0] = Words(shuffle<Halves<0>>(a, b));
  halves[1] = Words(shuffle<Halves<1>>(a, b));
}

// For each of Packed channels that lie together: the up-left cells, which are at byte `offsets`,
// then the up-right, down-left and down-right ones.
template <int Packed>
HANDROT_INLINE void gather_neighbours(const float* map, int64_t row_stride, const Ints& offsets,
                                      Floats (*cells)[4]) {
  HANDROT_UNROLL
  for (int i = 0; i < 2 * Packed; ++i) {
    const int row = i / Packed, first = i % Packed * 2;
    Words halves[2];
    gather_halves(map + row * row_stride + first, offsets, halves, [](Words same) { return same; });
    for (int j = first; j < first + 2; ++j) {
      cells[j % Packed][2 * row + j / Packed] = Floats(halves[j % 2]);
    }
  }
}

}  // namespace handrot::HANDROT_ISA
