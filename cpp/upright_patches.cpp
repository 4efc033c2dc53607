// A row of samples goes through three loops: vectors find each sample's pixels and weights, scalar
// moves fetch the pixels (quicker than gather instructions on most CPUs), and vectors blend them.
#include <stdexcept>

#include "buffer.h"
#include "common/patch_sampling.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int L = kLanes<float>;

template <class Pixel>
class PatchSampler {
 public:
  PatchSampler(const Tensor& images, const Tensor& patches, float fill)
      : channels_(images.size[1]),
        height_(images.size[2]),
        width_(images.size[3]),
        channel_stride_(images.stride[1]),
        row_stride_(height_ > 1 ? images.stride[2] : 0),
        column_stride_(width_ > 1 ? images.stride[3] : 0),
        size_(patches.size[3]),
        vectors_(ceil_div(size_, L)),
        patches_(patches),
        fill_(fill),
        packed_rgb_(sizeof(Pixel) == 1 && channels_ == 3 && channel_stride_ == 1 &&
                    column_stride_ == 3 && row_stride_ >= 2 &&
                    height_ * row_stride_ + 3 * width_ < INT32_MAX &&
                    __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__),
        corners_(2 * vectors_),
        weights_(4 * vectors_),
        fetched_(4 * vectors_),
        sums_(channels_ * vectors_) {
    fetched_.clear();
  }

  void write_row(const Pixel* image, const PatchGrid& grid, int64_t row, Pixel* patch) {
    sums_.clear();
    for (int j = 0; j < grid.samples_down; ++j) {
      const float down = float(row) + sample_offset(j, grid.samples_down);
      for (int i = 0; i < grid.samples_across; ++i) {
        const float across = sample_offset(i, grid.samples_across);
        locate(grid.origin_x + down * grid.down_x + across * grid.across_x,
               grid.origin_y + down * grid.down_y + across * grid.across_y, grid.across_x,
               grid.across_y);
        packed_rgb_ ? add_packed_rgb(image) : add_any_layout(image);
      }
    }
    write_means(1.0f / float(grid.samples_across * grid.samples_down),
                patch + row * patches_.stride[2]);
  }

 private:
  void locate(float start_x, float start_y, float step_x, float step_y) {
    const float last_x = greater<int64_t>(width_ - 2, 0), last_y = greater<int64_t>(height_ - 2, 0);
    // An image one pixel across has no second pixel: put it out of reach.
    const float next_x = width_ > 1 ? 1 : INFINITY, next_y = height_ > 1 ? 1 : INFINITY;
    const int64_t vectors = vectors_;
    const bool packed_rgb = packed_rgb_;
    const int32_t row_stride = packed_rgb ? row_stride_ : 0;
    Ints* corners = corners_.data();
    Floats* weights = weights_.data();
    Floats column = to_floats(lane_numbers());
    for (int64_t v = 0; v < vectors; ++v, column += float(L), weights += 4) {
      const Floats x = multiply_add(column, splat(step_x), splat(start_x));
      const Floats y = multiply_add(column, splat(step_y), splat(start_y));
      const Ints left = to_ints(pair_start(x, last_x)), top = to_ints(pair_start(y, last_y));
      corners[v] = packed_rgb ? top * row_stride + left * 3 : left;
      corners[vectors + v] = top;
      const Floats dx = x - to_floats(left), dy = y - to_floats(top);
      const Floats across[2] = {tent(dx), tent(dx - next_x)},
                   down[2] = {tent(dy), tent(dy - next_y)};
      for (int t = 0; t < 4; ++t) weights[t] = across[t % 2] * down[t / 2];
    }
  }

  // Eight bytes hold a pair of pixels. The upper pair is read with the two bytes after it and the
  // lower pair with the two before, so neither read leaves the image.
  void add_packed_rgb(const void* image) {
    const int64_t vectors = vectors_;
    const char *upper_row = static_cast<const char*>(image),
               *lower_row = upper_row + row_stride_ - 2;
    const uint32_t* offsets = reinterpret_cast<const uint32_t*>(corners_.data());
    using Words = Vec<uint32_t>;
    const Floats fill = splat(fill_), *weights = weights_.data();
    Floats* sums = sums_.data();
    for (int64_t v = 0; v < vectors; ++v, weights += 4, offsets += L) {
      Words first[2], second[2];
      gather_eight_bytes({upper_row, lower_row}, offsets, first);
      gather_eight_bytes({upper_row, lower_row}, offsets + L / 2, second);
      const Words words[4] = {
          shuffle<Alternate<0>>(first[0], second[0]), shuffle<Alternate<1>>(first[0], second[0]),
          shuffle<Alternate<0>>(first[1], second[1]), shuffle<Alternate<1>>(first[1], second[1])};
      const Floats covered = (weights[0] + weights[1] + weights[2] + weights[3]) * fill;
      const Ints levels[3][4] = {
          {byte_of<0>(words[0]), byte_of<3>(words[0]), byte_of<2>(words[2]), byte_of<1>(words[3])},
          {byte_of<1>(words[0]), byte_of<0>(words[1]), byte_of<3>(words[2]), byte_of<2>(words[3])},
          {byte_of<2>(words[0]), byte_of<1>(words[1]), byte_of<0>(words[3]), byte_of<3>(words[3])}};
      HANDROT_UNROLL
      for (int channel = 0; channel < 3; ++channel) {
        Floats sum = -covered;
        for (int t = 0; t < 4; ++t)
          sum = multiply_add(to_floats(levels[channel][t]), weights[t], sum);
        sums[channel * vectors + v] += sum;
      }
    }
  }

  void add_any_layout(const Pixel* image) {
    const int64_t vectors = vectors_, size = size_, padded = vectors * L;
    const int64_t right = column_stride_, down = row_stride_;
    const int32_t *left = reinterpret_cast<const int32_t*>(corners_.data()), *top = left + padded;
    // Integers are converted a vector at a time.
    using Fetched = std::conditional_t<sizeof(Pixel) == 1, int32_t, float>;
    Fetched* fetched = reinterpret_cast<Fetched*>(fetched_.data());
    const Floats fill = splat(fill_), *weights = weights_.data();
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const Pixel* plane = image + channel * channel_stride_;
      for (int64_t i = 0; i < size; ++i) {
        const Pixel* corner =
            plane + load_as<int32_t>(top + i) * down + load_as<int32_t>(left + i) * right;
        for (int t = 0; t < 4; ++t)
          store(fetched + t * padded + i, Fetched(corner[t / 2 * down + t % 2 * right]));
      }
      Floats* sums = &sums_[channel * vectors];
      for (int64_t v = 0; v < vectors; ++v) {
        Floats sum = sums[v];
        for (int t = 0; t < 4; ++t) {
          const Floats value =
              __builtin_convertvector(load(fetched + t * padded + v * L), Floats) - fill;
          const Floats weight = weights[4 * v + t];
          // A NaN pixel must not reach samples that give it no weight.
          sum = weight > 0.0f ? multiply_add(value, weight, sum) : sum;
        }
        sums[v] = sum;
      }
    }
  }

  void write_means(float scale, Pixel* out) {
    const int64_t vectors = vectors_, size = size_, step = patches_.stride[3];
    const Floats offset = splat(sizeof(Pixel) == 1 ? fill_ + 0.5f : fill_);
    const auto mean = [&](int64_t channel, int64_t v) {
      return multiply_add(sums_[channel * vectors + v], splat(scale), offset);
    };
    if (packed_rgb_) {
      Ints* pixels = corners_.data();
      for (int64_t v = 0; v < vectors; ++v) {
        pixels[v] = to_ints(mean(0, v)) | to_ints(mean(1, v)) << 8 | to_ints(mean(2, v)) << 16;
      }
      const char* from = reinterpret_cast<const char*>(pixels);
#pragma GCC unroll 8
      for (int64_t i = 0; i < size - 1; ++i) memcpy(out + 3 * i, from + 4 * i, 4);
      memcpy(out + 3 * (size - 1), from + 4 * (size - 1), 3);
      return;
    }
    for (int64_t channel = 0; channel < channels_; ++channel) {
      Floats* means = &sums_[channel * vectors];
      for (int64_t v = 0; v < vectors; ++v) means[v] = mean(channel, v);
      const float* from = reinterpret_cast<const float*>(means);
      Pixel* to = out + channel * patches_.stride[1];
      for (int64_t i = 0; i < size; ++i) to[i * step] = Pixel(from[i]);
    }
  }

  const int64_t channels_, height_, width_, channel_stride_, row_stride_, column_stride_, size_,
      vectors_;
  const Tensor& patches_;
  const float fill_;
  const bool packed_rgb_;
  Buffer<Ints> corners_;    // each sample's up-left pixel: columns then rows, or offsets if packed
  Buffer<Floats> weights_;  // of its four pixels
  Buffer<Ints> fetched_;
  Buffer<Floats> sums_;  // [channel][column], less the fill
};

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
    PatchSampler<Pixel> sampler(images, patches, fill);
    for_each_image(begin, end, size, [&](int64_t i, int64_t top, int64_t bottom) {
      Pixel* patch = static_cast<Pixel*>(patches.data) + i * patches.stride[0];
      for (int64_t row = top; row < bottom; ++row)
        sampler.write_row(sources[i], grids[i], row, patch);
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
