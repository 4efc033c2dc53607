#pragma once

#include "portable.h"

namespace handrot {

enum class DType { kUInt8, kInt64, kFloat32, kFloat64, kFloat16, kBFloat16 };

// A borrowed view of a torch tensor that Python has validated. Strides count elements. Dimensions
// past the tensor's own have size 1, and `data` is null for None.
struct Tensor {
  void* data;
  DType dtype;
  int64_t size[4];
  int64_t stride[4];
};

}  // namespace handrot
