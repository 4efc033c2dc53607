// A box in each lane. An unused lane is all zeros, which overlaps nothing.
#pragma once

#include "common/iou.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {

template <class T>
HANDROT_INLINE Box<Vec<T>> splat_box(const Box<T>& box) {
  return {splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)};
}

template <class V, class T>
HANDROT_INLINE void set_lane(Box<V>& boxes, int lane, const Box<T>& box) {
  boxes.x1[lane] = box.x1;
  boxes.y1[lane] = box.y1;
  boxes.x2[lane] = box.x2;
  boxes.y2[lane] = box.y2;
}

// A bit for each lane in which the boxes share some area.
template <class V>
HANDROT_INLINE uint32_t overlapping(const Box<V>& a, const Box<V>& b) {
  return greater_bits(lesser(a.x2, b.x2), greater(a.x1, b.x1)) &
         greater_bits(lesser(a.y2, b.y2), greater(a.y1, b.y1));
}

}  // namespace handrot::HANDROT_ISA
