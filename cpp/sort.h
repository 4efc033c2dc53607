// A stable sort of indices by unsigned keys, in linear time.
#pragma once

#include "buffer.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {

// Keys that rise with the value. Zeros of either sign are equal; NaN is not allowed.
HANDROT_INLINE uint32_t rising_key(float value) {
  value += 0.0f;
  const auto bits = load_as<uint32_t>(&value);
  return bits ^ (-(bits >> 31) | 1u << 31);
}

HANDROT_INLINE uint64_t rising_key(double value) {
  value += 0.0;
  const auto bits = load_as<uint64_t>(&value);
  return bits ^ (-(bits >> 63) | uint64_t(1) << 63);
}

constexpr int kMostSortedByCounting = 12 * kLanes<uint32_t>;

// Each item's place is the number of items before it: quadratic, but without branches or set-up.
template <class KeyOf>
static void sort_by_counting(int32_t* items, int count, const KeyOf& key_of) {
  constexpr int L = kLanes<uint32_t>;
  uint32_t keys[kMostSortedByCounting] = {};
  int32_t unsorted[kMostSortedByCounting];
  for (int i = 0; i < count; ++i) keys[i] = key_of(unsorted[i] = items[i]);
  for (int first = 0; first < count; first += L) {
    const Vec<uint32_t> mine = load(keys + first);
    const int last = lesser(first + L, count);
    Ints place{};
    for (int j = 0; j < first; ++j) place = keys[j] <= mine ? place + 1 : place;
    for (int j = first; j < last; ++j)
      place -= (keys[j] < mine) | ((keys[j] == mine) & (lane_numbers() > j - first));
    for (int j = last; j < count; ++j) place = keys[j] < mine ? place + 1 : place;
    for (int j = first; j < last; ++j) items[place[j - first]] = unsorted[j];
  }
}

template <class KeyOf>
static void stable_sort(int32_t* items, int64_t count, const KeyOf& key_of) {
  using Key = decltype(key_of(0));
  if (count < 2) return;
  if constexpr (sizeof(Key) == 4) {
    if (count <= kMostSortedByCounting) return sort_by_counting(items, count, key_of);
  }
  struct Entry {
    Key key;
    int32_t item;
  };
  constexpr int kDigits = sizeof(Key);
  Buffer<Entry> entries(2 * count);
  Entry *from = entries.data(), *to = from + count;
  uint32_t starts[kDigits][256] = {};
  for (int64_t i = 0; i < count; ++i) {
    const Key key = key_of(items[i]);
    from[i] = {key, items[i]};
    for (int digit = 0; digit < kDigits; ++digit) ++starts[digit][key >> 8 * digit & 255];
  }
  for (int digit = 0; digit < kDigits; ++digit) {
    uint32_t* start = starts[digit];
    if (start[from[0].key >> 8 * digit & 255] == count) continue;
    for (uint32_t value = 0, total = 0; value < 256; ++value) {
      const uint32_t size = start[value];
      start[value] = total;
      total += size;
    }
    for (int64_t i = 0; i < count; ++i) to[start[from[i].key >> 8 * digit & 255]++] = from[i];
    Entry* sorted = to;
    to = from;
    from = sorted;
  }
  for (int64_t i = 0; i < count; ++i) items[i] = from[i].item;
}

}  // namespace handrot::HANDROT_ISA
