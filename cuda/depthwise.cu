// The detector's depthwise convolutions, with bias and ReLU, in one launch where torch takes three.
// A thread makes a vector of channels for a few cells of one row, so that each input it loads and
// converts serves several of them.

#include <cuda_fp16.h>

#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kChannels = 4;
constexpr int kCells = 4;

template <class T>
struct alignas(sizeof(T) * kChannels) Vector {
  T of[kChannels];
};

struct Shape {
  unsigned images, height, width, rows, columns, vectors;
};

template <class T>
__device__ __forceinline__ Vector<float> widened(Vector<T> values) {
  return {{float(values.of[0]), float(values.of[1]), float(values.of[2]), float(values.of[3])}};
}

template <class T, int kSize, int kStride>
__global__ void __launch_bounds__(kThreads)
    convolve(const Vector<T>* __restrict__ maps, const Vector<T>* __restrict__ weights,
             const Vector<T>* __restrict__ bias, Shape shape, bool rectified,
             Vector<T>* __restrict__ result) {
  unsigned image = blockIdx.x * kThreads + threadIdx.x;
  const unsigned vector = peel(image, shape.vectors);
  const unsigned column = peel(image, (shape.columns + kCells - 1) / kCells) * kCells;
  const unsigned row = peel(image, shape.rows);
  if (image >= shape.images) return;

  Vector<float> sums[kCells];
#pragma unroll
  for (int cell = 0; cell < kCells; ++cell) sums[cell] = widened(bias[vector]);
#pragma unroll
  for (int dy = 0; dy < kSize; ++dy) {
    // Positions before the map wrap around to large numbers, which the same test refuses.
    const unsigned y = row * kStride + dy - kSize / 2;
    Vector<float> taps[kSize];
#pragma unroll
    for (int dx = 0; dx < kSize; ++dx) {
      taps[dx] = widened(weights[(dy * kSize + dx) * shape.vectors + vector]);
    }
#pragma unroll
    for (int i = 0; i < (kCells - 1) * kStride + kSize; ++i) {
      const unsigned x = column * kStride + i - kSize / 2;
      const unsigned source = ((image * shape.height + y) * shape.width + x) * shape.vectors;
      Vector<T> loaded{};
      if (y < shape.height && x < shape.width) loaded = maps[source + vector];
      const Vector<float> value = widened(loaded);
#pragma unroll
      for (int cell = 0; cell < kCells; ++cell) {
        const int dx = i - cell * kStride;
        if (dx < 0 || dx >= kSize) continue;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          sums[cell].of[c] = fmaf(value.of[c], taps[dx].of[c], sums[cell].of[c]);
        }
      }
    }
  }

  result += ((image * shape.rows + row) * shape.columns + column) * shape.vectors + vector;
#pragma unroll
  for (int cell = 0; cell < kCells; ++cell) {
    Vector<T> out;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      out.of[c] = T(rectified ? fmaxf(sums[cell].of[c], 0.0f) : sums[cell].of[c]);
    }
    if (column + cell < shape.columns) result[cell * shape.vectors] = out;
  }
}

template <class T>
void convolve_as(const Queue& queue, TensorRef maps, TensorRef weights, TensorRef bias,
                 TensorRef result, int stride, bool rectified) {
  if (maps.size[0] * maps.size[1] * maps.size[2] * maps.size[3] > INT32_MAX) {
    throw std::length_error("depthwise: the maps are too large");
  }
  const Shape shape{unsigned(maps.size[0]),   unsigned(maps.size[1]),
                    unsigned(maps.size[2]),   unsigned(result.size[1]),
                    unsigned(result.size[2]), unsigned(maps.size[3] / kChannels)};
  const auto kernel = weights.size[0] == 3 ? (stride == 1 ? convolve<T, 3, 1> : convolve<T, 3, 2>)
                                           : (stride == 1 ? convolve<T, 5, 1> : convolve<T, 5, 2>);
  const int64_t threads =
      maps.size[0] * shape.rows * ceil_div(shape.columns, kCells) * shape.vectors;
  launch("depthwise", kernel, queue, {ceil_div(threads, kThreads), kThreads}, data<Vector<T>>(maps),
         data<Vector<T>>(weights), data<Vector<T>>(bias), shape, rectified,
         data<Vector<T>>(result));
}

}  // namespace

void depthwise(const Queue& queue, TensorRef maps, TensorRef weights, TensorRef bias,
               TensorRef result, int stride, bool rectified) {
  const auto run = maps.dtype == DType::kFloat16 ? convolve_as<__half> : convolve_as<float>;
  run(queue, maps, weights, bias, result, stride, rectified);
}

}  // namespace handrot::gpu
