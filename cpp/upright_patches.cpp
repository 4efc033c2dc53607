// A vector holds one sample of each of several neighbouring patch pixels. All of their samples are
// taken before moving on, which keeps the reads close together however much the patch shrinks.
// Most 8-bit images go to patch_bytes.h instead.
#include <stdexcept>

#include "buffer.h"
#include "common/patch_sampling.h"
#include "kernels.h"
#include "patch_bytes.h"
#include "patch_layouts.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int L = kLanes<float>;

class SiteFinder {
 public:
  explicit SiteFinder(const Tensor& images)
      : last_x_(greater<int64_t>(images.size[3] - 2, 0)),
        last_y_(greater<int64_t>(images.size[2] - 2, 0)),
        // An image one pixel across has no second pixel: put it out of reach.
        next_x_(images.size[3] > 1 ? 1 : INFINITY),
        next_y_(images.size[2] > 1 ? 1 : INFINITY) {}

  template <bool Inside>
  __attribute__((always_inline)) Sites find(Floats x, Floats y) const {
    Sites sites;
    sites.left = to_ints(Inside ? x : pair_start(x, last_x_));
    sites.top = to_ints(Inside ? y : pair_start(y, last_y_));
    const Floats dx = x - to_floats(sites.left), dy = y - to_floats(sites.top);
    const Floats across[2] = {Inside ? 1 - dx : tent(dx), Inside ? dx : tent(dx - next_x_)};
    const Floats down[2] = {Inside ? 1 - dy : tent(dy), Inside ? dy : tent(dy - next_y_)};
    for (int t = 0; t < 4; ++t) sites.weights[t] = across[t % 2] * down[t / 2];
    return sites;
  }

  // Whether a patch row, with the lanes past its end, stays clear of the image's edges by more than
  // any rounding error.
  bool is_inside(const PatchGrid& grid, float row, float columns) const {
    const auto fits = [&](float origin, float across, float down, float last) {
      const float start = origin + row * down, reach = columns * across;
      const float slack =
          fabsf(down) + 1e-5f * (fabsf(origin) + fabsf(row * down) + fabsf(down) + fabsf(reach));
      return start + lesser(reach, 0.0f) - slack > 0 && start + greater(reach, 0.0f) + slack < last;
    };
    return fits(grid.origin_x, grid.across_x, grid.down_x, last_x_) &&
           fits(grid.origin_y, grid.across_y, grid.down_y, last_y_);
  }

 private:
  const float last_x_, last_y_, next_x_, next_y_;
};

// Finds a batch of sites, then reads them: one loop for both would spend its time waiting.
template <bool Inside, class Layout, class Pixel>
void sample_row(const Layout layout, const SiteFinder finder, const PatchGrid grid,
                const Pixel* image, float row, float fill, Pixel* out, int64_t size,
                int64_t out_stride) {
  constexpr int kChannels = Layout::kChannels, kBatch = 32;
  const int across_count = grid.samples_across, down_count = grid.samples_down;
  const float across_step = 1 / float(across_count), down_step = 1 / float(down_count);
  const float scale = across_step * down_step, rounding = sizeof(Pixel) == 1 ? 0.5f : 0;
  Sites batch[kBatch];
  Floats column = to_floats(lane_numbers());
  // Lines are summed apart to keep rounding small. The last "channel" sums the weights.
  Floats line[kChannels + 1] = {}, sums[kChannels + 1] = {};
  int find_i = 0, find_j = 0, read_i = 0, read_j = 0;
  for (int64_t left = ceil_div(size, L) * across_count * down_count; left > 0; left -= kBatch) {
    const int count = lesser<int64_t>(left, kBatch);
    for (int k = 0; k < count; ++k) {
      const float down = row + (float(find_j) + 0.5f) * down_step;
      const Floats across = column + (float(find_i) + 0.5f) * across_step;
      batch[k] = finder.find<Inside>(
          multiply_add(across, splat(grid.across_x), splat(grid.origin_x + down * grid.down_x)),
          multiply_add(across, splat(grid.across_y), splat(grid.origin_y + down * grid.down_y)));
      layout.prepare(batch[k]);
      if (++find_i < across_count) continue;
      find_i = 0;
      if (++find_j == down_count) find_j = 0, column += float(L);
    }
    for (int k = 0; k < count; ++k) {
      const Floats* weights = batch[k].weights;
      Floats values[kChannels][4];
      layout.read(image, batch[k], values);
      HANDROT_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        Floats* value = values[c];
        // A NaN pixel must not reach samples that give it no weight.
        for (int t = 0; t < 4 && sizeof(Pixel) > 1; ++t)
          value[t] = weights[t] > 0.0f ? value[t] : Floats{};
        line[c] += multiply_add(value[0], weights[0], value[1] * weights[1]) +
                   multiply_add(value[2], weights[2], value[3] * weights[3]);
      }
      if (!Inside) line[kChannels] += weights[0] + weights[1] + weights[2] + weights[3];
      if (++read_i < across_count) continue;
      read_i = 0;
      HANDROT_UNROLL
      for (int c = 0; c <= kChannels; ++c) sums[c] += line[c], line[c] = Floats{};
      if (++read_j < down_count) continue;
      read_j = 0;
      // Within the image, rounding errors must not let in a fill of NaN or infinity.
      const Floats uncovered = Inside ? Floats{} : 1 - sums[kChannels] * scale;
      const Floats offset = (uncovered > 1e-6f ? uncovered * fill : Floats{}) + rounding;
      Floats means[kChannels];
      HANDROT_UNROLL
      for (int c = 0; c < kChannels; ++c) means[c] = multiply_add(sums[c], splat(scale), offset);
      layout.write(means, out, lesser<int64_t>(L, size));
      HANDROT_UNROLL
      for (Floats& sum : sums) sum = Floats{};
      if ((size -= L) > 0) out += L * out_stride;
    }
  }
}

// Writes rows top..bottom - 1 of the channels that start at `image` and `patch`.
template <class Layout, class Pixel>
void sample_rows(TensorRef images, TensorRef patches, const PatchGrid& grid, const Pixel* image,
                 Pixel* patch, int64_t top, int64_t bottom, float fill) {
  const Layout layout(images, patches);
  const SiteFinder finder(images);
  const int64_t size = patches.size[3];
  for (int64_t row = top; row < bottom; ++row) {
    const auto kernel = finder.is_inside(grid, row, round_up(size, L))
                            ? sample_row<true, Layout, Pixel>
                            : sample_row<false, Layout, Pixel>;
    kernel(layout, finder, grid, image, row, fill, patch + row * patches.stride[2], size,
           patches.stride[3]);
  }
}

template <class Pixel>
struct Sampler {
  decltype(&sample_rows<Strided<Pixel, 1>, Pixel>) rows;
  int channels;
};

// The quickest way to sample the next of the `channels` that remain.
template <class Pixel>
Sampler<Pixel> choose_sampler(TensorRef images, TensorRef patches, const PatchGrid& grid,
                              int64_t channels) {
  if constexpr (sizeof(Pixel) == 1) {
    if (ByteSampler<3>::suits(images, patches, grid)) return {ByteSampler<3>::sample_rows, 3};
    if (ByteSampler<1>::suits(images, patches, grid)) return {ByteSampler<1>::sample_rows, 1};
  } else if (channels >= 3) {
    if (FloatPairs<3, true>::suits(images)) return {sample_rows<FloatPairs<3, true>, float>, 3};
    if (FloatPairs<3, false>::suits(images)) return {sample_rows<FloatPairs<3, false>, float>, 3};
  } else if (FloatPairs<1, false>::suits(images)) {
    return {sample_rows<FloatPairs<1, false>, float>, 1};
  }
  if (channels >= 3) return {sample_rows<Strided<Pixel, 3>, Pixel>, 3};
  return {sample_rows<Strided<Pixel, 1>, Pixel>, 1};
}

template <class Pixel>
void sample(TensorRef images, TensorRef boxes, const int64_t* image_index, TensorRef patches,
            float fill, int threads) {
  const int64_t count = patches.size[0], size = patches.size[3];
  Buffer<PatchGrid> grids(count);
  Buffer<const Pixel*> sources(count);
  double samples = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t image = image_index ? image_index[i] : 0;
    if (image < 0 || image >= images.size[0])
      throw std::out_of_range("image_index holds an index outside the batch");
    sources[i] = static_cast<const Pixel*>(images.data) + image * images.stride[0];
    grids[i] = patch_grid(static_cast<const float*>(boxes.data) + 5 * i, size);
    samples += double(size * size) * grids[i].samples_across * grids[i].samples_down;
  }
  parallel_for(count * size, samples, threads, [&](int64_t begin, int64_t end) {
    for_each_image(begin, end, size, [&](int64_t i, int64_t top, int64_t bottom) {
      for (int64_t c = 0, channels = images.size[1]; c < channels;) {
        const Sampler<Pixel> sampler =
            choose_sampler<Pixel>(images, patches, grids[i], channels - c);
        Pixel* patch =
            static_cast<Pixel*>(patches.data) + i * patches.stride[0] + c * patches.stride[1];
        sampler.rows(images, patches, grids[i], sources[i] + c * images.stride[1], patch, top,
                     bottom, fill);
        c += sampler.channels;
      }
    });
  });
}

}  // namespace

void upright_patches(TensorRef images, TensorRef boxes, TensorRef image_index, TensorRef patches,
                     float fill, int threads) {
  (images.dtype == DType::kUInt8 ? sample<uint8_t>
                                 : sample<float>)(images, boxes,
                                                  static_cast<const int64_t*>(image_index.data),
                                                  patches, fill, threads);
}

}  // namespace handrot::HANDROT_ISA
