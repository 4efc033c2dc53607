// Each input cell gathers from the output cells that read it. Nothing is scattered and every sum
// has a fixed order, so gradients always repeat exactly. Both gradients come from the same pass.

#include "derotate_maps.cuh"

namespace handrot::gpu {
namespace {

// An output cell that read some input cell, with that tap's weight and its derivatives.
template <class R>
struct alignas(16) Reader {
  int cell;
  R weight, by_cosine, by_sine;
};

template <class R>
struct Direction {
  R cosine, sine;
};

// The inverse rotation bounds where an input cell's readers can lie; their own taps then decide.
template <class R, class Visit>
__device__ __forceinline__ void for_each_reader(int cell, const Maps& maps, Direction<R> direction,
                                                bool mean, Visit visit) {
  const R cosine = direction.cosine, sine = direction.sine;
  const R centre_x = R(maps.width - 1) / 2, centre_y = R(maps.height - 1) / 2;
  const R u = R(cell % maps.width) - centre_x, v = R(cell / maps.width) - centre_y;
  const R rounding = R(1e-3) + R(1e-6) * R(maps.width + maps.height);
  const R spread = absolute(cosine) + absolute(sine);
  const R farthest = spread * (greater(centre_x, centre_y) + rounding) + 1 + rounding;
  if (!(greater(absolute(u), absolute(v)) <= farthest)) return;

  int left = 0, top = 0, right = maps.width - 1, bottom = maps.height - 1;
  if (spread > R(1e-6) && spread < R(1e6)) {
    const R inverse = 1 / (cosine * cosine + sine * sine);
    const R x = (u * cosine + v * sine) * inverse + centre_x;
    const R y = (v * cosine - u * sine) * inverse + centre_y;
    const R reach = spread * inverse * (1 + rounding) + rounding;
    left = int(ceil(clamp(x - reach, R(0), R(maps.width))));
    top = int(ceil(clamp(y - reach, R(0), R(maps.height))));
    right = min(int(floor(clamp(x + reach, R(-1), R(maps.width)))), right);
    bottom = min(int(floor(clamp(y + reach, R(-1), R(maps.height)))), bottom);
  }
  for (int y = top; y <= bottom; ++y) {
    for (int x = left; x <= right; ++x) {
      TapSlopes<R> slopes;
      const auto taps = derotate_taps(x, y, maps.width, maps.height, cosine, sine, mean, &slopes);
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        if (taps.cell[t] != cell) continue;
        visit(
            Reader<R>{y * maps.width + x, taps.weight[t], slopes.by_cosine[t], slopes.by_sine[t]});
      }
    }
  }
}

// What one input cell of one channel collects from its readers.
template <class R>
struct Collected {
  R gradient = 0, by_cosine = 0, by_sine = 0;

  __device__ void add(const Reader<R>& reader, R grad) {
    gradient = multiply_add(reader.weight, grad, gradient);
    by_cosine = multiply_add(reader.by_cosine, grad, by_cosine);
    by_sine = multiply_add(reader.by_sine, grad, by_sine);
  }

  __device__ void add_to(Direction<R>& total, R feature) const {
    total.cosine = multiply_add(feature, by_cosine, total.cosine);
    total.sine = multiply_add(feature, by_sine, total.sine);
  }
};

template <class R>
__device__ __forceinline__ Direction<R> sum_over_warp(Direction<R> value) {
#pragma unroll
  for (int distance = kWarp / 2; distance; distance /= 2) {
    value.cosine += __shfl_xor_sync(kWholeWarp, value.cosine, distance);
    value.sine += __shfl_xor_sync(kWholeWarp, value.sine, distance);
  }
  return value;
}

// Each warp of the grid leaves its share of the direction's gradient for `sum_shares`.
template <class R>
__device__ __forceinline__ void leave_share(Direction<R> own, Direction<R>* shares) {
  const Direction<R> sum = sum_over_warp(own);
  if (threadIdx.x % kWarp == 0) shares[thread_in_grid() / kWarp] = sum;
}

template <class R>
__global__ void sum_shares(const Direction<R>* __restrict__ shares, int64_t per_sample,
                           Direction<R>* __restrict__ grad_direction) {
  Direction<R> sum{};
  for (int64_t i = threadIdx.x; i < per_sample; i += kWarp) {
    sum.cosine += shares[blockIdx.x * per_sample + i].cosine;
    sum.sine += shares[blockIdx.x * per_sample + i].sine;
  }
  sum = sum_over_warp(sum);
  if (threadIdx.x == 0) grad_direction[blockIdx.x] = sum;
}

// Where an input cell's readers lie in the block's table.
struct ReaderRange {
  uint16_t begin, end;
};

template <class T>
size_t tile_kernel_bytes(int cells) {
  return 2 * Tile<T, false>::bytes(cells) +
         (4 * sizeof(Reader<float>) + sizeof(ReaderRange)) * cells + sizeof(int);
}

// A block lists every cell's readers once, then uses the list on several tiles of one sample.
template <class T, bool kChannelsLast>
__global__ void __launch_bounds__(kMapThreads)
    backward_tiles(const T* __restrict__ grad, const T* __restrict__ features,
                   const Direction<float>* __restrict__ directions, Maps maps,
                   unsigned blocks_per_sample, bool mean, T* __restrict__ grad_features,
                   Direction<float>* __restrict__ shares) {
  using MapTile = Tile<T, kChannelsLast>;
  // `own` holds the features, if they are needed, until their gradients replace them.
  const MapTile incoming(0, maps.cells), own(1, maps.cells);
  auto* readers = reinterpret_cast<Reader<float>*>(dynamic_shared + 2 * MapTile::bytes(maps.cells));
  auto* ranges = reinterpret_cast<ReaderRange*>(readers + 4 * maps.cells);
  int* listed = reinterpret_cast<int*>(ranges + maps.cells);

  unsigned sample = blockIdx.x;
  const int64_t first_channel = int64_t(peel(sample, blocks_per_sample)) * MapTile::kChannels;
  const Direction<float> direction = directions[sample];
  Direction<float> total{};
  if (threadIdx.x == 0) *listed = 0;

  for (int64_t first = first_channel; first < maps.channels;
       first += int64_t(blocks_per_sample) * MapTile::kChannels) {
    const int channels = MapTile::channels_from(maps, first);
    const int64_t start = maps.start(sample, first);
    __syncthreads();
    incoming.start_loading(grad + start, maps, channels);
    if (shares) own.start_loading(features + start, maps, channels);
    for (int cell = threadIdx.x; cell < maps.cells && first == first_channel; cell += kMapThreads) {
      int count = 0;
      for_each_reader(cell, maps, direction, mean, [&](Reader<float>) { ++count; });
      int next = atomicAdd(listed, count);
      ranges[cell] = {uint16_t(next), uint16_t(next + count)};
      for_each_reader(cell, maps, direction, mean, [&](Reader<float> reader) {
        reader.cell = MapTile::offset_of(reader.cell);
        readers[next++] = reader;
      });
    }
    finish_loading();

    for (int cell = threadIdx.x / kWarp; cell < maps.cells; cell += kMapWarps) {
      const ReaderRange range = ranges[cell];
      const int offset = MapTile::offset_of(cell);
      Collected<float> collected[MapTile::kPerLane];
#pragma unroll 2
      for (int r = range.begin; r < range.end; ++r) {
        const Reader<float> reader = readers[r];
#pragma unroll
        for (int i = 0; i < MapTile::kPerLane; ++i) {
          collected[i].add(reader, float(incoming.of_lane(i, reader.cell)));
        }
      }
#pragma unroll
      for (int i = 0; i < MapTile::kPerLane; ++i) {
        const bool loaded = int(threadIdx.x) % kWarp * MapTile::kPerLane + i < channels;
        if (shares && loaded && range.begin < range.end) {
          collected[i].add_to(total, float(own.of_lane(i, offset)));
        }
        own.of_lane(i, offset) = T(collected[i].gradient);
      }
    }
    __syncthreads();
    own.store(grad_features + start, maps, channels);
  }
  if (shares) leave_share(total, shares);
}

template <class T, class R = Real<T>>
__global__ void __launch_bounds__(kMapThreads)
    backward_in_place(const T* __restrict__ grad, const T* __restrict__ features,
                      const Direction<R>* __restrict__ directions, Maps maps, InPlace split,
                      bool mean, T* __restrict__ grad_features, Direction<R>* __restrict__ shares) {
  const InPlace::Work work = split.work(maps);
  const int64_t start = maps.start(work.sample, work.first_channel);
  const int64_t step = split.lanes * maps.channel_step();
  Collected<R> collected[InPlace::kChannels];
  bool was_read = false;
  if (work.channels > 0) {
    for_each_reader(work.cell, maps, directions[work.sample], mean, [&](const Reader<R>& reader) {
      was_read = true;
      const T* source = grad + start + reader.cell * maps.cell_step();
#pragma unroll
      for (int i = 0; i < InPlace::kChannels; ++i) {
        if (i < work.channels) collected[i].add(reader, R(source[i * step]));
      }
    });
  }
  Direction<R> total{};
#pragma unroll
  for (int i = 0; i < InPlace::kChannels; ++i) {
    if (i >= work.channels) break;
    const int64_t offset = start + work.cell * maps.cell_step() + i * step;
    grad_features[offset] = T(collected[i].gradient);
    if (shares && was_read) collected[i].add_to(total, R(features[offset]));
  }
  if (shares) leave_share(total, shares);
}

template <class T, class R = Real<T>>
void backward(const Queue& queue, TensorRef grad, TensorRef features, TensorRef direction,
              TensorRef grad_features, TensorRef grad_direction, bool mean) {
  const Maps maps(features);
  const auto run = [&](auto kernel, int64_t blocks_per_sample, size_t bytes, auto split) {
    const int64_t shares_per_sample = blocks_per_sample * kMapWarps;
    auto* shares =
        grad_direction.data ? queue.scratch<Direction<R>>(maps.count * shares_per_sample) : nullptr;
    launch("derotate_backward", kernel, queue, {maps.count * blocks_per_sample, kMapThreads, bytes},
           data<T>(grad), data<T>(features), data<Direction<R>>(direction), maps, split, mean,
           data<T>(grad_features), shares);
    if (!shares) return;
    launch("derotate_backward", sum_shares<R>, queue, {maps.count, kWarp}, shares,
           shares_per_sample, data<Direction<R>>(grad_direction));
  };
  if constexpr (sizeof(T) <= 4) {
    if (const size_t bytes = tile_kernel_bytes<T>(maps.cells); suits_tiles(maps, bytes)) {
      constexpr int kTilesPerBlock = 4;
      const int64_t blocks = ceil_div(maps.channels, Tile<T, false>::kChannels * kTilesPerBlock);
      return run(maps.channels_last ? backward_tiles<T, true> : backward_tiles<T, false>, blocks,
                 bytes, unsigned(blocks));
    }
  }
  const InPlace split(maps);
  run(backward_in_place<T>, split.blocks_per_sample(), 0, split);
}

}  // namespace

void derotate_backward(const Queue& queue, TensorRef grad, TensorRef features, TensorRef direction,
                       TensorRef grad_features, TensorRef grad_direction, bool mean) {
  with_element_type(features.dtype, [&](auto element) {
    backward<decltype(element)>(queue, grad, features, direction, grad_features, grad_direction,
                                mean);
  });
}

}  // namespace handrot::gpu
