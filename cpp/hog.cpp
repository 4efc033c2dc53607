// HOG in one pass down the image. The pixels between four cell centres form a span, and a row of
// spans a band. Each pixel adds its four bilinear shares to its span with a single 4-float update;
// the spans are then folded into rows of cells, which are normalised as soon as they are complete.
#include <initializer_list>

#include "buffer.h"
#include "common/hog_math.h"
#include "hog_gradients.h"
#include "kernels.h"
#include "simd.h"
#include "simd/gather.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int L = kLanes<float>;
// Spans that are voted on together, few enough to stay in the first-level cache.
constexpr int kTile = 32;
// Spans that the innermost loop votes on, needed or not.
constexpr int kBatch = kLanes<float> < 8 ? 4 : 8;

// Shares for the cells up-left, down-left, up-right and down-right of a span.
using Shares = Vec<float, 4>;

// One bin of a tile: the even spans, then the odd ones. Each half reads as the upper and lower
// shares of one cell after another, the first from cell -1 on and the second from cell 0.
using Spans = Shares[2][kTile / 2];

// Lanes in the order of a followed by b, from that in which Halves leaves them.
struct InOrder {
  static constexpr int source(int lane, int lanes) {
    return lane % (lanes / 2) / 2 * 4 + lane / (lanes / 2) * 2 + lane % 2;
  }
};

template <class Gradients>
class HogScanner {
  using Pixel = typename Gradients::Pixel;
  using Target = typename Gradients::Target;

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
        pixel_stride_(round_up((columns_ + 2) * cell + Gradients::kStep + 3 * L, 2 * L)),
        cell_stride_(round_up(columns_ + 1, L) + 2 * L),
        stretch_(round_up(kTile * cell, Gradients::kStep)),
        pixels_((cell + 2) * channels_ * pixel_stride_),
        band_rows_(cell + 2),
        magnitudes_(2 * stretch_),
        targets_(2 * stretch_),
        horizontal_shares_(cell),
        spans_(kHogBins + 1),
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
      horizontal_shares_[phase] = Shares{1 - right, 1 - right, right, right} / Gradients::kUnit;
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
  using Vote = void (HogScanner::*)(float, int64_t, int);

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
  Pixel* pixel_row(int64_t y) const {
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
        Gradients::read_row(images_, image_, y, pixel_row(y), pixel_stride_);
      }
      next_pixel_row_ = last + 1;
      for (int64_t y = first - 1; y <= last; ++y) band_rows_[y - first + 1] = pixel_row(y);
    }
    Shares carried[kHogBins] = {};
    for (int64_t span = 0; span <= columns_; span += kTile) {
      const int count = lesser<int64_t>(kTile, columns_ + 1 - span);
      // Voting runs a row behind, so that it never waits for the gradients just before it.
      for (int64_t y = first; y <= last && first < last; ++y) {
        if (y < last) find_gradients(&band_rows_[y - first], y % 2, span, count);
        if (y > first) (this->*vote_)(hog_share(y - 1 - start, cell_), (y - 1) % 2, count);
      }
      fold_spans(band, span, count, carried);
    }
  }

  void find_gradients(const Pixel* const* rows, int64_t half, int64_t span, int count) {
    const int64_t left = span * cell_ - (cell_ + 1) / 2, length = count * cell_;
    const int64_t channels = channels_, stride = pixel_stride_;
    const Pixel *above = rows[0] + left, *here = rows[1] + left, *below = rows[2] + left;
    float* magnitudes = &magnitudes_[half * stretch_];
    Target* targets = &targets_[half * stretch_];
    for (int64_t x = 0; x < length; x += Gradients::kStep) {
      Gradients::template find<sizeof(Spans)>(above + x, here + x, below + x, channels, stride,
                                              magnitudes + x, targets + x);
    }
    // The outermost pixels do not vote. Beyond them lie zeros, whose neighbours do not either.
    for (int64_t x : {int64_t(-1), int64_t(0), width_ - 1, width_}) {
      if (x >= left && x < left + length) magnitudes[x - left] = 0;
    }
  }

  // Successive updates go to different spans, so that none waits for the one before.
  // Common cell sizes are constants, which leaves four instructions a pixel; 0 stands for any.
  template <int Cell>
  void vote(float down, int64_t half, int count) {
    const int64_t cell = Cell ? Cell : cell_;
    const Shares vertical{1 - down, down, 1 - down, down};
    // One load of four magnitudes leaves more of the memory ports to the updates.
    constexpr int kPhases = Cell && Cell % 4 == 0 ? 4 : 1;
    for (int64_t phase = 0; phase < cell; phase += kPhases) {
      Shares shares[kPhases];
      for (int p = 0; p < kPhases; ++p) shares[p] = horizontal_shares_[phase + p] * vertical;
      const float* magnitude = &magnitudes_[half * stretch_ + phase];
      const Target* target = &targets_[half * stretch_ + phase];
      char* spans = reinterpret_cast<char*>(spans_.data());
      for (int first = 0; first < count; first += kBatch) {
        Shares loaded[kBatch];
        HANDROT_UNROLL
        for (int p = 0; p < kPhases; ++p) {
          HANDROT_UNROLL
          for (int i = 0; i < kBatch; ++i) {
            if (kPhases == 1) loaded[i] = magnitude[i * cell] - Shares{};
            if (kPhases > 1 && p == 0)
              loaded[i] = in_register(load_as<Shares>(magnitude + i * cell));
            Shares& sum = (*reinterpret_cast<Spans*>(spans + target[i * cell + p]))[i % 2][i / 2];
            sum = multiply_add(kPhases > 1 ? loaded[i][p] - Shares{} : loaded[i], shares[p], sum);
          }
        }
        spans += kBatch / 2 * sizeof(Shares), magnitude += kBatch * cell, target += kBatch * cell;
      }
    }
  }

  // Cell x takes the right shares of span x and the left shares of span x + 1. Clears them.
  void fold_spans(int64_t band, int64_t first_span, int count, Shares (&carried)[kHogBins]) {
    float *upper = histogram_row(band - 1) + first_span - 1,
          *lower = histogram_row(band) + first_span - 1;
    const int64_t stride = cell_stride_;
    float *even = reinterpret_cast<float*>(spans_.data()), *rest = even + kHogBins * 4 * kTile;
    const Floats zero = in_register(Floats{});  // or the loops become slow calls
    for (int i = 0; i < 4 * kTile; i += L) {
      store(even + i, load(even + i) + load(rest + i));
      store(rest + i, zero);
    }
    for (int bin = 0; bin < kHogBins; ++bin, upper += stride, lower += stride, even += 4 * kTile) {
      float* odd = even + 2 * kTile;
      const Floats before =
          Floats(splat(load_as<int64_t>(reinterpret_cast<float*>(carried + bin) + 2)));
      carried[bin] = load_as<Shares>(odd + 2 * kTile - 4);
      HANDROT_UNROLL
      for (int i = 0; i < kTile; i += L) {
        if (i >= count) break;
        Floats shifted = load(odd + 2 * i - 2);
        if (i == 0) shifted = lane_numbers() < 2 ? before : shifted;
        const Floats a = load(even + 2 * i) + shifted;
        const Floats b = load(even + 2 * i + L) + load(odd + 2 * i + L - 2);
        const Floats up = shuffle<Halves<0>>(a, b), down = shuffle<Halves<1>>(a, b);
        store(upper + i, load(upper + i) + shuffle<InOrder>(up, up));
        store(lower + i, shuffle<InOrder>(down, down));
      }
      HANDROT_UNROLL
      for (int i = 0; i < 4 * kTile; i += L) store(even + i, zero);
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
  const int64_t margin_, pixel_stride_, cell_stride_, stretch_;
  Buffer<Pixel> pixels_;  // the rows that one band needs, in a ring
  Buffer<const Pixel*> band_rows_;
  Buffer<float> magnitudes_;          // for two pixel rows of a tile
  Buffer<Target> targets_;            // for the same pixels, the byte offset of their bin in spans_
  Buffer<Shares> horizontal_shares_;  // by phase
  Buffer<Spans> spans_;               // by bin
  Buffer<float> histograms_;          // [cell row, in a ring][bin][column]
  Buffer<float> energies_, factors_;
  const Vote vote_ = choose_vote();
  int64_t image_ = 0, next_pixel_row_ = 0;
};

template <class Gradients>
void scan(TensorRef images, TensorRef features, int64_t cell_size, bool dalal_triggs, int threads) {
  const int64_t rows = features.size[2], all_rows = features.size[0] * rows;
  const double nanoseconds = 0.6 * images.size[0] * images.size[2] * images.size[3];
  parallel_for(all_rows, nanoseconds, threads, [&](int64_t begin, int64_t end) {
    HogScanner<Gradients> scanner(images, features, cell_size, dalal_triggs);
    for_each_image(begin, end, rows, [&](int64_t image, int64_t first, int64_t last) {
      scanner.scan(image, first, last);
    });
  });
}

}  // namespace

void hog(TensorRef images, TensorRef features, int64_t cell_size, bool dalal_triggs, int threads) {
  const bool colour = images.size[1] > 1;
  const auto kernel = images.dtype == DType::kUInt8
                          ? (colour ? scan<FloatGradients<true, true>> : scan<GreyGradients>)
                      : colour ? scan<FloatGradients<true, false>>
                               : scan<FloatGradients<false, false>>;
  kernel(images, features, cell_size, dalal_triggs, threads);
}

}  // namespace handrot::HANDROT_ISA
