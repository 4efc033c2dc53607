// Every channel of a cell has the same four taps, so a vector holds channels. Planar maps are
// transposed to that layout and back, a vector of channels at a time, within the cache.
#include "buffer.h"
#include "common/derotate_taps.h"
#include "kernels.h"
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

  // For a Lookahead that is spread over several passes. Small batches are in the cache already.
  int64_t pace(int64_t cell_bytes, int passes) const {
    return elements() > 1 << 18 ? cell_bytes / passes : 0;
  }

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

// Fetches the next part of some tensors while the present part is worked on, since rotated and
// transposed accesses defeat the CPU's own prefetching. It must trickle: bursts stall the
// arithmetic.
template <int Streams>
struct Lookahead {
  const void* streams[Streams];
  int64_t bytes_per_cell;  // 0 turns it off
  int64_t due = 0, done = 0;

  __attribute__((always_inline)) void advance(int64_t cells) {
    for (due += cells * bytes_per_cell; done < due; done += 64) {
      for (const void* stream : streams)
        __builtin_prefetch(static_cast<const char*>(stream) + done, 0, 2);
    }
  }
};

// Taps outside the map take turns among several cells, or updates would queue up on one.
constexpr int kSpareCells = 16;

// Where the cells of maps that are channels-last already lie.
template <class T>
struct InPlace {
  int64_t channels;

  template <class Value>
  Value* locate(Value* map, int32_t cell, Value* outside) const {
    return cell < 0 ? outside : map + cell * channels;
  }
};

// Where they lie in a Slab.
template <class T>
struct InSlabs {
  static constexpr int64_t channels = kLanes<T>;

  template <class Value>
  static Value* locate(Value* map, int32_t cell, Value*) {
    return map + cell * channels;
  }
};

// One sample's rotation, applied to channels-last maps.
template <class T>
class Rotation {
 public:
  Rotation(const Shape& shape, bool mean, bool with_slopes)
      : shape_(shape),
        mean_(mean),
        with_slopes_(with_slopes),
        blocks_(ceil_div(shape.cells, L)),
        outside_(2 * round_up(shape.channels, kLanes<T>)) {
    outside_.clear();
    for (int32_t i = 0, x = 0, y = 0; i < round_up(shape.cells, L); ++i) {
      blocks_[i / L].x[i % L] = x, blocks_[i / L].y[i % L] = y;
      if (++x == shape.width) x = 0, ++y;
    }
  }

  void aim(const T* direction) {
    const Vec<T> cosine = splat(direction[0]), sine = splat(direction[1]);
    for (int64_t b = 0; b * L < shape_.cells; ++b) {
      Block& block = blocks_[b];
      block.taps = derotate_taps(block.x, block.y, shape_.width, shape_.height, cosine, sine, mean_,
                                 with_slopes_ ? &block.slopes : nullptr);
      for (int t = 0; t < 4; ++t) {
        Indices& cell = block.taps.cell[t];
        cell = cell < 0 ? Indices{} - int(1 + (4 * b + t) % kSpareCells) : cell;
      }
    }
  }

  template <class Maps, class Ahead>
  void apply(const T* features, T* upright, Maps maps, Ahead& ahead) const {
    const T* zeros = outside_.data();
    for_each_cell(ahead, [&](int64_t cell, const Block& block, int64_t i) {
      const T* source[4];
      Vec<T> weight[4];
      for (int t = 0; t < 4; ++t) {
        source[t] = maps.locate(features, block.taps.cell[t][i], zeros);
        weight[t] = splat(block.taps.weight[t][i]);
      }
      for_each_vector<T>(maps.channels, [&](auto read, auto write) {
        Vec<T> sum = read(source[0]) * weight[0];
        for (int t = 1; t < 4; ++t) sum = multiply_add(read(source[t]), weight[t], sum);
        write(upright + cell * maps.channels, sum);
      });
    });
  }

  template <class Maps, class Ahead>
  void spread_back(const T* grad, T* grad_features, Maps maps, Ahead& ahead) const {
    T* discarded = &outside_[round_up(shape_.channels, L)];
    memset(grad_features, 0, shape_.cells * maps.channels * sizeof(T));
    for_each_cell_apart(ahead, [&](int64_t cell, const Block& block, int64_t i) {
      T* target[4];
      Vec<T> weight[4];
      for (int t = 0; t < 4; ++t) {
        target[t] = maps.locate(grad_features, block.taps.cell[t][i], discarded);
        weight[t] = splat(block.taps.weight[t][i]);
      }
      for_each_vector<T>(maps.channels, [&](auto read, auto write) {
        const Vec<T> incoming = read(grad + cell * maps.channels);
        for (int t = 0; t < 4; ++t)
          write(target[t], multiply_add(incoming, weight[t], read(target[t])));
      });
    });
  }

  template <class Maps, class Ahead>
  void add_direction_gradient(const T* grad, const T* features, Maps maps, Ahead& ahead,
                              T* grad_direction) const {
    const T* zeros = outside_.data();
    Vec<T> by_cosine{}, by_sine{};
    for_each_cell(ahead, [&](int64_t cell, const Block& block, int64_t i) {
      const T* source[4];
      for (int t = 0; t < 4; ++t) source[t] = maps.locate(features, block.taps.cell[t][i], zeros);
      Vec<T> products[4] = {};
      for_each_vector<T>(maps.channels, [&](auto read, auto) {
        const Vec<T> incoming = read(grad + cell * maps.channels);
        for (int t = 0; t < 4; ++t)
          products[t] = multiply_add(incoming, read(source[t]), products[t]);
      });
      Vec<T> cosine_part{}, sine_part{};
      for (int t = 0; t < 4; ++t) {
        cosine_part = multiply_add(products[t], splat(block.slopes.by_cosine[t][i]), cosine_part);
        sine_part = multiply_add(products[t], splat(block.slopes.by_sine[t][i]), sine_part);
      }
      by_cosine += cosine_part;
      by_sine += sine_part;
    });
    for (int lane = 0; lane < L; ++lane) {
      grad_direction[0] += by_cosine[lane];
      grad_direction[1] += by_sine[lane];
    }
  }

 private:
  static constexpr int L = kLanes<T>;

  using Indices = decltype(Vec<T>{} < Vec<T>{});

  // A vector of output cells.
  struct Block {
    Indices x, y;
    Taps<Vec<T>, Indices> taps;
    TapSlopes<Vec<T>> slopes;
  };

  // Calls `body(cell, block, lane)` for each output cell.
  template <class Ahead, class Body>
  __attribute__((always_inline)) void for_each_cell(Ahead& shared, const Body& body) const {
    Ahead ahead = shared;  // a copy stays in registers
    const Block* block = blocks_.data();
    for (int64_t first = 0, cells = shape_.cells; first < cells; first += L, ++block) {
      for (int64_t i = 0, count = lesser<int64_t>(L, cells - first); i < count; ++i) {
        ahead.advance(1);
        body(first + i, *block, i);
      }
    }
    shared = ahead;
  }

  // The same, in an order where one cell's update does not wait for its neighbour's.
  template <class Ahead, class Body>
  __attribute__((always_inline)) void for_each_cell_apart(Ahead& shared, const Body& body) const {
    Ahead ahead = shared;
    const int64_t cells = shape_.cells;
    for (int64_t i = 0; i < L; ++i) {
      const Block* block = blocks_.data();
      for (int64_t cell = i; cell < cells; cell += L) {
        ahead.advance(1);
        body(cell, *block++, i);
      }
    }
    shared = ahead;
  }

  const Shape shape_;
  const bool mean_, with_slopes_;
  Buffer<Block> blocks_;
  Buffer<T> outside_;  // a cell of zeros to read, then a cell to write to in vain
};

// Up to a vector of planes, held channels-last after spare cells that stand for the outside.
template <class T>
class Slab {
 public:
  static constexpr int L = kLanes<T>;

  explicit Slab(const Shape& shape)
      : cells_(shape.cells), values_(shape.planar ? (kSpareCells + cells_) * L : 0) {
    values_.clear();
  }

  T* data() const { return &values_[kSpareCells * L]; }

  template <class Ahead>
  const T* read(const T* planes, int64_t count, Ahead& ahead) {
    if (count < L) values_.clear();
    for (int i = 0; i < kSpareCells; ++i) store(&values_[i * L], Vec<T>{});
    transpose_matrix(planes, cells_, data(), L, count, cells_, [&] { ahead.advance(L); });
    return data();
  }

  template <class Ahead>
  void write(T* planes, int64_t count, Ahead& ahead) const {
    transpose_matrix(data(), L, planes, cells_, cells_, count, [&] { ahead.advance(L); });
  }

 private:
  const int64_t cells_;
  Buffer<T> values_;
};

// Calls `body(sample, start, channels)` on each slab, or each whole sample if channels are last.
template <class T, class Body>
void for_each_part(const Shape& shape, int64_t begin, int64_t end, Rotation<T>& rotation,
                   TensorRef direction, const Body& body) {
  const int64_t step = shape.planar ? kLanes<T> : shape.channels;
  for (int64_t sample = begin; sample < end; ++sample) {
    rotation.aim(static_cast<const T*>(direction.data) + 2 * sample);
    for (int64_t c = 0; c < shape.channels; c += step) {
      body(sample, (sample * shape.channels + c) * shape.cells, lesser(step, shape.channels - c));
    }
  }
}

template <class T>
void forward(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  const Shape shape(features);
  parallel_for(shape.samples, 0.2 * shape.elements(), threads, [&](int64_t begin, int64_t end) {
    Rotation<T> rotation(shape, mean, false);
    Slab<T> source(shape), target(shape);
    const bool stream = shape.planar && shape.elements() * sizeof(T) > 24 << 20;
    Buffer<T> planes(stream ? shape.cells * kLanes<T> : 0);
    for_each_part(
        shape, begin, end, rotation, direction, [&](int64_t, int64_t start, int64_t channels) {
          const T* in = static_cast<const T*>(features.data) + start;
          T* out = static_cast<T*>(upright.data) + start;
          const int64_t size = channels * shape.cells;
          if (!shape.planar) {
            Lookahead<1> ahead{{in + size}, shape.pace(channels * sizeof(T), 1)};
            return rotation.apply(in, out, InPlace<T>{channels}, ahead);
          }
          Lookahead<2> ahead{{in + size, (stream ? in : out) + size}, shape.pace(kVectorBytes, 3)};
          rotation.apply(source.read(in, channels, ahead), target.data(), InSlabs<T>{}, ahead);
          target.write(stream ? planes.data() : out, channels, ahead);
          if (stream) stream_copy(out, planes.data(), size);
        });
    finish_streaming();
  });
}

template <class T>
void backward(TensorRef grad, TensorRef features, TensorRef direction, TensorRef grad_features,
              TensorRef grad_direction, bool mean, int threads) {
  const Shape shape(features);
  T* const slopes = static_cast<T*>(grad_direction.data);
  parallel_for(shape.samples, 0.4 * shape.elements(), threads, [&](int64_t begin, int64_t end) {
    Rotation<T> rotation(shape, mean, slopes);
    Slab<T> incoming(shape), other(shape);
    for_each_part(shape, begin, end, rotation, direction,
                  [&](int64_t sample, int64_t start, int64_t channels) {
                    const T* from = static_cast<const T*>(grad.data) + start;
                    const T* maps = slopes ? static_cast<const T*>(features.data) + start : from;
                    T* to = static_cast<T*>(grad_features.data) + start;
                    const int64_t size = channels * shape.cells;
                    const int passes = shape.planar ? (slopes ? 5 : 3) : (slopes ? 2 : 1);
                    Lookahead<3> ahead{{from + size, maps + size, to + size},
                                       shape.pace(channels * sizeof(T), passes)};
                    if (!shape.planar) {
                      if (slopes)
                        rotation.add_direction_gradient(from, maps, InPlace<T>{channels}, ahead,
                                                        slopes + 2 * sample);
                      return rotation.spread_back(from, to, InPlace<T>{channels}, ahead);
                    }
                    incoming.read(from, channels, ahead);
                    if (slopes) {
                      other.read(maps, channels, ahead);
                      rotation.add_direction_gradient(incoming.data(), other.data(), InSlabs<T>{},
                                                      ahead, slopes + 2 * sample);
                    }
                    rotation.spread_back(incoming.data(), other.data(), InSlabs<T>{}, ahead);
                    other.write(to, channels, ahead);
                  });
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
