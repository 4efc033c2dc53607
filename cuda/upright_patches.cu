// A thread makes one patch pixel. A warp makes 8x4 of them, which at any angle read a compact piece
// of the image.

#include <type_traits>

#include "common/patch_sampling.h"
#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kWarpWidth = 8, kWarpHeight = 4;
constexpr int kWarps = 8;
constexpr int kChannelsAtOnce = 4;

template <class Pixel>
__device__ __forceinline__ void add_sample(const Pixel* __restrict__ image, const Tensor& images,
                                           int channels, float x, float y, float fill,
                                           float (&sums)[kChannelsAtOnce]) {
  const int width = int(images.size[3]), height = int(images.size[2]);
  const int left = int(pair_start(x, float(max(width - 2, 0))));
  const int top = int(pair_start(y, float(max(height - 2, 0))));
  image += top * images.stride[2] + left * images.stride[3];
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const int i = tap % 2, j = tap / 2;
    const float weight = tent(x - float(left + i)) * tent(y - float(top + j));
    if (weight == 0 || i >= width || j >= height) continue;
    const Pixel* pixel = image + j * images.stride[2] + i * images.stride[3];
#pragma unroll
    for (int c = 0; c < kChannelsAtOnce; ++c) {
      if (c < channels) sums[c] = fmaf(weight, float(pixel[c * images.stride[1]]) - fill, sums[c]);
    }
  }
}

template <class Pixel>
__global__ void __launch_bounds__(kWarps* kWarp)
    cut_patches(Tensor images, const float* __restrict__ boxes,
                const int64_t* __restrict__ image_index, Tensor patches, float fill,
                unsigned blocks_per_patch) {
  __shared__ PatchGrid shared_grid;
  const int size = int(patches.size[2]);
  unsigned patch = blockIdx.x;
  unsigned tile = peel(patch, blocks_per_patch) * kWarps + threadIdx.x / kWarp;
  if (threadIdx.x == 0) shared_grid = patch_grid(boxes + int64_t(patch) * 5, size);
  __syncthreads();
  const PatchGrid grid = shared_grid;

  const int lane = threadIdx.x % kWarp;
  const int column =
      peel(tile, unsigned(ceil_div(size, kWarpWidth))) * kWarpWidth + lane % kWarpWidth;
  const int row = tile * kWarpHeight + lane / kWarpWidth;
  if (column >= size || row >= size) return;

  const int64_t source = image_index ? image_index[patch] : 0;
  const bool has_image = source >= 0 && source < images.size[0];
  const Pixel* image =
      static_cast<const Pixel*>(images.data) + (has_image ? source : 0) * images.stride[0];
  Pixel* out = static_cast<Pixel*>(patches.data) + patch * patches.stride[0] +
               row * patches.stride[2] + column * patches.stride[3];
  const float share = 1 / (float(grid.samples_across) * float(grid.samples_down));

  for (int64_t first = 0; first < images.size[1]; first += kChannelsAtOnce) {
    const int channels = int(lesser<int64_t>(images.size[1] - first, kChannelsAtOnce));
    float sums[kChannelsAtOnce] = {};
    for (int j = 0; j < grid.samples_down && has_image; ++j) {
      const float v = float(row) + sample_offset(j, grid.samples_down);
      const float row_x = fmaf(v, grid.down_x, grid.origin_x);
      const float row_y = fmaf(v, grid.down_y, grid.origin_y);
      for (int i = 0; i < grid.samples_across; ++i) {
        const float u = float(column) + sample_offset(i, grid.samples_across);
        add_sample(image + first * images.stride[1], images, channels,
                   fmaf(u, grid.across_x, row_x), fmaf(u, grid.across_y, row_y), fill, sums);
      }
    }
#pragma unroll
    for (int c = 0; c < kChannelsAtOnce; ++c) {
      float value = fmaf(sums[c], share, fill);
      if constexpr (std::is_same_v<Pixel, uint8_t>) value = clamp(value + 0.5f, 0.0f, 255.0f);
      if (c < channels) out[(first + c) * patches.stride[1]] = Pixel(value);
    }
  }
}

}  // namespace

void upright_patches(const Queue& queue, TensorRef images, TensorRef boxes, TensorRef image_index,
                     TensorRef patches, float fill) {
  const int64_t size = patches.size[2];
  const int64_t blocks_per_patch =
      ceil_div(ceil_div(size, kWarpWidth) * ceil_div(size, kWarpHeight), kWarps);
  launch("upright_patches",
         images.dtype == DType::kUInt8 ? cut_patches<uint8_t> : cut_patches<float>, queue,
         {patches.size[0] * blocks_per_patch, kWarps * kWarp}, images, data<float>(boxes),
         data<int64_t>(image_index), patches, fill, unsigned(blocks_per_patch));
}

}  // namespace handrot::gpu
