// The detector's resize, which cpp/resize.cpp defines.

#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kThreads = 256;

struct Axis {
  int origin, scaled, last;
  float step;  // between samples, in pixels of the image
};

struct Neighbours {
  int first, second;
  float share;
};

__device__ __forceinline__ Neighbours neighbours(int sample, const Axis& axis) {
  const float position = fmaxf(fmaf(float(sample) + 0.5f, axis.step, -0.5f), 0.0f);
  const int first = min(int(position), axis.last);
  return {first, min(first + 1, axis.last), position - float(first)};
}

__device__ __forceinline__ float between(float first, float second, float share) {
  return fmaf(second - first, share, first);
}

__global__ void __launch_bounds__(kThreads)
    resize_pixels(Tensor images, Tensor canvases, Axis down, Axis across, int samples, int fill) {
  const unsigned area = unsigned(canvases.size[1] * canvases.size[2]);
  unsigned index = blockIdx.x;
  unsigned place = peel(index, unsigned(ceil_div(area, kThreads))) * kThreads + threadIdx.x;
  if (place >= area) return;
  uint8_t* out = static_cast<uint8_t*>(canvases.data) + (int64_t(index) * area + place) * 3;
  const int x = across.origin + peel(place, unsigned(canvases.size[2])), y = down.origin + place;
  if (x >= across.scaled || y >= down.scaled) {
    out[0] = out[1] = out[2] = uint8_t(fill);
    return;
  }

  const uint8_t* image = static_cast<const uint8_t*>(images.data) + index * images.stride[0];
  float sums[3] = {};
  for (int j = 0; j < samples; ++j) {
    const Neighbours rows = neighbours(y * samples + j, down);
    for (int i = 0; i < samples; ++i) {
      const Neighbours columns = neighbours(x * samples + i, across);
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        const auto along = [&](int row) {
          const uint8_t* pixels = image + c * images.stride[1] + row * images.stride[2];
          return between(pixels[columns.first * images.stride[3]],
                         pixels[columns.second * images.stride[3]], columns.share);
        };
        sums[c] += between(along(rows.first), along(rows.second), rows.share);
      }
    }
  }
  const float share = 1 / float(samples * samples);
#pragma unroll
  for (int c = 0; c < 3; ++c) out[c] = uint8_t(fmaf(sums[c], share, 0.5f));
}

}  // namespace

void resize(const Queue& queue, TensorRef images, TensorRef canvases, int height, int width,
            int top, int left, int samples, int fill) {
  const auto axis = [&](int origin, int scaled, int64_t length) {
    return Axis{origin, scaled, int(length - 1), float(double(length) / scaled / samples)};
  };
  launch("resize", resize_pixels, queue,
         {images.size[0] * ceil_div(canvases.size[1] * canvases.size[2], kThreads), kThreads},
         images, canvases, axis(top, height, images.size[2]), axis(left, width, images.size[3]),
         samples, fill);
}

}  // namespace handrot::gpu
