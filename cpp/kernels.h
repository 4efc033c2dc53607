// The CPU kernels. Each source file is compiled once per instruction set, into that set's
// namespace. Python has validated the arguments, none is empty, and by default all are contiguous.
#pragma once

#include "common/tensor.h"

namespace handrot {

using TensorRef = const Tensor&;

// images: uint8 or float32 (N, C, H, W), any strides. features: float32 (N, 31 or 36, h, w).
using HogKernel = void(TensorRef images, TensorRef features, int64_t cell_size, bool dalal_triggs,
                       int threads);

// All float32 or all float64. features: (N, C, H, W), any strides.
using ScoreWindowsKernel = void(TensorRef features, TensorRef weights, TensorRef bias,
                                TensorRef scores, int threads);

// boxes: (N, 4), or (N, 5) for rotated ones. They and scores are each float32 or float64. groups:
// int64 or None. Fills the int64 `kept` at most, and returns how many indices it wrote.
using NmsKernel = int64_t(TensorRef boxes, TensorRef scores, TensorRef groups, TensorRef kept,
                          double iou_threshold, int threads);

// All float32 or all float64.
using BoxIouRotatedKernel = void(TensorRef first, TensorRef second, TensorRef iou, int threads);

// All float32 or all float64. The maps are all contiguous or all channels-last.
using DerotateKernel = void(TensorRef features, TensorRef direction, TensorRef upright, bool mean,
                            int threads);

// grad_features arrives uninitialised. grad_direction arrives zeroed, or is None if not wanted.
using DerotateBackwardKernel = void(TensorRef grad, TensorRef features, TensorRef direction,
                                    TensorRef grad_features, TensorRef grad_direction, bool mean,
                                    int threads);

// images: uint8 or float32 (B, C, H, W), any strides. boxes: float32. image_index: int64, whose
// values are not yet checked, or None. patches: contiguous or channels-last. fill: in pixel values.
using UprightPatchesKernel = void(TensorRef images, TensorRef boxes, TensorRef image_index,
                                  TensorRef patches, float fill, int threads);

// Both uint8 (H, W); the rows of `source` may lie apart. scale: 0.5 or more.
using GreyLevelKernel = void(TensorRef source, TensorRef level, double scale, int64_t margin,
                             int threads);

// Both uint8. image: (1, 3, H, W), channels-last within each row. canvas: (1, h, w, 3), which gets
// the image at `height` x `width` from `top` and `left` on, and `fill` past it. samples: 1, 2 or 4.
using ResizeKernel = void(TensorRef image, TensorRef canvas, int height, int width, int top,
                          int left, int samples, int fill, int threads);

// Both uint8 (3 N,), and apart in memory.
using FoldRedBlueKernel = void(TensorRef pixels, TensorRef folded, int threads);

// For the HOG cascade; all float32. features: (1, C, H, W). weights: (1, C, h, w), w > 1. coarse:
// the scores (1, 1, H', W') an octave up. Fills rows of column, row and score, and returns how
// many.
using ScoreSurvivorsKernel = int64_t(TensorRef features, TensorRef weights, TensorRef bias,
                                     TensorRef coarse, TensorRef peaks, float coarse_threshold,
                                     float threshold, int threads);

#define HANDROT_KERNELS(X)                     \
  X(HogKernel, hog)                            \
  X(ScoreWindowsKernel, score_windows)         \
  X(GreyLevelKernel, grey_level)               \
  X(ScoreSurvivorsKernel, score_survivors)     \
  X(FoldRedBlueKernel, fold_red_blue)          \
  X(ResizeKernel, resize)                      \
  X(NmsKernel, nms)                            \
  X(BoxIouRotatedKernel, box_iou_rotated)      \
  X(DerotateKernel, derotate)                  \
  X(DerotateBackwardKernel, derotate_backward) \
  X(UprightPatchesKernel, upright_patches)

#define HANDROT_DECLARE(Signature, name) \
  namespace base {                       \
  Signature name;                        \
  }                                      \
  namespace avx2 {                       \
  Signature name;                        \
  }                                      \
  namespace avx512 {                     \
  Signature name;                        \
  }
HANDROT_KERNELS(HANDROT_DECLARE)
#undef HANDROT_DECLARE

}  // namespace handrot
