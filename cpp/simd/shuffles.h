// Moves values between lanes.
#pragma once

#include <utility>

#include "vectors.h"

namespace handrot::HANDROT_ISA {

template <class Pattern, class V, int... Lane>
HANDROT_INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane, kLanesOf<V>)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(Lane, kLanesOf<V>)...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a followed by b.
template <class Pattern, class V>
HANDROT_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanesOf<V>>());
}

// Lanes First, First + 2, ...
template <int First>
struct Alternate {
  static constexpr int source(int lane, int) { return 2 * lane + First; }
};

// Lanes Count, Count + 1, ...
template <int Count>
struct Advance {
  static constexpr int source(int lane, int) { return lane + Count; }
};

// The first or second of each two runs of Run lanes, from a and b by turns.
template <int Run, bool Second>
struct Runs {
  static constexpr int source(int lane, int lanes) {
    return (lane & Run ? lanes + lane - Run : lane) + (Second ? Run : 0);
  }
};

template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE void transpose(V (&rows)[kLanesOf<V>]) {
  HANDROT_UNROLL
  for (int i = 0; i < kLanesOf<V>; ++i) {
    if (i & Run) continue;
    const V a = rows[i], b = rows[i + Run];
    rows[i] = shuffle<Runs<Run, false>>(a, b);
    rows[i + Run] = shuffle<Runs<Run, true>>(a, b);
  }
  if constexpr (Run > 1) transpose<V, Run / 2>(rows);
}

template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE auto sum_lanes(V value) {
  value += shuffle<Runs<Run, true>>(value, value);
  if constexpr (Run > 1) {
    return sum_lanes<V, Run / 2>(value);
  } else {
    return +value[0];
  }
}

// Lane i of the result is the sum of the lanes of rows[i]. Overwrites `rows`.
template <class V, int Run = kLanesOf<V> / 2>
HANDROT_INLINE V sum_each(V* rows) {
  HANDROT_UNROLL
  for (int i = 0; i < Run; ++i) {
    const V a = rows[i], b = rows[i + Run];
    rows[i] = shuffle<Runs<Run, false>>(a, b) + shuffle<Runs<Run, true>>(a, b);
  }
  if constexpr (Run > 1) return sum_each<V, Run / 2>(rows);
  return rows[0];
}

}  // namespace handrot::HANDROT_ISA
