#pragma once

#include <cstdint>
#include <cstring>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;

  __nv_bfloat16(float value) {
    uint32_t word;
    std::memcpy(&word, &value, sizeof word);
    const uint32_t nearest_even = (word + 0x7fff + (word >> 16 & 1)) >> 16;
    bits = value == value ? nearest_even : 0x7fff;
  }

  operator float() const {
    const uint32_t word = uint32_t(bits) << 16;
    float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }

  uint16_t bits;
};
