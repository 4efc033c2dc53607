#pragma once

#include "portable.h"

namespace handrot {

// Scalars or vectors.
template <class T>
struct Box {
  T x1, y1, x2, y2;
};

template <class T>
HANDROT_INLINE T box_area(const Box<T>& box) {
  return (box.x2 - box.x1) * (box.y2 - box.y1);
}

template <class T>
HANDROT_INLINE T box_intersection(const Box<T>& a, const Box<T>& b) {
  return greater(lesser(a.x2, b.x2) - greater(a.x1, b.x1), T{}) *
         greater(lesser(a.y2, b.y2) - greater(a.y1, b.y1), T{});
}

// Rounds as torchvision does, if multiplies and adds are not fused. An empty, reversed or infinite
// box gives 0 or NaN, neither of which exceeds a threshold.
template <class T>
HANDROT_INLINE T box_iou(const Box<T>& a, const Box<T>& b) {
  const T shared = box_intersection(a, b);
  return shared / (box_area(a) + box_area(b) - shared);
}

// The greatest T not above `threshold`: a T exceeds one exactly when it exceeds the other.
template <class T>
HANDROT_INLINE T threshold_as(double threshold) {
  const T nearest = T(lesser(threshold, 2.0));
  return sizeof(T) == 4 && nearest > threshold ? T(nextafterf(float(nearest), -1.0f)) : nearest;
}

struct RotatedBox {
  double x, y, half_width, half_height, cosine, sine;
};

// From cx, cy, w, h, degrees. A box is empty unless it is finite and has positive sides.
template <class T>
HANDROT_INLINE RotatedBox rotated_box(const T* values) {
  const double x = values[0], y = values[1], w = values[2], h = values[3], degrees = values[4];
  if (!(w > 0 && h > 0 && (x + y + w * h + degrees) * 0 == 0)) return {0, 0, 0, 0, 1, 0};
  const double angle = (fabs(degrees) > 360 ? fmod(degrees, 360.0) : degrees) * kRadiansPerDegree;
  return {x, y, w / 2, h / 2, cos(angle), sin(angle)};
}

HANDROT_INLINE double rotated_area(const RotatedBox& box) {
  return 4 * box.half_width * box.half_height;
}

// Widened by more than its rounding error, which matters for slivers far from the origin.
HANDROT_INLINE Box<double> envelope(const RotatedBox& box) {
  const double slack = 1e-15 * (fabs(box.x) + fabs(box.y) + box.half_width + box.half_height);
  const double dx = fabs(box.cosine) * box.half_width + fabs(box.sine) * box.half_height + slack;
  const double dy = fabs(box.sine) * box.half_width + fabs(box.cosine) * box.half_height + slack;
  return {box.x - dx, box.y - dy, box.x + dx, box.y + dy};
}

// The integral of clamp(x, -w, w) dy along the part of an edge where |y| <= h.
HANDROT_INLINE double clamped_edge_integral(double x0, double y0, double x1, double y1, double w,
                                            double h) {
  const double from = clamp(y0, -h, h), to = clamp(y1, -h, h);
  if (from == to) return 0;
  const double slope = (x1 - x0) / (y1 - y0);
  const double start = x0 + (from - y0) * slope, end = x1 + (to - y1) * slope;
  const double low = lesser(start, end), high = greater(start, end);
  const double inner_low = clamp(low, -w, w), inner_high = clamp(high, -w, w);
  const double left = greater(lesser(high, -w) - low, 0.0);
  const double right = greater(high - greater(low, w), 0.0);
  const double inner = inner_high - inner_low, length = left + inner + right;
  const double sum = w * (right - left) + inner * (inner_low + inner_high) / 2;
  return (to - from) * (length > 0 ? sum / length : inner_low);
}

// Clamping one box's outline into the other leaves a path around their intersection, whose area
// Green's theorem gives. Unlike polygon clipping this decides nothing about which edges cross, so
// shared edges and slivers are no special case.
HANDROT_INLINE double rotated_iou(const RotatedBox& a, const RotatedBox& b) {
  const double area_a = rotated_area(a), area_b = rotated_area(b);
  if (!(area_a > 0 && area_b > 0)) return 0;
  const double x = (b.x - a.x) * a.cosine + (b.y - a.y) * a.sine;
  const double y = (b.y - a.y) * a.cosine - (b.x - a.x) * a.sine;
  const bool parallel = a.cosine == b.cosine && a.sine == b.sine;
  const double cosine = parallel ? 1 : a.cosine * b.cosine + a.sine * b.sine;
  const double sine = parallel ? 0 : a.cosine * b.sine - a.sine * b.cosine;
  const double ux = b.half_width * cosine, uy = b.half_width * sine;
  const double vx = -b.half_height * sine, vy = b.half_height * cosine;
  const double xs[4] = {x - ux - vx, x + ux - vx, x + ux + vx, x - ux + vx};
  const double ys[4] = {y - uy - vy, y + uy - vy, y + uy + vy, y - uy + vy};
  double shared = 0;
  for (int i = 0; i < 4; ++i) {
    const int next = (i + 1) % 4;
    shared += clamped_edge_integral(xs[i], ys[i], xs[next], ys[next], a.half_width, a.half_height);
  }
  shared = lesser(shared, lesser(area_a, area_b));
  // Boxes that are apart or only touch leave rounding noise, which must not pass a threshold of 0.
  return shared > 1e-13 * area_a ? lesser(shared / (area_a + area_b - shared), 1.0) : 0;
}

}  // namespace handrot
