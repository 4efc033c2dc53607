// The CUDA kernels' launchers. They take what their namesakes in cpp/kernels.h take, unless said
// here. Each only enqueues work, so a CUDA graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include <functional>

#include "common/tensor.h"

namespace handrot::gpu {

// Where a launcher's work goes. Scratch memory comes from torch's allocator, which knows about
// streams and graph capture, and lasts until the work is done.
struct Queue {
  cudaStream_t stream;
  std::function<void*(size_t bytes)> allocate;

  template <class T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(allocate(sizeof(T) * count));
  }
};

using TensorRef = const Tensor&;

// Throws std::runtime_error unless `status` is success.
void check(cudaError_t status, const char* doing);

void hog(const Queue&, TensorRef images, TensorRef features, int64_t cell_size, bool dalal_triggs);

// features: contiguous.
void score_windows(const Queue&, TensorRef features, TensorRef weights, TensorRef bias,
                   TensorRef scores);

// boxes: (B, N, 4 or 5). scores, groups: (B, N). order: int64 (B, N), indices by falling score.
// Fills kept, (B, room), with -1 after each list's last index, and the int64 counts, (B,).
void nms(const Queue&, TensorRef boxes, TensorRef scores, TensorRef groups, TensorRef order,
         TensorRef kept, TensorRef counts, double iou_threshold);

void box_iou_rotated(const Queue&, TensorRef first, TensorRef second, TensorRef iou);

// In both, the maps may also be float16 or bfloat16, with a float32 direction.
void derotate(const Queue&, TensorRef features, TensorRef direction, TensorRef upright, bool mean);
void derotate_backward(const Queue&, TensorRef grad, TensorRef features, TensorRef direction,
                       TensorRef grad_features, TensorRef grad_direction, bool mean);

// A box whose image_index is out of range gives a patch of fill: raising would need to synchronise.
void upright_patches(const Queue&, TensorRef images, TensorRef boxes, TensorRef image_index,
                     TensorRef patches, float fill);

// The last two serve only the detector, which passes valid arguments.

// images: uint8 (N, 3, H, W), any strides. canvases: uint8 (N, h, w, 3), which get the images at
// `height` x `width` from (top, left) on, then `fill`. A pixel averages `samples` squared samples.
void resize(const Queue&, TensorRef images, TensorRef canvases, int height, int width, int top,
            int left, int samples, int fill);

// All float32 or all float16. maps, result: (N, H, W, C), with C a multiple of 4. weights:
// (k, k, C), for k of 3 or 5. The maps are padded by k / 2, and the stride is 1 or 2.
void depthwise(const Queue&, TensorRef maps, TensorRef weights, TensorRef bias, TensorRef result,
               int stride, bool rectified);

}  // namespace handrot::gpu
