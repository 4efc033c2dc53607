// Derotates channels-last maps where they lie. Every channel of a cell has the same four sources,
// so a vector holds channels.
#pragma once

#include <type_traits>

#include "../buffer.h"
#include "rotation.h"

namespace handrot::HANDROT_ISA {

template <class T>
class InPlace {
 public:
  // Rotated reads defeat the CPU's own prefetching, so `prefetch` fetches the next map meanwhile.
  InPlace(const Tensor& maps, int64_t channels, bool prefetch)
      : width_(maps.size[3]),
        height_(maps.size[2]),
        channels_(channels),
        ahead_(prefetch ? int64_t(width_) * height_ * channels * sizeof(T) : 1024),
        outside_(2 * channels) {
    outside_.clear();
  }

  __attribute__((noinline)) void forward(const Rotation<T>& rotation, const T* features, T* upright,
                                         int64_t top, int64_t bottom) const {
    const int64_t channels = channels_;
    const int64_t ahead = intptr_t(features) - intptr_t(upright) + ahead_;
    T* out = upright + top * width_ * channels;
    for_each_batch(rotation, top, bottom, [&](const Batch& batch, int count) HANDROT_INLINED {
      const T* sources[4][kBatch];
      locate(batch, count, features, outside_.data(), sources);
      for (int i = 0; i < count; ++i, out += channels) {
        const T* const from[4] = {sources[0][i], sources[1][i], sources[2][i], sources[3][i]};
        Vec<T> weights[4];
        for (int t = 0; t < 4; ++t) weights[t] = splat(batch.weights[t][i]);
        for_each_vector(channels, [&](auto read, auto write, int64_t c) HANDROT_INLINED {
          prefetch_at(out + c, ahead);
          write(out, blend({read(from[0]), read(from[1]), read(from[2]), read(from[3])}, weights));
        });
      }
    });
  }

  // `grad_direction` may be null.
  __attribute__((noinline)) void backward(const Rotation<T>& rotation, const T* grad,
                                          const T* features, T* grad_features, T* grad_direction) {
    const int64_t channels = channels_;
    const int64_t features_ahead = intptr_t(features) - intptr_t(grad) + ahead_;
    const int64_t out_ahead = intptr_t(grad_features) - intptr_t(grad) + ahead_;
    memset(grad_features, 0, int64_t(width_) * height_ * channels * sizeof(T));
    DirectionGradient<T> slopes;
    for_each_batch(rotation, 0, height_, [&](const Batch& batch, int count) HANDROT_INLINED {
      T* targets[4][kBatch];
      const T* sources[4][kBatch];
      locate(batch, count, grad_features, &outside_[channels], targets);
      if (grad_direction) locate(batch, count, features, outside_.data(), sources);
      for (int i = 0; i < count; ++i, grad += channels) {
        T* const to[4] = {targets[0][i], targets[1][i], targets[2][i], targets[3][i]};
        Vec<T> weights[4];
        for (int t = 0; t < 4; ++t) weights[t] = splat(batch.weights[t][i]);
        for_each_vector(channels, [&](auto read, auto write, int64_t c) HANDROT_INLINED {
          prefetch_at(grad + c, out_ahead);
          const Vec<T> incoming = read(grad);
          Vec<T> sums[4];
          for (int t = 0; t < 4; ++t) sums[t] = multiply_add(incoming, weights[t], read(to[t]));
          for (int t = 0; t < 4; ++t) write(to[t], sums[t]);
        });
        if (!grad_direction) continue;
        const T* const from[4] = {sources[0][i], sources[1][i], sources[2][i], sources[3][i]};
        Vec<T> a{}, b{}, c{}, d{};
        for_each_vector(channels, [&](auto read, auto, int64_t first) HANDROT_INLINED {
          prefetch_at(grad + first, features_ahead);
          const Vec<T> incoming = read(grad);
          a = multiply_add(incoming, read(from[0]), a),
          b = multiply_add(incoming, read(from[1]), b);
          c = multiply_add(incoming, read(from[2]), c),
          d = multiply_add(incoming, read(from[3]), d);
        });
        slopes.add(splat(T(1)), {a, b, c, d}, splat(batch.u[i]), splat(batch.v[i]),
                   splat(batch.right[i]), splat(batch.below[i]));
      }
    });
    if (grad_direction) slopes.add_to(grad_direction);
  }

 private:
  static constexpr int L = kLanes<T>, kBatch = 64;
  using Index = IndexOf<T>;

  struct alignas(64) Batch {
    T u[kBatch], v[kBatch], right[kBatch], below[kBatch], weights[4][kBatch];
    Index cells[4][kBatch];  // -1 outside the map
  };

  // The addresses of a batch's sources in `map`.
  template <class Value>
  HANDROT_INLINED void locate(const Batch& batch, int count, Value* map, const T* outside,
                              Value* (&places)[4][kBatch]) const {
    using Addresses = Vec<int64_t>;
    const int64_t cell_bytes = channels_ * sizeof(T);
    for (int i = 0; i < count; i += kLanes<int64_t>) {
      for (int t = 0; t < 4; ++t) {
        const auto cell = __builtin_convertvector(
            load_as<Vec<Index, kLanes<int64_t>>>(&batch.cells[t][i]), Addresses);
        const Addresses inside = intptr_t(map) + multiply(cell, cell_bytes);
        store(&places[t][i], cell < 0 ? Addresses{} + intptr_t(outside) : inside);
      }
    }
  }

  // Cell numbers fit in 32 bits, and AVX2 has no wider product.
  HANDROT_INLINE Vec<int64_t> multiply(Vec<int64_t> cell, int64_t bytes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if (bytes <= INT32_MAX)
      return Vec<int64_t>(_mm256_mul_epi32(__m256i(cell), _mm256_set1_epi64x(bytes)));
#endif
    return cell * bytes;
  }

  // Calls `body(batch, count)` for the cells of rows top..bottom - 1.
  template <class Body>
  HANDROT_INLINED void for_each_batch(const Rotation<T> rotation, int64_t top, int64_t bottom,
                                      const Body& body) const {
    const int32_t width = width_, height = height_;
    CellWalk<T> walk(width, top * width);
    Batch batch;
    for (int64_t left = (bottom - top) * width; left > 0; left -= kBatch) {
      const int count = lesser<int64_t>(kBatch, left);
      for (int i = 0; i < count; i += L, walk.advance()) {
        Sites<T> sites;
        rotation.find(walk.x, walk.y, sites);
        store(batch.u + i, sites.u), store(batch.right + i, sites.right);
        store(batch.v + i, sites.v), store(batch.below + i, sites.below);
        Vec<T> weights[4];
        find_weights(sites.right, sites.below, weights);
        // Negative outside.
        const auto beyond = [](Indices<T> place, int32_t extent) {
          return place | (extent - 1 - place);
        };
        // Unsigned, because the numbers of cells outside may overflow.
        using Unsigned = Vec<std::make_unsigned_t<Index>>;
        const Unsigned corner = Unsigned(sites.top) * uint32_t(width) + Unsigned(sites.left);
        HANDROT_UNROLL
        for (int t = 0; t < 4; ++t) {
          const Indices<T> outside =
              beyond(sites.left + t % 2, width) | beyond(sites.top + t / 2, height);
          store(batch.cells[t] + i,
                Indices<T>(corner + uint32_t(t / 2 * width + t % 2)) | (outside < 0));
          store(batch.weights[t] + i, weights[t]);
        }
      }
      body(batch, count);
    }
  }

  // Calls `body(read, write, first)` on `count` values: whole vectors, then halves, quarters and so
  // on.
  template <class Body>
  HANDROT_INLINE void for_each_vector(int64_t count, const Body& body) {
    int64_t i = 0;
    for (; i + L <= count; i += L) {
      body([=](const T* from) { return load(from + i); },
           [=](T* to, Vec<T> value) { store(to + i, value); }, i);
    }
    if (i < count) for_each_piece<L / 2>(i, count, body);
  }

  template <int Lanes, class Body>
  HANDROT_INLINE void for_each_piece(int64_t i, int64_t count, const Body& body) {
    // Pieces move as the widest words that they hold, which keeps them in registers.
    using Word = std::conditional_t<Lanes == 1, T, double>;
    constexpr int kWords = Lanes * sizeof(T) / sizeof(Word), kStep = Lanes / kWords;
    if (count & Lanes) {
      body(
          [=](const T* from) {
            Vec<Word> words{};
            for (int w = 0; w < kWords; ++w) words[w] = load_as<Word>(from + i + w * kStep);
            return Vec<T>(words);
          },
          [=](T* to, Vec<T> value) {
            for (int w = 0; w < kWords; ++w) store(to + i + w * kStep, Vec<Word>(value)[w]);
          },
          i);
      i += Lanes;
    }
    if constexpr (Lanes > 1) for_each_piece<Lanes / 2>(i, count, body);
  }

  const int32_t width_, height_;
  const int64_t channels_, ahead_;
  Buffer<T> outside_;  // a cell of zeros, then one that takes what is written outside
};

}  // namespace handrot::HANDROT_ISA
