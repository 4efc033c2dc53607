// Runs a CUDA grid on the host: one block at a time, each of its threads a fiber.
//
// It is hostile where a GPU is merely unpredictable. A warp runs as far ahead as barriers let it,
// and the order of blocks, warps and lanes keeps reversing, so a missing barrier gives wrong
// values. Dynamic shared memory starts as NaNs. A launch fails on a write past that memory, a
// barrier that some thread never reaches, a misaligned asynchronous copy, or a launch shape that
// the smallest supported GPU would refuse.

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.

#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kDefaultSharedBytes = 48 << 10;
constexpr size_t kMaxSharedBytes = 64 << 10;
constexpr size_t kGuardBytes = 1 << 10;
constexpr size_t kStackBytes = 64 << 10;
constexpr unsigned char kPoison = 0xff;

}  // namespace

namespace handrot::gpu {
alignas(16) thread_local unsigned char dynamic_shared[kMaxSharedBytes + kGuardBytes];
}

namespace {

enum class State { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct PendingCopy {
  void* target;
  const void* source;
  size_t bytes;
};

struct Fiber {
  jmp_buf resume_point;
  std::unique_ptr<char[]> stack;
  State state;
  uint64_t offered;
  std::vector<PendingCopy> copies;
};

std::mutex one_grid_at_a_time;
std::map<const void*, size_t> allowed_shared_bytes;
Fiber fibers[kMaxThreads];
int current;
jmp_buf scheduler;
const std::function<void()>* kernel_body;
uint64_t exchanged[kWarp];
bool backwards;
const char* fault;

void suspend(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].resume_point)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    (*kernel_body)();
    suspend(State::kDone);
  }
}

// ucontext makes the stack; later switches use longjmp, which needs no system call.
void resume(int thread) {
  current = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y,
               thread / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[current];
  if (fiber.stack) _longjmp(fiber.resume_point, 1);
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

int in_order(int index, int count) { return backwards ? count - 1 - index : index; }

int count_in(State state, int first, int count) {
  return std::count_if(fibers + first, fibers + first + count,
                       [&](const Fiber& fiber) { return fiber.state == state; });
}

void run_warp_to_block_barrier(int first) {
  for (;;) {
    for (int lane = 0; lane < kWarp; ++lane) resume(first + in_order(lane, kWarp));
    const int waiting = count_in(State::kAtWarpBarrier, first, kWarp);
    if (waiting == 0) return;
    if (waiting < kWarp) {
      fault = "only part of a warp reached a warp intrinsic";
      return;
    }
    for (int lane = 0; lane < kWarp; ++lane) exchanged[lane] = fibers[first + lane].offered;
  }
}

void run_block(int threads, size_t shared_bytes) {
  unsigned char* shared = handrot::gpu::dynamic_shared;
  std::memset(shared, kPoison, shared_bytes + kGuardBytes);
  const int warps = threads / kWarp;
  while (!fault) {
    for (int warp = 0; warp < warps; ++warp) {
      run_warp_to_block_barrier(in_order(warp, warps) * kWarp);
    }
    const int done = count_in(State::kDone, 0, threads);
    if (done == threads) break;
    if (done > 0) fault = "only part of a block reached __syncthreads";
  }
  if (size_t(std::count(shared + shared_bytes, shared + shared_bytes + kGuardBytes, kPoison)) !=
      kGuardBytes) {
    fault = "a write past the end of shared memory";
  }
}

const char* refusal(const cudaLaunchConfig_t& config, const void* kernel) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const unsigned threads = block.x * block.y * block.z;
  if (threads == 0 || threads > kMaxThreads || threads % kWarp) return "invalid block size";
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return "invalid grid size";
  }
  if (config.dynamicSmemBytes > std::max(kDefaultSharedBytes, allowed_shared_bytes[kernel])) {
    return "too much shared memory";
  }
  return nullptr;
}

}  // namespace

cudaError_t host::run_grid(const cudaLaunchConfig_t& config, const void* kernel,
                           const std::function<void()>& body) {
  const std::lock_guard lock(one_grid_at_a_time);
  if ((fault = refusal(config, kernel))) return cudaErrorInvalidValue;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  kernel_body = &body;
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  const bool last_block_first = backwards;
  for (unsigned i = 0; i < blocks && !fault; ++i) {
    const unsigned block = last_block_first ? blocks - 1 - i : i;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    backwards = !backwards;
    run_block(blockDim.x * blockDim.y * blockDim.z, config.dynamicSmemBytes);
  }
  backwards = !last_block_first;
  if (!fault) return cudaSuccess;
  for (Fiber& fiber : fibers) fiber = {};
  return cudaErrorLaunchFailure;
}

cudaError_t host::allow_shared_bytes(const void* kernel, int bytes) {
  const std::lock_guard lock(one_grid_at_a_time);
  if (size_t(bytes) > kMaxSharedBytes) {
    fault = "more shared memory than compute capability 7.5 has";
    return cudaErrorInvalidValue;
  }
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

const uint64_t* host::exchange_in_warp(unsigned mask, uint64_t value) {
  if (mask != ~0u) fault = "only whole-warp intrinsics are emulated";
  fibers[current].offered = value;
  suspend(State::kAtWarpBarrier);
  return exchanged;
}

int host::lane() { return current % kWarp; }

const char* cudaGetErrorString(cudaError_t) { return fault; }

void __syncthreads() { suspend(State::kAtBlockBarrier); }

void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes) {
  if ((uintptr_t(shared) | uintptr_t(global)) % bytes) fault = "a misaligned asynchronous copy";
  fibers[current].copies.push_back({shared, global, bytes});
}

void __pipeline_wait_prior(size_t batches_left_pending) {
  if (batches_left_pending) fault = "only a wait for all copies is emulated";
  for (const PendingCopy& copy : fibers[current].copies) {
    std::memcpy(copy.target, copy.source, copy.bytes);
  }
  fibers[current].copies.clear();
}
