#pragma once

#include "portable.h"

namespace handrot {

// The four input cells behind one output cell: up-left, up-right, down-left, down-right.
template <class T>
struct Taps {
  int32_t cell[4];  // y * width + x, or -1 outside the map
  T weight[4];
};

// The derivatives of Taps::weight with respect to the direction.
template <class T>
struct TapSlopes {
  T by_cosine[4], by_sine[4];
};

template <class T>
struct AxisTaps {
  int32_t cell[2];
  T weight[2];
};

// In `mean` mode a position on a cell's centre has that cell as both neighbours, so that quarter
// turns move cells without blurring them. A position that is not finite gets NaN weights.
template <class T>
HANDROT_INLINE AxisTaps<T> axis_taps(T position, int32_t extent, bool mean) {
  const T on_centre = mean ? T(1e-4) : T(0);
  const T near = clamp(position, T(-2), T(extent) + 1);
  int32_t first = int32_t(near + on_centre);
  first -= T(first) > near + on_centre;
  const T fraction = near - T(first);
  const int32_t second = first + !(mean && fraction < on_centre);
  const T share = (mean ? T(0.5) : fraction) + position * 0;
  return {{first >= 0 && first < extent ? first : -1, second >= 0 && second < extent ? second : -1},
          {1 - share, share}};
}

// For output cell (x, y). `slopes` may be null.
template <class T>
HANDROT_INLINE Taps<T> derotate_taps(int32_t x, int32_t y, int32_t width, int32_t height, T cosine,
                                     T sine, bool mean, TapSlopes<T>* slopes = nullptr) {
  const T centre_x = T(width - 1) / 2, centre_y = T(height - 1) / 2;
  const T u = T(x) - centre_x, v = T(y) - centre_y;
  const AxisTaps<T> across = axis_taps(u * cosine - v * sine + centre_x, width, mean);
  const AxisTaps<T> down = axis_taps(u * sine + v * cosine + centre_y, height, mean);
  Taps<T> taps;
  for (int t = 0; t < 4; ++t) {
    const int i = t % 2, j = t / 2;
    taps.cell[t] = (across.cell[i] | down.cell[j]) < 0 ? -1 : down.cell[j] * width + across.cell[i];
    taps.weight[t] = across.weight[i] * down.weight[j];
    if (!slopes) continue;
    const T by_x = mean ? 0 : (i ? down.weight[j] : -down.weight[j]);
    const T by_y = mean ? 0 : (j ? across.weight[i] : -across.weight[i]);
    slopes->by_cosine[t] = u * by_x + v * by_y;
    slopes->by_sine[t] = u * by_y - v * by_x;
  }
  return taps;
}

}  // namespace handrot
