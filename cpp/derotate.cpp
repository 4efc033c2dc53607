// Every channel of a cell has the same four taps, so a vector holds channels. Planar maps are
// transposed to that layout and back, a vector of channels at a time, within the cache.
#include "buffer.h"
#include "common/derotate_taps.h"
#include "kernels.h"
#include "pages.h"
#include "simd.h"
#include "threads.h"
#include "transpose.h"

namespace handrot::HANDROT_ISA {
namespace {

struct Shape {
  explicit Shape(const Tensor& maps)
      : samples(maps.size[0]),
        channels(maps.size[1]),
        height(maps.size[2]),
        width(maps.size[3]),
        cells(height * width),
        planar(channels > 1 && cells > 1 && maps.stride[1] != 1) {}
  int64_t elements() const { return samples * channels * cells; }

  int64_t samples, channels, height, width, cells;
  bool planar;
};

// Calls `body(offset, read, write)` for each vector of `count` values, the last of which may be
// short.
template <class T, class Body>
HANDROT_INLINE void for_each_vector(int64_t count, const Body& body) {
  constexpr int L = kLanes<T>;
  int64_t i = 0;
  for (; i + L <= count; i += L) {
    body([=](const T* from) { return load(from + i); },
         [=](T* to, Vec<T> value) { store(to + i, value); });
  }
  if (i == count) return;
  const int rest = count - i;
  body([=](const T* from) { return load_first(from + i, rest); },
       [=](T* to, Vec<T> value) { store_first(to + i, value, rest); });
}

// One sample's rotation, applied to channels-last maps.
template <class T>
class Rotation {
 public:
  Rotation(const Shape& shape, bool mean, bool with_slopes)
      : shape_(shape),
        mean_(mean),
        with_slopes_(with_slopes),
        taps_(shape.cells),
        slopes_(with_slopes ? shape.cells : 0),
        outside_(2 * round_up(shape.channels, kLanes<T>)) {
    outside_.clear();
  }

  void aim(const T* direction) {
    for (int32_t y = 0, i = 0; y < shape_.height; ++y) {
      for (int32_t x = 0; x < shape_.width; ++x, ++i) {
        taps_[i] = derotate_taps<T>(x, y, shape_.width, shape_.height, direction[0], direction[1],
                                    mean_, with_slopes_ ? &slopes_[i] : nullptr);
      }
    }
  }

  __attribute__((always_inline)) void apply(const T* features, T* upright, int64_t channels) const {
    const T* zeros = outside_.data();
    const Taps<T>* all_taps = taps_.data();
    for (int64_t i = 0, cells = shape_.cells; i < cells; ++i) {
      const T* source[4];
      Vec<T> weight[4];
      for (int t = 0; t < 4; ++t) {
        source[t] = locate(all_taps[i].cell[t], features, channels, zeros);
        weight[t] = splat(all_taps[i].weight[t]);
      }
      for_each_vector<T>(channels, [&](auto read, auto write) {
        Vec<T> sum = read(source[0]) * weight[0];
        for (int t = 1; t < 4; ++t) sum = multiply_add(read(source[t]), weight[t], sum);
        write(upright + i * channels, sum);
      });
    }
  }

  __attribute__((always_inline)) void spread_back(const T* grad, T* grad_features,
                                                  int64_t channels) const {
    T* discarded = &outside_[round_up(shape_.channels, kLanes<T>)];
    const Taps<T>* all_taps = taps_.data();
    memset(grad_features, 0, shape_.cells * channels * sizeof(T));
    for (int64_t i = 0, cells = shape_.cells; i < cells; ++i) {
      T* target[4];
      Vec<T> weight[4];
      for (int t = 0; t < 4; ++t) {
        target[t] = locate(all_taps[i].cell[t], grad_features, channels, discarded);
        weight[t] = splat(all_taps[i].weight[t]);
      }
      for_each_vector<T>(channels, [&](auto read, auto write) {
        const Vec<T> incoming = read(grad + i * channels);
        for (int t = 0; t < 4; ++t)
          write(target[t], multiply_add(incoming, weight[t], read(target[t])));
      });
    }
  }

  __attribute__((always_inline)) void add_direction_gradient(const T* grad, const T* features,
                                                             int64_t channels,
                                                             T* grad_direction) const {
    Vec<T> by_cosine{}, by_sine{};
    for (int64_t i = 0; i < shape_.cells; ++i) {
      const T* source[4];
      for (int t = 0; t < 4; ++t)
        source[t] = locate<const T>(taps_[i].cell[t], features, channels, outside_.data());
      Vec<T> products[4] = {};
      for_each_vector<T>(channels, [&](auto read, auto) {
        const Vec<T> incoming = read(grad + i * channels);
        for (int t = 0; t < 4; ++t)
          products[t] = multiply_add(incoming, read(source[t]), products[t]);
      });
      Vec<T> cosine_part{}, sine_part{};
      for (int t = 0; t < 4; ++t) {
        cosine_part = multiply_add(products[t], splat(slopes_[i].by_cosine[t]), cosine_part);
        sine_part = multiply_add(products[t], splat(slopes_[i].by_sine[t]), sine_part);
      }
      by_cosine += cosine_part;
      by_sine += sine_part;
    }
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      grad_direction[0] += by_cosine[lane];
      grad_direction[1] += by_sine[lane];
    }
  }

 private:
  template <class Value>
  HANDROT_INLINE Value* locate(int32_t cell, Value* map, int64_t channels, Value* outside) {
    return cell < 0 ? outside : map + cell * channels;
  }

  const Shape shape_;
  const bool mean_, with_slopes_;
  Buffer<Taps<T>> taps_;
  Buffer<TapSlopes<T>> slopes_;
  Buffer<T> outside_;  // a cell of zeros to read, then a cell to write to in vain
};

// Up to a vector of planes, held channels-last.
template <class T>
class Slab {
 public:
  explicit Slab(const Shape& shape)
      : cells_(shape.cells), values_(shape.planar ? cells_ * kLanes<T> : 0) {}

  T* data() const { return values_.data(); }

  const T* read(const T* planes, int64_t count) {
    if (count < kLanes<T>) values_.clear();
    transpose_matrix(planes, cells_, data(), kLanes<T>, count, cells_);
    return data();
  }

  void write(T* planes, int64_t count) const {
    transpose_matrix(data(), kLanes<T>, planes, cells_, cells_, count);
  }

 private:
  const int64_t cells_;
  Buffer<T> values_;
};

template <class T>
void forward(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  constexpr int64_t L = kLanes<T>;
  const Shape shape(features);
  prefer_huge_pages(upright.data, shape.elements() * sizeof(T));
  parallel_for(shape.samples, 0.2 * shape.elements(), threads, [&](int64_t begin, int64_t end) {
    Rotation<T> rotation(shape, mean, false);
    Slab<T> source(shape), target(shape);
    for (int64_t sample = begin; sample < end; ++sample) {
      rotation.aim(static_cast<const T*>(direction.data) + 2 * sample);
      const int64_t start = sample * shape.channels * shape.cells;
      const T* in = static_cast<const T*>(features.data) + start;
      T* out = static_cast<T*>(upright.data) + start;
      if (!shape.planar) {
        rotation.apply(in, out, shape.channels);
        continue;
      }
      for (int64_t c = 0; c < shape.channels; c += L) {
        const int64_t count = lesser(L, shape.channels - c), at = c * shape.cells;
        rotation.apply(source.read(in + at, count), target.data(), L);
        target.write(out + at, count);
      }
    }
  });
}

template <class T>
void backward(TensorRef grad, TensorRef features, TensorRef direction, TensorRef grad_features,
              TensorRef grad_direction, bool mean, int threads) {
  constexpr int64_t L = kLanes<T>;
  const Shape shape(features);
  prefer_huge_pages(grad_features.data, shape.elements() * sizeof(T));
  parallel_for(shape.samples, 0.4 * shape.elements(), threads, [&](int64_t begin, int64_t end) {
    Rotation<T> rotation(shape, mean, grad_direction.data);
    Slab<T> incoming(shape), other(shape);
    for (int64_t sample = begin; sample < end; ++sample) {
      rotation.aim(static_cast<const T*>(direction.data) + 2 * sample);
      const int64_t start = sample * shape.channels * shape.cells;
      const T* from = static_cast<const T*>(grad.data) + start;
      const T* maps = static_cast<const T*>(features.data) + start;
      T* to = static_cast<T*>(grad_features.data) + start;
      T* slope = grad_direction.data ? static_cast<T*>(grad_direction.data) + 2 * sample : nullptr;
      if (!shape.planar) {
        if (slope) rotation.add_direction_gradient(from, maps, shape.channels, slope);
        rotation.spread_back(from, to, shape.channels);
        continue;
      }
      for (int64_t c = 0; c < shape.channels; c += L) {
        const int64_t count = lesser(L, shape.channels - c), at = c * shape.cells;
        incoming.read(from + at, count);
        if (slope)
          rotation.add_direction_gradient(incoming.data(), other.read(maps + at, count), L, slope);
        rotation.spread_back(incoming.data(), other.data(), L);
        other.write(to + at, count);
      }
    }
  });
}

}  // namespace

void derotate(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  (features.dtype == DType::kFloat64 ? forward<double> : forward<float>)(features, direction,
                                                                         upright, mean, threads);
}

void derotate_backward(TensorRef grad, TensorRef features, TensorRef direction,
                       TensorRef grad_features, TensorRef grad_direction, bool mean, int threads) {
  (features.dtype == DType::kFloat64
       ? backward<double>
       : backward<float>)(grad, features, direction, grad_features, grad_direction, mean, threads);
}

}  // namespace handrot::HANDROT_ISA
