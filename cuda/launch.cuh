#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "kernels.h"

namespace handrot::gpu {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

// A block gets the first unasked. Every supported GPU grants the second on request.
constexpr size_t kDefaultSharedBytes = 48 << 10;
constexpr size_t kMostSharedBytes = 64 << 10;

extern __shared__ __align__(16) unsigned char dynamic_shared[];

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  int blocks_down = 1;
};

template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), const Queue& queue, Grid grid,
            Arguments... arguments) {
  if (grid.blocks > INT32_MAX) throw std::length_error("the input is too large for one CUDA grid");
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // Always the same amount, or one host thread could lower it under another's launch.
    check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes),
        name);
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(grid.blocks), grid.blocks_down);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

template <class T>
T* data(TensorRef tensor) {
  return static_cast<T*>(tensor.data);
}

inline int whole_warps(int64_t threads) { return int(ceil_div(threads, kWarp)) * kWarp; }

// Takes the fastest-moving coordinate, of `extent` values, off a flat index. Grids are flat because
// only their first axis is long enough for any input.
template <class Index>
__device__ __forceinline__ Index peel(Index& flat, Index extent) {
  const Index coordinate = flat % extent;
  flat /= extent;
  return coordinate;
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

// The build turns off automatic fusing, which would break ties differently from the CPU.
__device__ __forceinline__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ __forceinline__ double multiply_add(double a, double b, double c) {
  return fma(a, b, c);
}

}  // namespace handrot::gpu
