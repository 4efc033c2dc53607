// A thread scores a short column of windows against a group of templates, all in registers. Sliding
// down the template, it loads one new feature and one vector of weights for kRows * kGroup
// multiply-adds. The warps of a block share those windows and split the channels, so that even one
// small map fills the GPU.

#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kWarps = 8;

struct Shape {
  int64_t images, channels, height, width;
  int64_t templates, window_height, window_width;
  int64_t rows, columns;
};

template <class T, int kGroup>
struct alignas(sizeof(T) * kGroup < 16 ? sizeof(T) * kGroup : 16) GroupWeights {
  T of[kGroup];
};

// From (template, channel, y, x) to (group, channel, x, y, template), padded with zeros.
template <class T>
__global__ void pack(const T* __restrict__ weights, Shape shape, int64_t group_size, int64_t count,
                     T* __restrict__ packed) {
  int64_t rest = thread_in_grid();
  if (rest >= count) return;
  const int64_t member = peel(rest, group_size), y = peel(rest, shape.window_height);
  const int64_t x = peel(rest, shape.window_width), channel = peel(rest, shape.channels);
  const int64_t k = rest * group_size + member;
  const int64_t row = (k * shape.channels + channel) * shape.window_height + y;
  packed[thread_in_grid()] = k < shape.templates ? weights[row * shape.window_width + x] : 0;
}

template <class T, int kGroup, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    score(const T* __restrict__ features, const GroupWeights<T, kGroup>* __restrict__ packed,
          const T* __restrict__ bias, Shape shape, T* __restrict__ scores) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  unsigned tile = blockIdx.x;
  const int64_t group = peel(tile, unsigned(ceil_div(shape.templates, kGroup)));
  int64_t image = int64_t(tile) * kWarp + lane;
  const int64_t column = peel(image, shape.columns);
  const int64_t top = peel(image, ceil_div(shape.rows, kRows)) * kRows;
  const bool in_range = image < shape.images;

  // Windows below the last row read nothing, and are not stored.
  const int window_height = int(shape.window_height);
  const int rows_left =
      in_range ? int(lesser<int64_t>(shape.height - top, window_height + kRows)) : 0;
  T sums[kGroup][kRows] = {};
  for (int64_t channel = warp; channel < shape.channels; channel += kWarps) {
    const T* corner =
        features + ((image * shape.channels + channel) * shape.height + top) * shape.width + column;
    const auto* weights =
        packed + (group * shape.channels + channel) * shape.window_width * window_height;
    for (int x = 0; x < shape.window_width; ++x) {
      const T* next = corner + x;
      T values[kRows];
#pragma unroll
      for (int r = 1; r < kRows; ++r, next += shape.width) values[r] = r <= rows_left ? *next : 0;
#pragma unroll 3
      for (int y = 0; y < window_height; ++y, next += shape.width) {
#pragma unroll
        for (int r = 1; r < kRows; ++r) values[r - 1] = values[r];
        values[kRows - 1] = y + kRows <= rows_left ? *next : 0;
        const GroupWeights<T, kGroup> weight = *weights++;
#pragma unroll
        for (int k = 0; k < kGroup; ++k) {
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            sums[k][r] = multiply_add(values[r], weight.of[k], sums[k][r]);
          }
        }
      }
    }
  }

  constexpr int kSums = kGroup * kRows;
  const auto partial = reinterpret_cast<T(*)[kSums][kWarp]>(dynamic_shared);
#pragma unroll
  for (int i = 0; i < kSums; ++i) partial[warp][i][lane] = sums[i / kRows][i % kRows];
  __syncthreads();
  for (int i = warp; i < kSums; i += kWarps) {
    const int64_t k = group * kGroup + i / kRows, row = top + i % kRows;
    if (!in_range || k >= shape.templates || row >= shape.rows) continue;
    T total = bias[k];
    for (int from = 0; from < kWarps; ++from) total += partial[from][i][lane];
    scores[((image * shape.templates + k) * shape.rows + row) * shape.columns + column] = total;
  }
}

template <class T, int kGroup, int kRows>
void score_in_groups(const Queue& queue, TensorRef features, TensorRef weights, TensorRef bias,
                     TensorRef scores) {
  const Shape shape{features.size[0], features.size[1], features.size[2],
                    features.size[3], weights.size[0],  weights.size[2],
                    weights.size[3],  scores.size[2],   scores.size[3]};
  const int64_t groups = ceil_div(shape.templates, kGroup);
  const int64_t count = groups * kGroup * shape.channels * shape.window_height * shape.window_width;
  T* packed = queue.scratch<T>(count);
  constexpr int kThreads = kWarps * kWarp;
  launch("score_windows", pack<T>, queue, {ceil_div(count, kThreads), kThreads}, data<T>(weights),
         shape, kGroup, count, packed);

  const int64_t tiles = ceil_div(shape.images * ceil_div(shape.rows, kRows) * shape.columns, kWarp);
  launch("score_windows", score<T, kGroup, kRows>, queue,
         {tiles * groups, kThreads, sizeof(T) * kThreads * kGroup * kRows}, data<T>(features),
         reinterpret_cast<GroupWeights<T, kGroup>*>(packed), data<T>(bias), shape, data<T>(scores));
}

}  // namespace

void score_windows(const Queue& queue, TensorRef features, TensorRef weights, TensorRef bias,
                   TensorRef scores) {
  const int64_t templates = weights.size[0];
  const auto run = features.dtype == DType::kFloat64 ? score_in_groups<double, 2, 4>
                   : templates == 1                  ? score_in_groups<float, 1, 8>
                   : templates <= 4                  ? score_in_groups<float, 4, 4>
                                                     : score_in_groups<float, 8, 4>;
  run(queue, features, weights, bias, scores);
}

}  // namespace handrot::gpu
