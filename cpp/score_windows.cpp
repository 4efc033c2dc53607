// Two register-blocked kernels. On planar maps a vector holds neighbouring windows. On
// channels-last maps each row of a window is one run of memory, and a vector holds part of it.
#include "buffer.h"
#include "kernels.h"
#include "simd.h"
#include "threads.h"
#include "transpose.h"

namespace handrot::HANDROT_ISA {
namespace {

template <class T>
struct Problem {
  const T *features, *weights, *bias;
  T* scores;
  int64_t image_stride, channel_stride, row_stride, column_stride;
  int64_t images, channels, width, templates, window_height, window_width, rows, columns;

  int64_t window_area() const { return window_height * window_width; }
  T* scores_of(int64_t image, int64_t k) const {
    return scores + (image * templates + k) * rows * columns;
  }
  double nanoseconds() const {
    return double(images * rows * columns) * templates * channels * window_area() / (6 * kLanes<T>);
  }
};

// Calls `body(size, first)` on groups of at most Most templates, with the size as a constant.
template <int Most, class Body>
void for_template_groups(int64_t first, int64_t count, const Body& body) {
  for (; first + Most <= count; first += Most) body(std::integral_constant<int, Most>(), first);
  if constexpr (Most > 1) for_template_groups<Most - 1>(first, count, body);
}

// Adds Depth rows of K templates to Rows rows of windows. Each loaded vector serves all it can.
template <int K, int Rows, int Depth, class T>
HANDROT_INLINE void add_template_rows(const Problem<T>& p, const T* features, const T* weights,
                                      Vec<T> (&sums)[K][Rows]) {
  const int64_t template_size = p.channels * p.window_area();
  for (int64_t dx = 0; dx < p.window_width; ++dx) {
    Vec<T> weight[K][Depth];
    HANDROT_UNROLL
    for (int i = 0; i < K * Depth; ++i) {
      weight[i / Depth][i % Depth] =
          splat(weights[i / Depth * template_size + i % Depth * p.window_width + dx]);
    }
    HANDROT_UNROLL
    for (int y = 0; y < Rows + Depth - 1; ++y) {
      const Vec<T> value = in_register(load(features + y * p.row_stride + dx));
      HANDROT_UNROLL
      for (int i = 0; i < K * Depth; ++i) {
        const int k = i / Depth, dy = i % Depth, row = y - dy;
        if (row >= 0 && row < Rows) sums[k][row] = multiply_add(value, weight[k][dy], sums[k][row]);
      }
    }
  }
}

template <int K, int Rows, class T>
void score_planar_block(const Problem<T>& p, int64_t image, int64_t first, int64_t y, int64_t x) {
  constexpr int kDepth = K * (Rows + 3) < kRegisters ? 3 : 2;
  Vec<T> sums[K][Rows];
  HANDROT_UNROLL
  for (int i = 0; i < K * Rows; ++i) sums[i / Rows][i % Rows] = splat(p.bias[first + i / Rows]);
  for (int64_t c = 0; c < p.channels; ++c) {
    const T* features =
        p.features + image * p.image_stride + c * p.channel_stride + y * p.row_stride + x;
    const T* weights = p.weights + (first * p.channels + c) * p.window_area();
    int64_t dy = 0;
    for (; dy + kDepth <= p.window_height; dy += kDepth) {
      add_template_rows<K, Rows, kDepth>(p, features + dy * p.row_stride,
                                         weights + dy * p.window_width, sums);
    }
    for (; dy < p.window_height; ++dy) {
      add_template_rows<K, Rows, 1>(p, features + dy * p.row_stride, weights + dy * p.window_width,
                                    sums);
    }
  }
  HANDROT_UNROLL
  for (int i = 0; i < K * Rows; ++i) {
    store(p.scores_of(image, first + i / Rows) + (y + i % Rows) * p.columns + x,
          sums[i / Rows][i % Rows]);
  }
}

constexpr int kBandRows = 10;

// Needs kBandRows rows and a vector of columns. Blocks at the edges overlap their neighbours.
template <class T>
void score_planar(const Problem<T>& p, int threads) {
  constexpr int64_t L = kLanes<T>;
  const int64_t bands = p.rows / kBandRows;
  parallel_for(p.images * bands, p.nanoseconds(), threads, [&](int64_t begin, int64_t end) {
    for_each_image(begin, end, bands, [&](int64_t image, int64_t first_band, int64_t last_band) {
      const int64_t bottom = last_band == bands ? p.rows : last_band * kBandRows;
      for (int64_t top = first_band * kBandRows; top < bottom; top += kBandRows) {
        for (int64_t left = 0; left < p.columns; left += L) {
          const int64_t x = lesser(left, p.columns - L);
          for_template_groups<kRegisters / 8>(0, p.templates, [&](auto size, int64_t first) {
            constexpr int K = size,
                          kRows = K * (kBandRows + 3) < kRegisters ? kBandRows : kBandRows / 2;
            for (int64_t y = top; y < lesser(top + kBandRows, bottom); y += kRows) {
              score_planar_block<K, kRows>(p, image, first, lesser(y, bottom - kRows), x);
            }
          });
        }
      }
    });
  });
}

// One image whose cells lie channel after channel, column after column.
template <class T>
struct InterleavedMap {
  const T* top_row;
  int64_t row_stride;
};

// Scores `count` windows in reading order from the start of `map`. `packed` holds, for each vector
// of each window row, that part of K templates in turn.
template <int K, class T>
void score_interleaved_run(const Problem<T>& p, InterleavedMap<T> map, const Vec<T>* packed,
                           const T* bias, T* scores, int64_t count) {
  constexpr int L = kLanes<T>, kWindows = K == 1 ? 8
                                          : (kRegisters - 1) / (K + 1) > 8
                                              ? 8
                                              : (kRegisters - 1) / (K + 1);
  const int64_t run = p.window_width * p.channels, plane = p.rows * p.columns;
  const T* row = map.top_row;
  int64_t column = 0;
  for (int64_t first = 0; first < count; first += kWindows) {
    const T* windows[kWindows];
    HANDROT_UNROLL
    for (int w = 0; w < kWindows; ++w) {
      windows[w] = row + column * p.channels;
      if (first + w + 1 < count && ++column == p.columns) column = 0, row += map.row_stride;
    }
    Vec<T> sums[(K * kWindows + L - 1) / L * L] = {};
    const Vec<T>* weights = packed;
    const auto add = [&](auto read) __attribute__((always_inline)) {
      Vec<T> values[kWindows];
      HANDROT_UNROLL
      for (int w = 0; w < kWindows; ++w) values[w] = read(windows[w]);
      HANDROT_UNROLL
      for (int k = 0; k < K; ++k) {
        const Vec<T> weight = in_register(*weights++);
        HANDROT_UNROLL
        for (int w = 0; w < kWindows; ++w) {
          sums[k * kWindows + w] = multiply_add(values[w], weight, sums[k * kWindows + w]);
        }
      }
    };
    for (int64_t dy = 0; dy < p.window_height; ++dy) {
      int64_t at = dy * map.row_stride;
      for (int64_t i = run / L; i > 0; --i, at += L)
        add([=](const T* window) { return load(window + at); });
      if (run % L) add([=](const T* window) { return load_first(window + at, run % L); });
    }
    T totals[sizeof sums / sizeof(sums[0])];
    HANDROT_UNROLL
    for (int i = 0; i < K * kWindows; i += L) store(totals + i, sum_each(sums + i));
    HANDROT_UNROLL
    for (int i = 0; i < K * kWindows; ++i) {
      const int k = i / kWindows, w = i % kWindows;
      if (first + w < count) scores[k * plane + first + w] = totals[i] + bias[k];
    }
  }
}

// Copies rows first..last - 1 of a map with any strides, channels last.
template <class T>
void interleave(const Problem<T>& p, const T* map, int64_t first, int64_t last, T* out) {
  for (int64_t y = first; y < last; ++y, out += p.width * p.channels) {
    const T* row = map + y * p.row_stride;
    if (p.column_stride == 1) {
      transpose_matrix(row, p.channel_stride, out, p.channels, p.channels, p.width);
      continue;
    }
    for (int64_t x = 0; x < p.width; ++x) {
      for (int64_t c = 0; c < p.channels; ++c)
        out[x * p.channels + c] = row[x * p.column_stride + c * p.channel_stride];
    }
  }
}

template <class T>
void score_interleaved(const Problem<T>& p, int threads) {
  constexpr int L = kLanes<T>, kGroup = kRegisters / 4;
  const int64_t run = p.window_width * p.channels, row_vectors = ceil_div(run, L);
  const int64_t template_vectors = p.window_height * row_vectors;
  Buffer<Vec<T>> packed(p.templates * template_vectors);
  Buffer<T> cells(p.channels * p.window_area());
  for_template_groups<kGroup>(0, p.templates, [&](int size, int64_t first) {
    for (int k = 0; k < size; ++k) {
      const T* weights = p.weights + (first + k) * p.channels * p.window_area();
      transpose_matrix(weights, p.window_area(), cells.data(), p.channels, p.channels,
                       p.window_area());
      Vec<T>* out = &packed[first * template_vectors + k];
      for (int64_t dy = 0; dy < p.window_height; ++dy) {
        for (int64_t i = 0; i < run; i += L, out += size) {
          *out = load_first(&cells[dy * run + i], lesser<int64_t>(L, run - i));
        }
      }
    }
  });

  const bool in_place = (p.channel_stride == 1 || p.channels == 1) && p.column_stride == p.channels;
  parallel_for(p.images * p.rows, p.nanoseconds(), threads, [&](int64_t begin, int64_t end) {
    const int64_t most_rows = lesser(end - begin, p.rows) + p.window_height - 1;
    Buffer<T> copy(in_place ? 0 : most_rows * p.width * p.channels);
    for_each_image(begin, end, p.rows, [&](int64_t image, int64_t top, int64_t bottom) {
      const T* features = p.features + image * p.image_stride;
      InterleavedMap<T> map{features + top * p.row_stride, p.row_stride};
      if (!in_place) {
        interleave(p, features, top, bottom + p.window_height - 1, copy.data());
        map = {copy.data(), p.width * p.channels};
      }
      for_template_groups<kGroup>(0, p.templates, [&](auto size, int64_t first) {
        score_interleaved_run<size>(p, map, &packed[first * template_vectors], p.bias + first,
                                    p.scores_of(image, first) + top * p.columns,
                                    (bottom - top) * p.columns);
      });
    });
  });
}

template <class T>
void score(TensorRef features, TensorRef weights, TensorRef bias, TensorRef scores, int threads) {
  const Problem<T> p{static_cast<const T*>(features.data),
                     static_cast<const T*>(weights.data),
                     static_cast<const T*>(bias.data),
                     static_cast<T*>(scores.data),
                     features.stride[0],
                     features.stride[1],
                     features.stride[2],
                     features.stride[3],
                     features.size[0],
                     features.size[1],
                     features.size[3],
                     weights.size[0],
                     weights.size[2],
                     weights.size[3],
                     scores.size[2],
                     scores.size[3]};
  const bool planar = p.column_stride == 1 && p.columns >= kLanes<T> && p.rows >= kBandRows;
  planar ? score_planar(p, threads) : score_interleaved(p, threads);
}

}  // namespace

void score_windows(TensorRef features, TensorRef weights, TensorRef bias, TensorRef scores,
                   int threads) {
  (features.dtype == DType::kFloat64 ? score<double> : score<float>)(features, weights, bias,
                                                                     scores, threads);
}

}  // namespace handrot::HANDROT_ISA
