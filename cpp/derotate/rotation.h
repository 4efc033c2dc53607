// Where derotation reads, and the arithmetic on the four cells there: up-left, up-right, down-left
// and down-right.
#pragma once

#include <type_traits>

#include "../common/derotate_taps.h"
#include "../common/tensor.h"
#include "../simd.h"

#define HANDROT_INLINED __attribute__((always_inline))

namespace handrot::HANDROT_ISA {

template <class T>
using IndexOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using Indices = Vec<IndexOf<T>>;

// The address need not be within any object.
HANDROT_INLINE void prefetch_at(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// Of a vector of output cells.
template <class T>
struct Sites {
  Vec<T> u, v;           // the output cells' offsets from the centre
  Indices<T> left, top;  // from -2 to the map's width and height
  Vec<T> right, below;   // the shares of the second column and row
};

template <class T>
class Rotation {
 public:
  Rotation(const Tensor& maps, const T* direction, bool mean)
      : cosine(direction[0]),
        sine(direction[1]),
        width_(maps.size[3]),
        height_(maps.size[2]),
        mean_(mean) {}

  HANDROT_INLINED void find(Indices<T> x, Indices<T> y, Sites<T>& sites) const {
    const T centre_x = T(width_ - 1) / 2, centre_y = T(height_ - 1) / 2;
    const Vec<T> u = sites.u = convert<Vec<T>>(x) - centre_x;
    const Vec<T> v = sites.v = convert<Vec<T>>(y) - centre_y;
    split(u * cosine - v * sine + centre_x, width_, sites.left, sites.right);
    split(u * sine + v * cosine + centre_y, height_, sites.top, sites.below);
  }

  const T cosine, sine;

 private:
  HANDROT_INLINED void split(Vec<T> position, int32_t extent, Indices<T>& first,
                             Vec<T>& share) const {
    const Indices<T> wider = Indices<T>{} + (extent + 2);
    if (mean_) {
      const auto taps = axis_taps(position, wider, true);
      first = position >= T(extent) ? wider - 2 : taps.cell[0];
      share = taps.cell[0] == taps.cell[1] ? taps.weight[1] * 0 : taps.weight[1];
    } else {
      const auto taps = axis_taps(position, wider, false);
      first = position >= T(extent) ? wider - 2 : taps.cell[0];
      share = taps.weight[1];
    }
  }

  const int32_t width_, height_;
  const bool mean_;
};

// The columns and rows of a vector of cells that follow each other in memory.
template <class T>
class CellWalk {
 public:
  CellWalk(int32_t width, int32_t first)
      : width_(width), step_x_(kLanes<T> % width), step_y_(kLanes<T> / width) {
    for (int i = 0; i < kLanes<T>; ++i) x[i] = (first + i) % width, y[i] = (first + i) / width;
  }

  HANDROT_INLINED void advance() {
    x += step_x_;
    const Indices<T> wrapped = x >= width_;
    x -= wrapped & width_, y += step_y_ - wrapped;
  }

  Indices<T> x{}, y{};

 private:
  const int32_t width_, step_x_, step_y_;
};

template <class V>
HANDROT_INLINE V blend(const V (&cells)[4], const V (&weights)[4]) {
  V sum = cells[0] * weights[0];
  for (int t = 1; t < 4; ++t) sum = multiply_add(cells[t], weights[t], sum);
  return sum;
}

template <class V>
HANDROT_INLINE void find_weights(V right, V below, V (&weights)[4]) {
  for (int t = 0; t < 4; ++t)
    weights[t] = (t % 2 ? right : 1 - right) * (t / 2 ? below : 1 - below);
}

// Sums the gradient with respect to the direction, lane by lane.
template <class T>
class DirectionGradient {
 public:
  using V = Vec<T>;

  HANDROT_INLINED void add(V grad, const V (&cells)[4], V u, V v, V right, V below) {
    const V upper = cells[1] - cells[0], twist = cells[3] - cells[2] - upper;
    const V by_x = grad * multiply_add(twist, below, upper);
    const V by_y = grad * multiply_add(twist, right, cells[2] - cells[0]);
    ux_ = multiply_add(u, by_x, ux_), vx_ = multiply_add(v, by_x, vx_);
    uy_ = multiply_add(u, by_y, uy_), vy_ = multiply_add(v, by_y, vy_);
  }

  // Adds the sums of the first `lanes` lanes.
  HANDROT_INLINED void add_to(T* grad_direction, int lanes = kLanes<T>) const {
    V lane{};
    for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
    grad_direction[0] += sum_lanes(lane < T(lanes) ? ux_ + vy_ : V{});
    grad_direction[1] += sum_lanes(lane < T(lanes) ? uy_ - vx_ : V{});
  }

 private:
  V ux_{}, vx_{}, uy_{}, vy_{};
};

}  // namespace handrot::HANDROT_ISA
