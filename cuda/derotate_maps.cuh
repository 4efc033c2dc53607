// How derotate's forward and backward kernels reach a batch of maps.
//
// Small maps go through a tile in shared memory. Global memory then sees only a plain copy in
// 16-byte pieces, and a warp works on one cell with a channel or two in each lane: every lane has
// the same taps, and no two lanes share a bank. Other maps are read in place.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <type_traits>

#include "common/derotate_taps.h"
#include "launch.cuh"

namespace handrot::gpu {

constexpr int kMapWarps = 8;
constexpr int kMapThreads = kMapWarps * kWarp;

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

struct Maps {
  int64_t count, channels;
  int height, width, cells;
  bool channels_last;

  explicit Maps(TensorRef maps)
      : count(maps.size[0]),
        channels(maps.size[1]),
        height(int(maps.size[2])),
        width(int(maps.size[3])),
        cells(height * width),
        channels_last(channels > 1 && cells > 1 && maps.stride[1] == 1) {}

  __device__ int64_t cell_step() const { return channels_last ? channels : 1; }
  __device__ int64_t channel_step() const { return channels_last ? 1 : cells; }
  __device__ int64_t start(int64_t sample, int64_t channel) const {
    return sample * channels * cells + channel * channel_step();
  }
};

// Calls `run` with a value of the maps' element type.
template <class Run>
void with_element_type(DType dtype, Run run) {
  if (dtype == DType::kFloat16) return run(__half{});
  if (dtype == DType::kBFloat16) return run(__nv_bfloat16{});
  if (dtype == DType::kFloat64) return run(double{});
  run(float{});
}

// Every cell of 128 bytes' worth of channels, in the layout that they have in global memory.
template <class T, bool kChannelsLast>
struct Tile {
  static constexpr int kPerLane = 4 / sizeof(T);
  static constexpr int kChannels = kWarp * kPerLane;
  static constexpr int kPerVector = 16 / sizeof(T);
  struct alignas(16) Vector {
    uint32_t words[4];
  };

  T* values;
  int cells;

  // An odd pitch spreads the lanes over all banks.
  __host__ __device__ static int pitch(int cells) { return cells | 1; }
  __host__ __device__ static size_t bytes(int cells) {
    return sizeof(T) * kChannels * pitch(cells);
  }
  __host__ __device__ static int channels_from(const Maps& maps, int64_t first) {
    return int(lesser<int64_t>(maps.channels - first, kChannels));
  }

  __device__ Tile(int index, int cells)
      : values(reinterpret_cast<T*>(dynamic_shared + index * bytes(cells))), cells(cells) {}

  __device__ T& at(int channel, int cell) const {
    return values[kChannelsLast ? cell * kChannels + channel : channel * pitch(cells) + cell];
  }

  // Tables hold cells as offsets in bytes, which leaves one addition for each access.
  __device__ static int offset_of(int cell) {
    return cell * int(sizeof(T)) * (kChannelsLast ? kChannels : 1);
  }

  __device__ T& of_lane(int which, int offset) const {
    char* first = reinterpret_cast<char*>(&at(threadIdx.x % kWarp * kPerLane + which, 0));
    return *reinterpret_cast<T*>(first + offset);
  }

  // The values arrive at finish_loading().
  __device__ void start_loading(const T* global, const Maps& maps, int channels) const {
    for_each_piece(
        global, maps, channels,
        [](T& in_tile, const T& source) { __pipeline_memcpy_async(&in_tile, &source, 16); },
        [](T& in_tile, const T& source) { in_tile = source; });
    __pipeline_commit();
  }

  __device__ void store(T* global, const Maps& maps, int channels) const {
    for_each_piece(
        global, maps, channels,
        [](T& in_tile, T& target) {
          reinterpret_cast<Vector&>(target) = reinterpret_cast<Vector&>(in_tile);
        },
        [](T& in_tile, T& target) { target = in_tile; });
  }

 private:
  template <class Global, class MoveVector, class MoveOne>
  __device__ void for_each_piece(Global* global, const Maps& maps, int channels,
                                 MoveVector move_vector, MoveOne move_one) const {
    const int thread = threadIdx.x;
    const bool aligned = reinterpret_cast<uintptr_t>(global) % 16 == 0;
    if constexpr (kChannelsLast) {
      if (aligned && maps.channels % kPerVector == 0) {
        constexpr int kPerCell = kChannels / kPerVector;
        const int channel = thread % kPerCell * kPerVector;
        if (channel >= channels) return;
        for (int cell = thread / kPerCell; cell < cells; cell += kMapThreads / kPerCell) {
          move_vector(at(channel, cell), global[cell * maps.channels + channel]);
        }
      } else if (const int channel = thread % kChannels; channel < channels) {
        for (int cell = thread / kChannels; cell < cells; cell += kMapThreads / kChannels) {
          move_one(at(channel, cell), global[cell * maps.channels + channel]);
        }
      }
    } else if (aligned && pitch(cells) == cells) {
      const int count = channels * cells, in_vectors = count / kPerVector * kPerVector;
      for (int i = thread * kPerVector; i < in_vectors; i += kMapThreads * kPerVector) {
        move_vector(values[i], global[i]);
      }
      if (const int i = in_vectors + thread; i < count) move_one(values[i], global[i]);
    } else {
      for (int channel = thread / kWarp; channel < channels; channel += kMapWarps) {
        for (int cell = thread % kWarp; cell < cells; cell += kWarp) {
          move_one(at(channel, cell), global[channel * cells + cell]);
        }
      }
    }
  }
};

__device__ __forceinline__ void finish_loading() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

// With few channels most lanes of a tile would idle.
inline bool suits_tiles(const Maps& maps, size_t shared_bytes) {
  return maps.channels >= 8 && shared_bytes <= kMostSharedBytes;
}

// Without a tile, a thread takes one cell of kChannels channels. Neighbouring threads take
// neighbouring addresses: cells, or in channels-last maps up to a warp of channels.
struct InPlace {
  static constexpr int kChannels = 8;
  int lanes = 1;
  unsigned cell_blocks, channel_blocks;

  explicit InPlace(const Maps& maps) {
    while (maps.channels_last && lanes < kWarp && lanes < maps.channels) lanes *= 2;
    cell_blocks = unsigned(ceil_div(maps.cells, kMapThreads / lanes));
    channel_blocks = unsigned(ceil_div(maps.channels, lanes * kChannels));
  }

  int64_t blocks_per_sample() const { return int64_t(cell_blocks) * channel_blocks; }

  // The thread's channels are first_channel, first_channel + lanes, and so on.
  struct Work {
    int64_t sample, first_channel;
    int cell, channels;
  };

  __device__ Work work(const Maps& maps) const {
    unsigned sample = blockIdx.x;
    const int cell = peel(sample, cell_blocks) * (kMapThreads / lanes) + threadIdx.x / lanes;
    const int64_t first =
        int64_t(peel(sample, channel_blocks)) * lanes * kChannels + threadIdx.x % lanes;
    const int64_t left = cell < maps.cells ? ceil_div(maps.channels - first, lanes) : 0;
    return {sample, first, cell, int(lesser<int64_t>(left, kChannels))};
  }
};

}  // namespace handrot::gpu
