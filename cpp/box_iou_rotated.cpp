#include "box_vectors.h"
#include "buffer.h"
#include "common/iou.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

template <class T>
void pairwise_iou(TensorRef first, TensorRef second, TensorRef iou, int threads) {
  constexpr int L = kLanes<double>;
  const int64_t rows = first.size[0], columns = second.size[0];
  Buffer<RotatedBox> boxes(columns);
  Buffer<Box<Doubles>> envelopes(ceil_div(columns, L));
  envelopes.clear();
  for (int64_t j = 0; j < columns; ++j) {
    boxes[j] = rotated_box(static_cast<const T*>(second.data) + 5 * j);
    set_lane(envelopes[j / L], j % L, envelope(boxes[j]));
  }
  parallel_for(rows, 2.0 * rows * columns, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const RotatedBox box = rotated_box(static_cast<const T*>(first.data) + 5 * i);
      const Box<Doubles> bounds = splat_box(envelope(box));
      T* out = static_cast<T*>(iou.data) + i * columns;
      memset(out, 0, columns * sizeof(T));
      for (int64_t j = 0; j < columns; j += L) {
        for (uint32_t near = overlapping(bounds, envelopes[j / L]); near; near &= near - 1) {
          const int64_t other = j + __builtin_ctz(near);
          out[other] = T(rotated_iou(box, boxes[other]));
        }
      }
    }
  });
}

}  // namespace

void box_iou_rotated(TensorRef first, TensorRef second, TensorRef iou, int threads) {
  (iou.dtype == DType::kFloat64 ? pairwise_iou<double> : pairwise_iou<float>)(first, second, iou,
                                                                              threads);
}

}  // namespace handrot::HANDROT_ISA
