// HOG in one pass down the image. The pixels between four cell centres form a span, and a row of
// spans a band. Each pixel adds its four bilinear shares to its span with a single 4-float update;
// the spans are then folded into rows of cells, which are normalised as soon as they are complete.
#include "buffer.h"
#include "common/hog_math.h"
#include "kernels.h"
#include "pixel_rows.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int L = kLanes<float>;
// Spans that are voted on together, few enough to stay in the first-level cache.
constexpr int kTile = 32;
// Spans that the innermost loop votes on, needed or not.
constexpr int kBatch = kLanes<float> < 8 ? 4 : 8;

// Shares for the cells up-left, up-right, down-left and down-right of a span.
using Shares = Vec<float, 4>;

class HogScanner {
 public:
  HogScanner(const Tensor& images, const Tensor& features, int64_t cell, bool dalal_triggs)
      : images_(images),
        features_(features),
        cell_(cell),
        dalal_triggs_(dalal_triggs),
        channels_(images.size[1]),
        height_(images.size[2]),
        width_(images.size[3]),
        rows_(features.size[2]),
        columns_(features.size[3]),
        margin_(L + (cell + 1) / 2),
        pixel_stride_(round_up((columns_ + 2) * cell + 4 * L, L)),
        cell_stride_(round_up(columns_ + 1, L) + 2 * L),
        pixels_((cell + 2) * channels_ * pixel_stride_),
        votes_(pixel_stride_),
        band_rows_(cell + 2),
        magnitudes_(2 * kTile * cell),
        targets_(2 * kTile * cell),
        horizontal_shares_(cell),
        spans_(kHogBins * kTile),
        histograms_(3 * kHogBins * cell_stride_),
        energies_(2 * cell_stride_),
        factors_(2 * cell_stride_) {
    pixels_.clear();
    magnitudes_.clear();
    targets_.clear();
    spans_.clear();
    histograms_.clear();
    energies_.clear();
    factors_.clear();
    for (int64_t phase = 0; phase < cell; ++phase) {
      const float right = hog_share(phase, cell);
      horizontal_shares_[phase] = Shares{1 - right, right, 1 - right, right};
    }
    for (int64_t i = 0; i < pixel_stride_; ++i) {
      votes_[i] = i - margin_ >= 1 && i - margin_ < width_ - 1 ? -1 : 0;
    }
  }

  // Writes cell rows first..last - 1 of one image.
  void scan(int64_t image, int64_t first, int64_t last) {
    image_ = image;
    next_pixel_row_ = 0;
    const int64_t top = greater<int64_t>(first - 1, 0), bottom = lesser(last, rows_ - 1);
    vote_band(top);
    for (int64_t row = top; row <= bottom; ++row) {
      vote_band(row + 1);
      measure_energy(row);
      if (row >= first) compute_factors(row);
      if (row > first) write_features(row - 1);
    }
    if (last == rows_) {
      compute_factors(rows_);
      write_features(rows_ - 1);
    }
  }

 private:
  using FindGradients = void (HogScanner::*)(const float* const*, int64_t, int64_t, int);
  using Vote = void (HogScanner::*)(float, int64_t, int);

  FindGradients choose_find_gradients() const {
    if (images_.dtype == DType::kUInt8) {
      return channels_ > 1 ? &HogScanner::find_gradients<true, true>
                           : &HogScanner::find_gradients<false, true>;
    }
    return channels_ > 1 ? &HogScanner::find_gradients<true, false>
                         : &HogScanner::find_gradients<false, false>;
  }

  Vote choose_vote() const {
    switch (cell_) {
      case 3:
        return &HogScanner::vote<3>;
      case 4:
        return &HogScanner::vote<4>;
      case 6:
        return &HogScanner::vote<6>;
      case 8:
        return &HogScanner::vote<8>;
      default:
        return &HogScanner::vote<0>;
    }
  }

  // These point at column 0, and have room on both sides.
  float* pixel_row(int64_t y) const {
    return &pixels_[y % (cell_ + 2) * channels_ * pixel_stride_ + margin_];
  }
  float* histogram_row(int64_t row) const {
    return &histograms_[(row + 3) % 3 * kHogBins * cell_stride_ + L];
  }
  float* energy_row(int64_t row) const { return &energies_[row % 2 * cell_stride_ + L]; }
  float* factor_row(int64_t row) const { return &factors_[row % 2 * cell_stride_]; }

  // Completes the histograms of cell row band - 1 and starts those of row `band`.
  void vote_band(int64_t band) {
    const int64_t start = band * cell_ - (cell_ + 1) / 2;
    const int64_t first = greater<int64_t>(start, 1), last = lesser(start + cell_, height_ - 1);
    if (first < last) {
      for (int64_t y = greater(next_pixel_row_, first - 1); y <= last; ++y) {
        read_pixel_row(images_, image_, y, pixel_row(y), pixel_stride_);
      }
      next_pixel_row_ = last + 1;
      for (int64_t y = first - 1; y <= last; ++y) band_rows_[y - first + 1] = pixel_row(y);
    }
    Floats carried[kHogBins][2] = {};
    for (int64_t span = 0; span <= columns_; span += kTile) {
      const int count = lesser<int64_t>(kTile, columns_ + 1 - span);
      // Voting runs a row behind, so that it never waits for the gradients just before it.
      for (int64_t y = first; y <= last && first < last; ++y) {
        if (y < last) (this->*find_gradients_)(&band_rows_[y - first], y % 2, span, count);
        if (y > first) (this->*vote_)(hog_share(y - 1 - start, cell_), (y - 1) % 2, count);
      }
      fold_spans(band, span, count, carried);
    }
  }

  template <bool Colour, bool EightBit>
  void find_gradients(const float* const* rows, int64_t half, int64_t span, int count) {
    const int64_t left = span * cell_ - (cell_ + 1) / 2, length = count * cell_;
    const int64_t channels = channels_, stride = pixel_stride_;
    const float *above = rows[0] + left, *here = rows[1] + left, *below = rows[2] + left;
    const int32_t* votes = &votes_[margin_ + left];
    float* magnitudes = &magnitudes_[half * kTile * cell_];
    int32_t* targets = &targets_[half * kTile * cell_];
    for (int64_t x = 0; x < length; x += L) {
      Floats gx = load(here + x + 1) - load(here + x - 1), gy = load(below + x) - load(above + x);
      Floats strength = gx * gx + gy * gy;
      for (int64_t c = 1; Colour && c < channels; ++c) {
        const int64_t at = x + c * stride;
        const Floats dx = load(here + at + 1) - load(here + at - 1);
        const Floats dy = load(below + at) - load(above + at);
        const Floats other = dx * dx + dy * dy;
        gx = other > strength ? dx : gx;
        gy = other > strength ? dy : gy;
        strength = greater(other, strength);
      }
      store(magnitudes + x, Ints(square_root(strength)) & load(votes + x));
      const Floats bin = EightBit ? hog_bin_8bit(gx, gy) : hog_bin(gx, gy);
      store(targets + x, to_ints(bin * float(kTile * sizeof(Shares))));
    }
  }

  // Successive updates go to different spans, so that none waits for the one before.
  // Common cell sizes are constants, which leaves four instructions a pixel; 0 stands for any.
  template <int Cell>
  void vote(float down, int64_t half, int count) {
    const int64_t cell = Cell ? Cell : cell_;
    const Shares vertical{1 - down, 1 - down, down, down};
    for (int64_t phase = 0; phase < cell; ++phase) {
      const Shares shares = horizontal_shares_[phase] * vertical;
      const float* magnitude = &magnitudes_[half * kTile * cell + phase];
      const int32_t* target = &targets_[half * kTile * cell + phase];
      char* span = reinterpret_cast<char*>(spans_.data());
      for (int first = 0; first < count; first += kBatch) {
        HANDROT_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          Shares& sum = reinterpret_cast<Shares*>(span + uint32_t(target[i * cell]))[i];
          sum = multiply_add(magnitude[i * cell] - Shares{}, shares, sum);
        }
        span += kBatch * sizeof(Shares), magnitude += kBatch * cell, target += kBatch * cell;
      }
    }
  }

  // Cell x takes the right shares of span x and the left shares of span x + 1. Clears them.
  void fold_spans(int64_t band, int64_t first_span, int count, Floats (&carried)[kHogBins][2]) {
    float *upper = histogram_row(band - 1) + first_span - 1,
          *lower = histogram_row(band) + first_span - 1;
    const int64_t stride = cell_stride_;
    for (int bin = 0; bin < kHogBins; ++bin, upper += stride, lower += stride) {
      for (int i = 0; i < count; i += L) {
        float* spans = reinterpret_cast<float*>(&spans_[bin * kTile + i]);
        Floats part[4];
        for (int j = 0; j < 4; ++j) {
          part[j] = load(spans + j * L);
          store(spans + j * L, Floats{});
        }
        const Floats left[2] = {shuffle<Alternate<0>>(part[0], part[1]),
                                shuffle<Alternate<0>>(part[2], part[3])};
        const Floats right[2] = {shuffle<Alternate<1>>(part[0], part[1]),
                                 shuffle<Alternate<1>>(part[2], part[3])};
        const Floats up_right = shuffle<Alternate<0>>(right[0], right[1]);
        const Floats down_right = shuffle<Alternate<1>>(right[0], right[1]);
        store(upper + i, load(upper + i) + shuffle<Alternate<0>>(left[0], left[1]) +
                             shuffle<Advance<L - 1>>(carried[bin][0], up_right));
        store(lower + i, shuffle<Alternate<1>>(left[0], left[1]) +
                             shuffle<Advance<L - 1>>(carried[bin][1], down_right));
        carried[bin][0] = up_right;
        carried[bin][1] = down_right;
      }
    }
  }

  void measure_energy(int64_t row) {
    const float* histograms = histogram_row(row);
    float* energy = energy_row(row);
    const int64_t stride = cell_stride_, columns = columns_;
    for (int64_t x = 0; x < columns; x += L) {
      store(energy + x,
            hog_energy<Floats>([=](int bin) { return load(histograms + bin * stride + x); }));
    }
    energy[-1] = energy[0];
    energy[columns] = energy[columns - 1];
  }

  // For the 2x2 blocks of cells around the top edge of cell row `row`.
  void compute_factors(int64_t row) {
    const float *above = energy_row(greater<int64_t>(row - 1, 0)),
                *below = energy_row(lesser(row, rows_ - 1));
    float* factors = factor_row(row);
    for (int64_t x = 0; x <= columns_; x += L) {
      const Floats energy =
          load(above + x - 1) + load(above + x) + load(below + x - 1) + load(below + x);
      store(factors + x, 1.0f / square_root(energy + kHogEpsilon));
    }
  }

  void write_features(int64_t row) {
    const float *histograms = histogram_row(row), *above = factor_row(row),
                *below = factor_row(row + 1);
    const int64_t stride = cell_stride_, columns = columns_, plane = rows_ * columns_;
    float* out =
        static_cast<float*>(features_.data) + image_ * features_.size[1] * plane + row * columns;
    const int lanes = lesser<int64_t>(L, columns);
    for (int64_t next = 0; next < columns; next += L) {
      const int64_t x = lesser(next, columns - lanes);
      const Floats factors[4] = {load(above + x), load(above + x + 1), load(below + x),
                                 load(below + x + 1)};
      hog_features([=](int bin) { return load(histograms + bin * stride + x); }, factors,
                   dalal_triggs_,
                   [=](int channel, Floats value) {
                     __builtin_prefetch(out + channel * plane + x + 64, 1);
                     store_first(out + channel * plane + x, value, lanes);
                   });
    }
  }

  const Tensor &images_, &features_;
  const int64_t cell_;
  const bool dalal_triggs_;
  const int64_t channels_, height_, width_, rows_, columns_;
  const int64_t margin_, pixel_stride_, cell_stride_;
  Buffer<float> pixels_;   // the rows that one band needs, in a ring
  Buffer<int32_t> votes_;  // all ones for the columns that vote
  Buffer<const float*> band_rows_;
  Buffer<float> magnitudes_;          // for two pixel rows of a tile
  Buffer<int32_t> targets_;           // for the same pixels, the byte offset of their bin in spans_
  Buffer<Shares> horizontal_shares_;  // by phase
  Buffer<Shares> spans_;              // [bin][span of the tile]
  Buffer<float> histograms_;          // [cell row, in a ring][bin][column]
  Buffer<float> energies_, factors_;
  const FindGradients find_gradients_ = choose_find_gradients();
  const Vote vote_ = choose_vote();
  int64_t image_ = 0, next_pixel_row_ = 0;
};

}  // namespace

void hog(TensorRef images, TensorRef features, int64_t cell_size, bool dalal_triggs, int threads) {
  const int64_t rows = features.size[2], all_rows = features.size[0] * rows;
  const double nanoseconds = 0.6 * images.size[0] * images.size[2] * images.size[3];
  parallel_for(all_rows, nanoseconds, threads, [&](int64_t begin, int64_t end) {
    HogScanner scanner(images, features, cell_size, dalal_triggs);
    for_each_image(begin, end, rows, [&](int64_t image, int64_t first, int64_t last) {
      scanner.scan(image, first, last);
    });
  });
}

}  // namespace handrot::HANDROT_ISA
