// The middle stage of the HOG cascade: scores only the windows that the coarse stage lets through,
// and reports the peaks among them.
#include "buffer.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

// A vector holds part of one row of one window. Rows are short, so a wider one would be wasted.
constexpr int kRun = kLanes<float> < 8 ? kLanes<float> : 8;
using Run = Vec<float, kRun>;
constexpr int kWindowsAtOnce = 8;
constexpr float kUnscored = -__builtin_inff();

// A template as vectors, each with the offset of its features from the window's first cell.
class SparseScorer {
 public:
  SparseScorer(const Tensor& features, const Tensor& weights, float bias)
      : features_(static_cast<const float*>(features.data)),
        size_(features.size[1] * features.size[2] * features.size[3]),
        count_(weights.size[1] * weights.size[2] * ceil_div(weights.size[3], kRun)),
        bias_(bias),
        weights_(count_),
        offsets_(count_) {
    const float* weight = static_cast<const float*>(weights.data);
    const int64_t width = weights.size[3];
    int64_t run = 0;
    for (int64_t channel = 0; channel < weights.size[1]; ++channel) {
      for (int64_t y = 0; y < weights.size[2]; ++y, weight += width) {
        for (int64_t x = 0; x < width; x += kRun, ++run) {
          for (int i = 0; i < kRun; ++i) weights_[run][i] = x + i < width ? weight[x + i] : 0;
          offsets_[run] = (channel * features.size[2] + y) * features.size[3] + x;
        }
      }
    }
  }

  // `cells` rise. Writes each window's score to `scores` at the index of its first cell.
  void score(const int64_t* cells, int64_t count, float* scores) const {
    for (; count > 0 && cells[count - 1] + offsets_[count_ - 1] + kRun > size_; --count) {
      scores[cells[count - 1]] = score_at_end_of_map(cells[count - 1]);
    }
    for (int64_t first = 0; first < count; first += kWindowsAtOnce) {
      const float* windows[kWindowsAtOnce];
      for (int w = 0; w < kWindowsAtOnce; ++w) {
        windows[w] = features_ + cells[lesser(first + w, count - 1)];
      }
      Run sums[kWindowsAtOnce] = {};
      for (int64_t run = 0; run < count_; ++run) {
        const Run weight = weights_[run];
        const int64_t offset = offsets_[run];
        HANDROT_UNROLL
        for (int w = 0; w < kWindowsAtOnce; ++w) {
          sums[w] = multiply_add(load_as<Run>(windows[w] + offset), weight, sums[w]);
        }
      }
      HANDROT_UNROLL
      for (int group = 0; group < kWindowsAtOnce; group += kRun) {
        const Run totals = sum_each(sums + group) + bias_;
        for (int w = 0; w < kRun; ++w) scores[windows[group + w] - features_] = totals[w];
      }
    }
  }

 private:
  // The zero weights that fill a vector would be read against memory past the map.
  float score_at_end_of_map(int64_t cell) const {
    float sum = bias_;
    for (int64_t run = 0; run < count_; ++run) {
      const int64_t start = cell + offsets_[run];
      for (int i = 0; i < kRun && start + i < size_; ++i) {
        sum += weights_[run][i] * features_[start + i];
      }
    }
    return sum;
  }

  const float* features_;
  const int64_t size_, count_;
  const float bias_;
  Buffer<Run> weights_;
  Buffer<int64_t> offsets_;
};

// Lists the windows of row y whose coarse score, interpolated, reaches the threshold. Both levels
// have a margin of one cell, so window 2j - 1 here coincides with window j an octave up.
int64_t list_survivors(const Tensor& coarse, float threshold, int64_t y, int64_t columns,
                       int64_t first_cell, int64_t* cells) {
  const auto row = [&](int64_t i) {
    return static_cast<const float*>(coarse.data) + lesser(i, coarse.size[2] - 1) * coarse.size[3];
  };
  const float *upper = row((y + 1) / 2), *lower = row(y / 2 + 1);
  float left = upper[0] + lower[0];
  int64_t count = 0;
  for (int64_t x = 0; x < columns; x += 2) {
    const int64_t j = lesser(x / 2 + 1, coarse.size[3] - 1);
    const float right = upper[j] + lower[j];
    cells[count] = first_cell + x;
    count += left + right >= 4 * threshold;
    cells[count] = first_cell + x + 1;
    count += (right >= 2 * threshold) & (x + 1 < columns);
    left = right;
  }
  return count;
}

// Of equal neighbours the first wins, so that no two peaks touch.
bool is_peak(const float* score, int64_t stride) {
  const float *above = score - stride, *below = score + stride;
  return *score > greater(greater(above[-1], above[0]), greater(above[1], score[-1])) &&
         *score >= greater(greater(below[-1], below[0]), greater(below[1], score[1]));
}

}  // namespace

int64_t score_survivors(TensorRef features, TensorRef weights, TensorRef bias, TensorRef coarse,
                        TensorRef peaks, float coarse_threshold, float threshold, int threads) {
  const int64_t width = features.size[3], columns = width - weights.size[3] + 1;
  const int64_t rows = features.size[2] - weights.size[2] + 1;
  // Templates are over one cell wide, so unscored cells part the rows. More lie above and below.
  const int64_t padded_size = (rows + 2) * width + 1 + kLanes<float>;
  Buffer<float> padded(padded_size);
  for (int64_t i = 0; i < padded_size; ++i) padded[i] = kUnscored;
  float* scores = &padded[width + 1];

  const SparseScorer scorer(features, weights, *static_cast<const float*>(bias.data));
  parallel_for(rows, 10.0 * rows * columns, threads, [&](int64_t begin, int64_t end) {
    Buffer<int64_t> cells((end - begin) * columns + 2);
    int64_t count = 0;
    for (int64_t y = begin; y < end; ++y) {
      count += list_survivors(coarse, coarse_threshold, y, columns, y * width, &cells[count]);
    }
    scorer.score(cells.data(), count, scores);
  });

  float* out = static_cast<float*>(peaks.data);
  int64_t count = 0;
  for (int64_t first = 0; first < rows * width; first += kLanes<float>) {
    uint32_t high = greater_bits(load(scores + first), splat(threshold));
    for (; high && count < peaks.size[0]; high &= high - 1) {
      const int64_t cell = first + __builtin_ctz(high);
      if (!is_peak(scores + cell, width)) continue;
      float* peak = out + 3 * count++;
      peak[0] = cell % width, peak[1] = cell / width, peak[2] = scores[cell];
    }
  }
  return count;
}

}  // namespace handrot::HANDROT_ISA
