// Two kernels: one gathers each cell's histogram, the other normalises it. Neither uses atomics, so
// the result repeats exactly.

#include "common/hog_math.h"
#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kMostColumns = 256;
constexpr int kBinsAtOnce = 3;
constexpr int kTileWidth = 32, kTileHeight = 8;

struct Cells {
  int size, rows, columns;
};

// The cells that one block of `vote` covers, and how many such blocks cover an image.
struct Bands {
  int rows, columns;
  unsigned down, across;
};

__device__ __forceinline__ float intensity(float pixel) { return pixel; }

// Exactly pixel / 255.0f: one Newton step corrects the rounding of the product.
__device__ __forceinline__ float intensity(uint8_t pixel) {
  const float estimate = float(pixel) * (1.0f / 255);
  return fmaf(fmaf(estimate, -255.0f, float(pixel)), 1.0f / 255, estimate);
}

struct Vote {
  int bin;
  float magnitude;
};

template <bool kGrey, class Pixel>
__device__ __forceinline__ Vote pixel_vote(const Pixel* __restrict__ pixel, const Tensor& images) {
  const int64_t down = images.stride[2], right = images.stride[3];
  float best_x = 0, best_y = 0, best = 0;
#pragma unroll
  for (int channel = 0; channel < (kGrey ? 1 : 4); ++channel, pixel += images.stride[1]) {
    if (!kGrey && channel >= images.size[1]) break;
    const float gx = intensity(pixel[right]) - intensity(pixel[-right]);
    const float gy = intensity(pixel[down]) - intensity(pixel[-down]);
    const float strength = gx * gx + gy * gy;
    if (strength > best) best = strength, best_x = gx, best_y = gy;
  }
  const float bin = sizeof(Pixel) == 1 ? hog_bin_8bit(best_x, best_y) : hog_bin(best_x, best_y);
  return {int(bin), sqrtf(best)};
}

// Sums finished column histograms into a row of cells. Column 0 lies `skipped` pixels into the
// reach of the first cell.
__device__ __forceinline__ void gather_columns(const float* columns, const float* shares,
                                               int skipped, int cell_size, int cell_count,
                                               float* cells, int64_t bin_step) {
  const int width = blockDim.x;
  for (int item = threadIdx.x; item < cell_count * (kHogBins / kBinsAtOnce); item += width) {
    const int cell = item % cell_count, first_bin = item / cell_count * kBinsAtOnce;
    const int centre = (cell + 1) * cell_size - skipped;
    const int begin = max(centre - cell_size, 0), end = min(centre + cell_size, width);
    // Staggered starts keep lanes that are a cell apart off each other's banks.
    int column = begin + begin / kWarp % (end - begin);
    float sums[kBinsAtOnce] = {};
    for (int step = begin; step < end; ++step) {
      const float weight = column < centre ? shares[column] : 1 - shares[column];
#pragma unroll
      for (int b = 0; b < kBinsAtOnce; ++b) {
        sums[b] = fmaf(weight, columns[(first_bin + b) * width + column], sums[b]);
      }
      column = column + 1 < end ? column + 1 : begin;
    }
#pragma unroll
    for (int b = 0; b < kBinsAtOnce; ++b) {
      float& total = cells[(first_bin + b) * bin_step + cell];
      total = skipped ? total + sums[b] : sums[b];
    }
  }
}

// A thread walks down one column of pixels, so reads coalesce and each gradient is computed once.
// It votes into two private histograms, for the rows of cells above and below. Whenever the upper
// one is finished, the block sums neighbouring columns into cells.
template <bool kGrey, class Pixel>
__global__ void __launch_bounds__(kMostColumns)
    vote(Tensor images, Cells cells, Bands bands, float* __restrict__ histograms) {
  const int width = blockDim.x, thread = threadIdx.x, half = (cells.size + 1) / 2;
  unsigned image = blockIdx.x;
  const int first_column = peel(image, bands.across) * bands.columns;
  const int first_row = peel(image, bands.down) * bands.rows;
  const int cell_count = min(bands.columns, cells.columns - first_column);
  const int end_row = min(first_row + bands.rows, cells.rows);
  const int64_t plane = int64_t(cells.rows) * cells.columns;
  histograms += image * plane * kHogBins + first_column;

  float* const shares = reinterpret_cast<float*>(dynamic_shared);
  float* upper = shares + width;
  float* lower = upper + kHogBins * width;

  // More than one pass only where two cells are wider than the block.
  const int reach = (cell_count + 1) * cells.size;
  for (int skipped = 0; skipped < reach; skipped += width) {
    const int x = first_column * cells.size - half + skipped + thread;
    const bool votes = x > 0 && x < images.size[3] - 1 && skipped + thread < reach;
    const Pixel* column =
        static_cast<const Pixel*>(images.data) + image * images.stride[0] + x * images.stride[3];
    shares[thread] = hog_share((skipped + thread) % cells.size, cells.size);
    for (int bin = 0; bin < kHogBins; ++bin) upper[bin * width + thread] = 0;

    for (int span = first_row; span <= end_row; ++span) {
      for (int bin = 0; bin < kHogBins; ++bin) lower[bin * width + thread] = 0;
      const int top = span * cells.size - half;
      const int end = votes ? min(top + cells.size, int(images.size[2]) - 1) : 0;
#pragma unroll 2
      for (int y = max(top, 1); y < end; ++y) {
        const Vote vote = pixel_vote<kGrey>(column + y * images.stride[2], images);
        const float share = hog_share(y - top, cells.size);
        const int slot = vote.bin * width + thread;
        upper[slot] = fmaf(vote.magnitude, 1 - share, upper[slot]);
        lower[slot] = fmaf(vote.magnitude, share, lower[slot]);
      }
      if (span > first_row) {
        __syncthreads();
        gather_columns(upper, shares, skipped, cells.size, cell_count,
                       histograms + int64_t(span - 1) * cells.columns, plane);
        __syncthreads();
      }
      float* const spent = upper;
      upper = lower;
      lower = spent;
    }
  }
}

__global__ void __launch_bounds__(kTileWidth* kTileHeight)
    normalise(const float* __restrict__ histograms, Cells cells, bool dalal_triggs, int channels,
              float* __restrict__ features) {
  constexpr int kHaloWidth = kTileWidth + 2, kHaloHeight = kTileHeight + 2;
  __shared__ float energy[kHaloHeight][kHaloWidth];
  unsigned image = blockIdx.x;
  const int left = peel(image, unsigned(ceil_div(cells.columns, kTileWidth))) * kTileWidth;
  const int top = peel(image, unsigned(ceil_div(cells.rows, kTileHeight))) * kTileHeight;
  const int64_t plane = int64_t(cells.rows) * cells.columns;
  histograms += image * plane * kHogBins;

  for (int i = threadIdx.x; i < kHaloHeight * kHaloWidth; i += blockDim.x) {
    const int row = clamp(top + i / kHaloWidth - 1, 0, cells.rows - 1);
    const int column = clamp(left + i % kHaloWidth - 1, 0, cells.columns - 1);
    const float* bins = histograms + int64_t(row) * cells.columns + column;
    energy[i / kHaloWidth][i % kHaloWidth] =
        hog_energy<float>([&](int bin) { return bins[bin * plane]; });
  }
  __syncthreads();

  const int x = threadIdx.x % kTileWidth, y = threadIdx.x / kTileWidth;
  if (left + x >= cells.columns || top + y >= cells.rows) return;
  float factor[4];
#pragma unroll
  for (int block = 0; block < 4; ++block) {
    const int i = y + block / 2, j = x + block % 2;
    const float sum = energy[i][j] + energy[i][j + 1] + energy[i + 1][j] + energy[i + 1][j + 1];
    factor[block] = 1 / sqrtf(sum + kHogEpsilon);
  }
  const int64_t cell = int64_t(top + y) * cells.columns + left + x;
  features += image * plane * channels + cell;
  hog_features([&](int bin) { return histograms[bin * plane + cell]; }, factor, dalal_triggs,
               [&](int channel, float value) { features[channel * plane] = value; });
}

// Each band repeats one span of its neighbour's, so bands are tall if that leaves enough blocks.
Bands choose_bands(Cells cells, int64_t images) {
  constexpr int kEnoughBlocks = 1024, kMostRows = 16;
  const int across = int(ceil_div(cells.columns, max(kMostColumns / cells.size - 1, 1)));
  const int rows = int(clamp<int64_t>(images * across * cells.rows / kEnoughBlocks, 1, kMostRows));
  return {rows, int(ceil_div(cells.columns, across)), unsigned(ceil_div(cells.rows, rows)),
          unsigned(across)};
}

}  // namespace

void hog(const Queue& queue, TensorRef images, TensorRef features, int64_t cell_size,
         bool dalal_triggs) {
  const int64_t count = images.size[0];
  const Cells cells{int(cell_size), int(features.size[2]), int(features.size[3])};
  float* histograms = queue.scratch<float>(count * kHogBins * cells.rows * cells.columns);

  const Bands bands = choose_bands(cells, count);
  const int threads = min(whole_warps((bands.columns + 1) * cell_size), kMostColumns);
  const bool grey = images.size[1] == 1;
  const auto kernel = images.dtype == DType::kUInt8
                          ? (grey ? vote<true, uint8_t> : vote<false, uint8_t>)
                          : (grey ? vote<true, float> : vote<false, float>);
  launch("hog", kernel, queue,
         {count * bands.down * bands.across, threads, sizeof(float) * threads * (2 * kHogBins + 1)},
         images, cells, bands, histograms);

  const int64_t tiles = ceil_div(cells.rows, kTileHeight) * ceil_div(cells.columns, kTileWidth);
  launch("hog", normalise, queue, {count * tiles, kTileWidth * kTileHeight}, histograms, cells,
         dalal_triggs, int(features.size[1]), data<float>(features));
}

}  // namespace handrot::gpu
