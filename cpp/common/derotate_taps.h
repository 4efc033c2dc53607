// `T` and `Int` are a float and an integer type, or vectors of them with lanes of equal width.
#pragma once

#include "portable.h"

namespace handrot {

// The four input cells behind one output cell: up-left, up-right, down-left, down-right.
template <class T, class Int = int32_t>
struct Taps {
  Int cell[4];  // y * width + x, or -1 outside the map
  T weight[4];
};

// The derivatives of Taps::weight with respect to the direction.
template <class T>
struct TapSlopes {
  T by_cosine[4], by_sine[4];
};

template <class T, class Int>
struct AxisTaps {
  Int cell[2];  // negative outside
  T weight[2];
};

// In `mean` mode a position on a cell's centre has that cell as both neighbours, so that quarter
// turns move cells without blurring them. A position that is not finite gets NaN weights.
template <class T, class Int>
HANDROT_INLINE AxisTaps<T, Int> axis_taps(T position, Int extent, bool mean) {
  const T on_centre = T{} + (mean ? 1e-4f : 0.0f);
  const T near = clamp(position, T{} - 2, convert<T>(extent + 1));
  const Int truncated = convert<Int>(near + on_centre), outside = Int{} - 1;
  const Int first = convert<T>(truncated) > near + on_centre ? truncated - 1 : truncated;
  const T fraction = near - convert<T>(first);
  const Int second = fraction < on_centre ? first : first + 1;
  const T share = (mean ? T{} + 0.5f : fraction) + position * 0;
  return {{first < extent ? first : outside, second < extent ? second : outside},
          {1 - share, share}};
}

// For output cell (x, y). `slopes` may be null.
template <class T, class Int>
HANDROT_INLINE Taps<T, Int> derotate_taps(Int x, Int y, int32_t width, int32_t height, T cosine,
                                          T sine, bool mean, TapSlopes<T>* slopes = nullptr) {
  const Int columns = Int{} + width, rows = Int{} + height;
  const T centre_x = convert<T>(columns - 1) / 2, centre_y = convert<T>(rows - 1) / 2;
  const T u = convert<T>(x) - centre_x, v = convert<T>(y) - centre_y;
  const AxisTaps<T, Int> across = axis_taps(u * cosine - v * sine + centre_x, columns, mean);
  const AxisTaps<T, Int> down = axis_taps(u * sine + v * cosine + centre_y, rows, mean);
  Taps<T, Int> taps;
  for (int t = 0; t < 4; ++t) {
    const int i = t % 2, j = t / 2;
    taps.cell[t] =
        (across.cell[i] | down.cell[j]) < 0 ? Int{} - 1 : down.cell[j] * columns + across.cell[i];
    taps.weight[t] = across.weight[i] * down.weight[j];
    if (!slopes) continue;
    const T by_x = mean ? T{} : (i ? down.weight[j] : -down.weight[j]);
    const T by_y = mean ? T{} : (j ? across.weight[i] : -across.weight[i]);
    slopes->by_cosine[t] = u * by_x + v * by_y;
    slopes->by_sine[t] = u * by_y - v * by_x;
  }
  return taps;
}

}  // namespace handrot
