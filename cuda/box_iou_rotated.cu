// A block takes a square of pairs, so that each box's sine and cosine are computed once for many.

#include "common/iou.h"
#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kSide = 64;
constexpr int kThreads = 256;

template <class T>
__global__ void __launch_bounds__(kThreads)
    pairwise_iou(const T* __restrict__ first, int64_t rows, const T* __restrict__ second,
                 int64_t columns, T* __restrict__ iou) {
  __shared__ RotatedBox boxes[2][kSide];
  unsigned tile = blockIdx.x;
  const int64_t left = int64_t(peel(tile, unsigned(ceil_div(columns, kSide)))) * kSide;
  const int64_t top = int64_t(tile) * kSide;
  const int place = threadIdx.x % kSide, part = threadIdx.x / kSide;
  if (part < 2 && (part ? left + place < columns : top + place < rows)) {
    boxes[part][place] =
        rotated_box(part ? second + (left + place) * 5 : first + (top + place) * 5);
  }
  __syncthreads();

  if (left + place >= columns) return;
  const RotatedBox own = boxes[1][place];
  const Box<double> a = envelope(own);
  for (int row = part; row < kSide && top + row < rows; row += kThreads / kSide) {
    const Box<double> b = envelope(boxes[0][row]);
    const bool apart = a.x1 > b.x2 || b.x1 > a.x2 || a.y1 > b.y2 || b.y1 > a.y2;
    iou[(top + row) * columns + left + place] = apart ? 0 : T(rotated_iou(boxes[0][row], own));
  }
}

template <class T>
void launch_pairs(const Queue& queue, TensorRef first, TensorRef second, TensorRef iou) {
  const int64_t rows = iou.size[0], columns = iou.size[1];
  launch("box_iou_rotated", pairwise_iou<T>, queue,
         {ceil_div(rows, kSide) * ceil_div(columns, kSide), kThreads}, data<T>(first), rows,
         data<T>(second), columns, data<T>(iou));
}

}  // namespace

void box_iou_rotated(const Queue& queue, TensorRef first, TensorRef second, TensorRef iou) {
  const auto run = iou.dtype == DType::kFloat32 ? launch_pairs<float> : launch_pairs<double>;
  run(queue, first, second, iou);
}

}  // namespace handrot::gpu
