// The detector's resize. A pixel is the mean of a few bilinear samples along each axis, which keeps
// aliasing low at a cost that hardly grows with the photo. Rows are blended first, then columns.

#include "buffer.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int kChannels = 3;
using Pixel = Vec<float, 4>;  // red, green, blue and a lane of no use

// A sample lies between source pixels `first` and `first` + 1.
struct Sample {
  int64_t first;
  float weights[2];
};

Sample place(int64_t index, int64_t length, int64_t scaled, int samples) {
  const double position =
      clamp((index + 0.5) * length / scaled / samples - 0.5, 0.0, double(length - 1));
  const auto share = float(position - floor(position));
  return {int64_t(position), {(1 - share) / samples, share / samples}};
}

struct LowBytes {
  static constexpr int source(int lane, int) { return lane % 4 * 4; }
};

template <int Taps>
void blend_rows(const uint8_t* const (&rows)[Taps], const float (&weights)[Taps], int64_t count,
                float* blended) {
  constexpr int L = kLanes<float>;
  Floats factors[Taps];
  for (int tap = 0; tap < Taps; ++tap) factors[tap] = splat(weights[tap]);
  int64_t i = 0;
  for (; i + L <= count; i += L) {
    Floats sum = splat(0.5f);  // rounds the result
    HANDROT_UNROLL
    for (int tap = 0; tap < Taps; ++tap) {
      sum = multiply_add(to_floats(load_widened(rows[tap] + i)), factors[tap], sum);
    }
    store(blended + i, sum);
  }
  for (; i < count; ++i) {
    blended[i] = 0.5f;
    for (int tap = 0; tap < Taps; ++tap) blended[i] += rows[tap][i] * weights[tap];
  }
}

// The samples' `first` counts floats of `blended`.
template <int Samples>
void blend_columns(const float* blended, const Sample* samples, int64_t count, uint8_t* to) {
  const auto pixel = [&](int64_t x) {
    Pixel sum{};
    HANDROT_UNROLL
    for (int i = 0; i < 2 * Samples; ++i) {
      const Sample& sample = samples[x * Samples + i / 2];
      const Pixel values = load_as<Pixel>(blended + sample.first + i % 2 * kChannels);
      const Pixel weight = sample.weights[i % 2] - Pixel{};
      sum = i ? multiply_add(values, weight, sum) : values * weight;
    }
    const auto bytes = Vec<uint8_t, 16>(__builtin_convertvector(sum, Vec<int32_t, 4>));
    return Vec<uint32_t, 4>(shuffle<LowBytes>(bytes, bytes))[0];
  };
  for (int64_t x = 0; x < count - 1; ++x) store(to + x * kChannels, pixel(x));
  const uint32_t last = pixel(count - 1);
  memcpy(to + (count - 1) * kChannels, &last, kChannels);
}

template <int Samples>
void resize_image(TensorRef image, TensorRef canvas, int64_t height, int64_t width, int64_t top,
                  int64_t left, uint8_t fill, int threads) {
  const int64_t pitch = canvas.size[2] * kChannels;
  const int64_t columns = clamp<int64_t>(width - left, 0, canvas.size[2]);
  const Buffer<Sample> across(columns * Samples);
  const int64_t first = place(left * Samples, image.size[3], width, Samples).first;
  int64_t read = 0;  // bytes of each source row
  for (int64_t i = 0; i < columns * Samples; ++i) {
    across[i] = place(left * Samples + i, image.size[3], width, Samples);
    read = (lesser(across[i].first + 2, image.size[3]) - first) * kChannels;
    across[i].first = (across[i].first - first) * kChannels;
  }

  const double nanoseconds = canvas.size[1] * Samples * (0.1 * read + 0.7 * columns);
  parallel_for(canvas.size[1], nanoseconds, threads, [&](int64_t begin, int64_t end) {
    Buffer<float> blended(read + 4);  // a pixel past the last is read with a weight of 0
    blended.clear();
    for (int64_t y = begin; y < end; ++y) {
      uint8_t* const to = static_cast<uint8_t*>(canvas.data) + y * pitch;
      const int64_t count = top + y < height ? columns : 0;
      memset(to + count * kChannels, fill, pitch - count * kChannels);
      if (!count) continue;
      const uint8_t* rows[2 * Samples];
      float weights[2 * Samples];
      for (int i = 0; i < 2 * Samples; ++i) {
        const Sample down = place((top + y) * Samples + i / 2, image.size[2], height, Samples);
        rows[i] = static_cast<const uint8_t*>(image.data) + first * kChannels +
                  lesser(down.first + i % 2, image.size[2] - 1) * image.stride[2];
        weights[i] = down.weights[i % 2];
      }
      if (Samples == 1 && height == image.size[2] && width == image.size[3]) {
        memcpy(to, rows[0], count * kChannels);
        continue;
      }
      blend_rows(rows, weights, read, blended.data());
      blend_columns<Samples>(blended.data(), across.data(), count, to);
    }
  });
}

}  // namespace

void resize(TensorRef image, TensorRef canvas, int height, int width, int top, int left,
            int samples, int fill, int threads) {
  const auto run = samples == 1   ? resize_image<1>
                   : samples == 2 ? resize_image<2>
                                  : resize_image<4>;
  run(image, canvas, height, width, top, left, uint8_t(fill), threads);
}

}  // namespace handrot::HANDROT_ISA
