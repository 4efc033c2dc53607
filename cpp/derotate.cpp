// Channels-last maps are rotated where they lie. Planar ones are transposed to that layout and
// back, a vector of channels at a time, within the cache.
#include "buffer.h"
#include "kernels.h"
#include "rotation.h"
#include "simd.h"
#include "threads.h"
#include "transpose.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int64_t kCachedBytes = 1 << 20, kLastCacheBytes = 24 << 20;

int64_t element_count(const Tensor& maps) {
  return maps.size[0] * maps.size[1] * maps.size[2] * maps.size[3];
}

// Memory traffic that goes on while one part of the maps is worked on: fetching a later part, since
// rotated and transposed accesses defeat the CPU's own prefetching, and perhaps writing out the
// last. It must trickle, as bursts stall the arithmetic. With no streams it costs nothing.
template <class T, int Streams>
struct Traffic {
  const T* streams[3];
  int64_t bytes_per_cell;
  StreamingCopy<T> output = {};
  int64_t due = 0, done = 0;

  __attribute__((always_inline)) void operator()(int64_t cells) {
    if constexpr (Streams > 0) {
      for (due += cells * bytes_per_cell; done < due; done += 64) {
        for (int s = 0; s < Streams; ++s) __builtin_prefetch(streams[s] + done / sizeof(T));
        output.advance(64 / kVectorBytes);
      }
    }
  }
};

// Up to a vector of planes, held channels-last after a cell of zeros.
template <class T>
class Slab {
 public:
  static constexpr int L = kLanes<T>;

  explicit Slab(int64_t cells) : cells_(cells), values_((1 + cells) * L) { values_.clear(); }

  T* data() const { return &values_[L]; }

  template <class Tick>
  const T* read(const T* planes, int64_t count, Tick& tick) {
    if (count < L) values_.clear();
    transpose_matrix(planes, cells_, data(), L, count, cells_, [&] { tick(L); });
    return data();
  }

  template <class Tick>
  void write(T* planes, int64_t count, Tick& tick) const {
    transpose_matrix(data(), L, planes, cells_, cells_, count, [&] { tick(L); });
  }

 private:
  const int64_t cells_;
  Buffer<T> values_;
};

// One thread's working memory. A part is a slab of a planar sample, or all of a channels-last one.
template <class T>
struct Worker {
  Worker(const Tensor& maps, bool mean, bool backward)
      : channels(maps.size[1]),
        cells(maps.size[2] * maps.size[3]),
        planar(channels > 1 && cells > 1 && maps.stride[1] != 1),
        streaming(planar && element_count(maps) > kLastCacheBytes / int64_t(sizeof(T))),
        rotation(maps.size[3], maps.size[2], mean, backward),
        first(planar ? cells : 0),
        second(planar ? cells : 0),
        zeros(channels),
        in_place{channels, zeros.data()},
        staged(streaming ? 2 * cells * kLanes<T> : 0) {
    zeros.clear();
  }

  // Calls `body(sample, start, channels)`.
  template <class Body>
  void for_each_part(int64_t begin, int64_t end, const Tensor& direction, const Body& body) {
    const int64_t step = planar ? kLanes<T> : channels;
    for (int64_t sample = begin; sample < end; ++sample) {
      rotation.aim(static_cast<const T*>(direction.data) + 2 * sample);
      for (int64_t c = 0; c < channels; c += step)
        body(sample, (sample * channels + c) * cells, lesser(step, channels - c));
    }
    pending.finish();
    if (streaming) finish_streaming();
  }

  // Writes the second slab to `out`, or leaves that to the traffic of the next part.
  template <class Tick>
  void emit(T* out, int64_t count, Tick& traffic) {
    T* planes = streaming ? &staged[(turn ^= 1) * cells * kLanes<T>] : out;
    second.write(planes, count, traffic);
    if (!streaming) return;
    traffic.output.finish();
    pending = {out, planes, count * cells};
  }

  const int64_t channels, cells;
  const bool planar, streaming;
  Rotation<T> rotation;
  Slab<T> first, second;
  Buffer<T> zeros;
  const InPlace<T> in_place;
  Buffer<T> staged;
  int turn = 0;
  StreamingCopy<T> pending;
};

template <class T, bool Prefetch>
void forward(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  const int64_t elements = element_count(features);
  parallel_for(features.size[0], 0.2 * elements, threads, [&](int64_t begin, int64_t end) {
    Worker<T> worker(features, mean, false);
    worker.for_each_part(begin, end, direction, [&](int64_t, int64_t start, int64_t channels) {
      const T* in = static_cast<const T*>(features.data) + start;
      T* out = static_cast<T*>(upright.data) + start;
      const int64_t size = channels * worker.cells, cell_bytes = channels * sizeof(T);
      if (!worker.planar) {
        Traffic<T, Prefetch> traffic{{in + size}, cell_bytes};
        return worker.rotation.apply(in, out, worker.in_place, traffic);
      }
      Traffic<T, 2 * Prefetch> traffic{{in + 2 * size, (worker.streaming ? in : out) + 2 * size},
                                       ceil_div(cell_bytes, 3),
                                       worker.pending};
      worker.rotation.apply(worker.first.read(in, channels, traffic), worker.second.data(),
                            InSlabs<T>{}, traffic);
      worker.emit(out, channels, traffic);
    });
  });
}

template <class T, bool Prefetch>
void backward(TensorRef grad, TensorRef features, TensorRef direction, TensorRef grad_features,
              TensorRef grad_direction, bool mean, int threads) {
  T* const slopes = static_cast<T*>(grad_direction.data);
  parallel_for(
      features.size[0], 0.4 * element_count(features), threads, [&](int64_t begin, int64_t end) {
        Worker<T> worker(features, mean, true);
        const Rotation<T>& rotation = worker.rotation;
        const int passes = worker.planar ? (slopes ? 5 : 3) : (slopes ? 2 : 1);
        worker.for_each_part(
            begin, end, direction, [&](int64_t sample, int64_t start, int64_t channels) {
              const T* from = static_cast<const T*>(grad.data) + start;
              const T* maps = slopes ? static_cast<const T*>(features.data) + start : from;
              T* to = static_cast<T*>(grad_features.data) + start;
              const int64_t size = channels * worker.cells;
              Traffic<T, 3 * Prefetch> traffic{
                  {from + size, maps + size, (worker.streaming ? from : to) + size},
                  ceil_div(channels * sizeof(T), passes),
                  worker.pending};
              if (!worker.planar) {
                if (slopes)
                  rotation.add_direction_gradient(from, maps, worker.in_place, traffic,
                                                  slopes + 2 * sample);
                return rotation.apply_transposed(from, to, worker.in_place, traffic);
              }
              const T* incoming = worker.first.read(from, channels, traffic);
              if (slopes) {
                rotation.add_direction_gradient(incoming,
                                                worker.second.read(maps, channels, traffic),
                                                InSlabs<T>{}, traffic, slopes + 2 * sample);
              }
              rotation.apply_transposed(incoming, worker.second.data(), InSlabs<T>{}, traffic);
              worker.emit(to, channels, traffic);
            });
      });
}

bool fit_in_cache(int count, const Tensor& maps) {
  return count * element_count(maps) <= kCachedBytes / int64_t(sizeof(float));
}

}  // namespace

void derotate(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  const auto kernel = features.dtype == DType::kFloat64 ? forward<double, true>
                      : fit_in_cache(2, features)       ? forward<float, false>
                                                        : forward<float, true>;
  kernel(features, direction, upright, mean, threads);
}

void derotate_backward(TensorRef grad, TensorRef features, TensorRef direction,
                       TensorRef grad_features, TensorRef grad_direction, bool mean, int threads) {
  const auto kernel = features.dtype == DType::kFloat64 ? backward<double, true>
                      : fit_in_cache(3, features)       ? backward<float, false>
                                                        : backward<float, true>;
  kernel(grad, features, direction, grad_features, grad_direction, mean, threads);
}

}  // namespace handrot::HANDROT_ISA
