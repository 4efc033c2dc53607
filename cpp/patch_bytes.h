// Cuts patches from 8-bit images in fixed point, with 15 bits after the point. A patch is cut in
// strips one vector wide, which keeps the reads close together however much it shrinks.
#pragma once

#include "buffer.h"
#include "common/patch_sampling.h"
#include "common/tensor.h"
#include "simd.h"
#include "simd/gather.h"
#include "simd/shorts.h"

namespace handrot::HANDROT_ISA {

// Samples one plane, or three channels that lie together.
template <int Channels>
class ByteSampler {
 public:
  static bool suits(const Tensor& images, const Tensor& patches, const PatchGrid& grid) {
    const int64_t size = patches.size[3];
    const auto in_range = [&](float origin, float across, float down) {
      return fabsf(origin) + float(size) * (fabsf(across) + fabsf(down)) < 60000;
    };
    const bool packed = images.size[1] == 3 && images.stride[1] == 1;
    return (Channels == 1 || packed) && images.stride[3] == Channels &&
           patches.stride[3] == Channels && fits_gather(images, 1) &&
           images.stride[2] >= kSpareBytes && size >= L && grid.samples_across <= kMostSummed &&
           in_range(grid.origin_x, grid.across_x, grid.down_x) &&
           in_range(grid.origin_y, grid.across_y, grid.down_y) &&
           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
  }

  // Writes rows top..bottom - 1 of the channels that start at `image` and `patch`.
  static void sample_rows(const Tensor& images, const Tensor& patches, const PatchGrid& grid,
                          const uint8_t* image, uint8_t* patch, int64_t top, int64_t bottom,
                          float fill) {
    ByteSampler sampler(images, patches, grid, image, fill);
    for (int64_t column = 0, size = patches.size[3]; column < size; column += L) {
      // The last strip overlaps its neighbour rather than hang over the edge.
      sampler.sample_strip(lesser(column, size - L), top, bottom, patch);
    }
  }

 private:
  static constexpr int L = kLanes<int32_t>, kBits = 15, kOne = 1 << kBits;
  // An int32 holds the sum of this many samples.
  static constexpr int kMostSummed = 256;
  static constexpr int kBatch = 64, kLinesAhead = 24;
  // Eight bytes hold a pair of pixels. The upper pair is read with the spare bytes after it and the
  // lower pair with those before, so neither read leaves the image.
  static constexpr int kSpareBytes = 8 - 2 * Channels;

  template <class T>
  struct Point {
    T x, y;
  };

  // Weights are negated, because 16 bits hold -kOne but not kOne.
  struct Sites {
    Ints offsets;         // of the up-left pixels, in bytes
    Shorts upper, lower;  // the weights of each row's left and right pixel
    Ints fill;            // times the weight that lies outside the image
  };

  ByteSampler(const Tensor& images, const Tensor& patches, const PatchGrid& grid,
              const uint8_t* image, float fill)
      : grid_(grid),
        image_(image),
        row_stride_(images.stride[2]),
        out_stride_(patches.stride[2]),
        last_{int32_t(images.size[3] - 2), int32_t(images.size[2] - 2)},
        fill_(fill),
        lines_(patches.size[2] * grid.samples_down),
        columns_(grid.samples_across),
        sites_(greater(kBatch, grid.samples_across)) {
    const double step = 1.0 / grid.samples_down;
    ahead_ = int64_t(kLinesAhead * step * grid.down_y) * row_stride_ +
             int64_t(kLinesAhead * step * grid.down_x) * Channels;
    Point<int32_t>* lines = lines_.data();
    for (int32_t i = 0, count = patches.size[2] * grid.samples_down; i < count; ++i) {
      const double down = (i + 0.5) * step;
      lines[i] = {fixed(grid.origin_x + down * grid.down_x),
                  fixed(grid.origin_y + down * grid.down_y)};
    }
  }

  static int32_t fixed(double position) {
    return int32_t(position * kOne + copysign(0.5, position));
  }

  void sample_strip(int32_t column, int64_t top, int64_t bottom, uint8_t* patch) {
    const int across = grid_.samples_across, down = grid_.samples_down;
    const double step = 1.0 / across;
    for (int i = 0; i < across; ++i) {
      int32_t x[L], y[L];
      for (int lane = 0; lane < L; ++lane) {
        const double along = column + lane + (i + 0.5) * step;
        x[lane] = fixed(along * grid_.across_x), y[lane] = fixed(along * grid_.across_y);
      }
      columns_[i] = {load(x), load(y)};
    }
    // The rows that are inside are neighbours, as the image is convex.
    int64_t first = top, last = bottom;
    while (first < last && !is_inside(first)) ++first;
    while (first < last && !is_inside(last - 1)) --last;
    const auto inside = across != down || across > 2 ? &ByteSampler::sample<true, 0>
                        : across == 1                ? &ByteSampler::sample<true, 1>
                                                     : &ByteSampler::sample<true, 2>;
    uint8_t* out = patch + column * Channels;
    sample<false, 0>(top, first, out);
    (this->*inside)(first, last, out);
    sample<false, 0>(last, bottom, out);
  }

  bool is_inside(int64_t row) const {
    const Point<int32_t>&above = lines_[row * grid_.samples_down],
          &below = lines_[(row + 1) * grid_.samples_down - 1];
    const Point<Ints>&left = columns_[0], &right = columns_[grid_.samples_across - 1];
    const auto fits = [](int32_t above, int32_t below, int32_t left, int32_t right, int32_t last) {
      return lesser(above, below) + lesser(left, right) >= 0 &&
             (greater(above, below) + greater(left, right)) >> kBits <= last;
    };
    return fits(above.x, below.x, left.x[0], right.x[L - 1], last_.x) &&
           fits(above.y, below.y, left.y[0], right.y[L - 1], last_.y);
  }

  // Finds a batch of sites, then reads them: one loop for both would spend its time waiting.
  // A pixel has Count samples along each axis; 0 stands for any numbers.
  template <bool Inside, int Count>
  void sample(int64_t top, int64_t bottom, uint8_t* strip) {
    const int across = Count ? Count : grid_.samples_across;
    const int down = Count ? Count : grid_.samples_down;
    const int batch = greater(kBatch / across, 1);
    const float scale = 1 / (float(kOne) * across * down);
    const uint8_t *upper = image_, *lower = image_ + row_stride_ - kSpareBytes;
    const int64_t out_stride = out_stride_;
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(upper) + ahead_;
    uint8_t* out = strip + top * out_stride;
    Floats totals[Channels] = {};
    int lines_summed = 0;
    for (int64_t line = top * down; line < bottom * down; line += batch) {
      const int lines = lesser<int64_t>(batch, bottom * down - line);
      find_sites<Inside>(line, lines, across);
      for (const Sites *sites = sites_.data(), *end = sites + lines * across; sites < end;) {
        constexpr int kShift = kBits + 2 * (Count == 2);
        Ints sums[Channels];
        for (Ints& sum : sums) sum = Ints{} + (Count ? 1 << (kShift - 1) : 0);
        for (int i = 0; i < (Count ? Count * Count : across); ++i) {
          // One lane a vector, by turns, reaches nearly every cache line.
          const int32_t offset = sites->offsets[unsigned(i + lines_summed) % L];
          if (!Count) __builtin_prefetch(reinterpret_cast<const void*>(ahead + offset));
          add_samples<Inside>(upper, lower, *sites++, sums);
        }
        if constexpr (Count > 0) {
          for (Ints& sum : sums) sum >>= kShift;
        } else {
          for (int c = 0; c < Channels; ++c) totals[c] += to_floats(sums[c]);
          if (++lines_summed < down) continue;
          lines_summed = 0;
          for (int c = 0; c < Channels; ++c) {
            sums[c] = to_ints(multiply_add(totals[c], splat(scale), splat(0.5f)));
            totals[c] = Floats{};
          }
        }
        write(sums, out);
        out += out_stride;
      }
    }
  }

  template <bool Inside>
  __attribute__((always_inline)) void find_sites(int64_t first_line, int count, int across) {
    const Point<int32_t>*lines = &lines_[first_line], last = last_;
    const int32_t row_stride = row_stride_;
    const float fill = fill_;
    for (int i = 0; i < across; ++i) {
      const Point<Ints> column = columns_[i];
      Sites* sites = &sites_[i];
      for (int line = 0; line < count; ++line, sites += across) {
        const Ints x = column.x + lines[line].x, y = column.y + lines[line].y;
        Ints left = x >> kBits, top = y >> kBits;
        const Words right = Words(x & (kOne - 1)), below = Words(y & (kOne - 1));
        Words pair = (right | kOne) - (right << 16);
        if (!Inside) {
          // The pair stays inside, so at an edge its other pixel takes the weight that remains.
          const Ints start = clamp(left, Ints{}, Ints{} + last.x), moved = start - left;
          pair = (pair & Words(moved == 0)) | (pair >> 16 & Words(moved == 1)) |
                 (pair << 16 & Words(moved == -1));
          left = start;
        }
        Shorts lower = multiply_fractions(Shorts(pair), Shorts(below | below << 16));
        Shorts upper = Shorts(pair) - lower;
        if (!Inside) {
          const Ints start = clamp(top, Ints{}, Ints{} + last.y), moved = start - top;
          const Shorts kept = Shorts(moved == 0), falling = upper & Shorts(moved == -1);
          upper = (upper & kept) | (lower & Shorts(moved == 1));
          lower = (lower & kept) | falling;
          top = start;
          const Ints outside = kOne + multiply_pairs(upper + lower, Shorts{} + 1);
          sites->fill = to_ints(to_floats(outside) * fill);
        }
        sites->offsets = top * row_stride + left * Channels;
        sites->upper = upper, sites->lower = lower;
      }
    }
  }

  // Puts a pair's first two channels in the low four bytes, and its last in the high ones.
  template <int At>
  HANDROT_INLINE Words arrange(Words bytes) {
    if constexpr (Channels == 1) return pick_bytes<-1, -1, -1, -1, At, -1, At + 1, -1>(bytes);
    return pick_bytes<At, At + 1, At + 3, At + 4, At + 2, -1, At + 5, -1>(bytes);
  }

  template <bool Inside>
  HANDROT_INLINE void add_samples(const uint8_t* upper, const uint8_t* lower, const Sites& sites,
                                  Ints (&sums)[Channels]) {
    Words words[2][2];
    gather_halves(upper, sites.offsets, words[0], [](Words bytes) { return arrange<0>(bytes); });
    gather_halves(lower, sites.offsets, words[1],
                  [](Words bytes) { return arrange<kSpareBytes>(bytes); });
    HANDROT_UNROLL
    for (int c = 0; c < Channels; ++c) {
      const auto pixels = [&](int row) {
        const auto both = Vec<uint16_t>(words[row][0]);
        return c == Channels - 1 ? Shorts(words[row][1]) : Shorts(c == 0 ? both & 255 : both >> 8);
      };
      sums[c] -= multiply_pairs(pixels(0), sites.upper) + multiply_pairs(pixels(1), sites.lower);
      if (!Inside) sums[c] += sites.fill;
    }
  }

  HANDROT_INLINE void write(const Ints (&levels)[Channels], uint8_t* out) {
    Ints pixels = levels[0];
    for (int c = 1; c < Channels; ++c) pixels |= levels[c] << 8 * c;
    store_low_bytes<Channels>(out, pixels);
  }

  const PatchGrid grid_;
  const uint8_t* const image_;
  const int64_t row_stride_, out_stride_;
  const Point<int32_t> last_;  // where the last pair of pixels starts
  const float fill_;
  int64_t ahead_;  // from a sample to one that is kLinesAhead further down, in bytes
  // A sample lies at the sum of the start of its line, and the way along it to its column.
  Buffer<Point<int32_t>> lines_;
  Buffer<Point<Ints>> columns_;  // of the strip, for each sample across a pixel
  Buffer<Sites> sites_;
};

}  // namespace handrot::HANDROT_ISA
