#include "derotate_maps.cuh"

namespace handrot::gpu {
namespace {

struct alignas(16) AlignedTaps {
  Taps<float> taps;
};

// Taps outside the map take over a share of one inside it, which spares the tile's inner loop a
// test for each. Afterwards all four are inside, or all are outside.
__device__ __forceinline__ void move_inside(Taps<float>& taps) {
  int inside = 0;
  while (inside < 4 && taps.cell[inside] < 0) ++inside;
  for (int t = 0; t < 4 && inside < 4; ++t) {
    if (taps.cell[t] >= 0) continue;
    taps.cell[t] = taps.cell[inside];
    taps.weight[t] = taps.weight[inside] /= 2;
  }
}

template <class R, class Read>
__device__ __forceinline__ R blend(const Taps<R>& taps, Read read) {
  R sum = 0;
#pragma unroll
  for (int t = 0; t < 4; ++t) sum = multiply_add(taps.weight[t], R(read(taps.cell[t])), sum);
  return sum;
}

template <class T, bool kChannelsLast>
__global__ void __launch_bounds__(kMapThreads)
    derotate_tile(const T* __restrict__ features, const float* __restrict__ direction, Maps maps,
                  bool mean, T* __restrict__ upright) {
  using MapTile = Tile<T, kChannelsLast>;
  const MapTile in(0, maps.cells), out(1, maps.cells);
  auto* table = reinterpret_cast<AlignedTaps*>(dynamic_shared + 2 * MapTile::bytes(maps.cells));

  unsigned sample = blockIdx.x;
  const unsigned tiles = unsigned(ceil_div(maps.channels, MapTile::kChannels));
  const int64_t first = int64_t(peel(sample, tiles)) * MapTile::kChannels;
  const int channels = MapTile::channels_from(maps, first);
  const float cosine = direction[2 * int64_t(sample)], sine = direction[2 * int64_t(sample) + 1];

  in.start_loading(features + maps.start(sample, first), maps, channels);
  for (int cell = threadIdx.x; cell < maps.cells; cell += kMapThreads) {
    Taps<float> taps = derotate_taps(cell % maps.width, cell / maps.width, maps.width, maps.height,
                                     cosine, sine, mean);
    for (int& source : taps.cell) source = MapTile::offset_of(source);
    table[cell] = {taps};
    if ((taps.cell[0] | taps.cell[3]) < 0) move_inside(table[cell].taps);
  }
  finish_loading();

  for (int cell = threadIdx.x / kWarp; cell < maps.cells; cell += kMapWarps) {
    const AlignedTaps entry = table[cell];
    float results[MapTile::kPerLane];
    // Zero, unless the direction is not finite.
    for (float& result : results) result = entry.taps.weight[0] * 0;
    if (entry.taps.cell[0] >= 0) {
#pragma unroll
      for (int i = 0; i < MapTile::kPerLane; ++i) {
        results[i] = blend(entry.taps, [&](int offset) { return in.of_lane(i, offset); });
      }
    }
#pragma unroll
    for (int i = 0; i < MapTile::kPerLane; ++i) {
      out.of_lane(i, MapTile::offset_of(cell)) = T(results[i]);
    }
  }
  __syncthreads();
  out.store(upright + maps.start(sample, first), maps, channels);
}

template <class T>
__global__ void __launch_bounds__(kMapThreads)
    derotate_in_place(const T* __restrict__ features, const Real<T>* __restrict__ direction,
                      Maps maps, InPlace split, bool mean, T* __restrict__ upright) {
  const InPlace::Work work = split.work(maps);
  const auto taps =
      derotate_taps(work.cell % maps.width, work.cell / maps.width, maps.width, maps.height,
                    direction[2 * work.sample], direction[2 * work.sample + 1], mean);
#pragma unroll 4
  for (int i = 0; i < work.channels; ++i) {
    const int64_t start = maps.start(work.sample, work.first_channel + i * split.lanes);
    upright[start + work.cell * maps.cell_step()] = T(blend(taps, [&](int source) {
      return source < 0 ? Real<T>(0) : Real<T>(features[start + source * maps.cell_step()]);
    }));
  }
}

}  // namespace

void derotate(const Queue& queue, TensorRef features, TensorRef direction, TensorRef upright,
              bool mean) {
  const Maps maps(features);
  with_element_type(features.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) <= 4) {
      using MapTile = Tile<T, false>;
      const size_t bytes = 2 * MapTile::bytes(maps.cells) + sizeof(AlignedTaps) * maps.cells;
      if (suits_tiles(maps, bytes)) {
        return launch(
            "derotate", maps.channels_last ? derotate_tile<T, true> : derotate_tile<T, false>,
            queue, {maps.count * ceil_div(maps.channels, MapTile::kChannels), kMapThreads, bytes},
            data<T>(features), data<float>(direction), maps, mean, data<T>(upright));
      }
    }
    const InPlace split(maps);
    launch("derotate", derotate_in_place<T>, queue,
           {maps.count * split.blocks_per_sample(), kMapThreads}, data<T>(features),
           data<Real<T>>(direction), maps, split, mean, data<T>(upright));
  });
}

}  // namespace handrot::gpu
