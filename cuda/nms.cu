// Greedy NMS in rounds of 1,024 boxes, best first. In each round `compare` tests the round's boxes
// against each other and against every box kept so far, across the whole GPU, and `resolve` makes
// the greedy choice in one block. Dropped boxes are never compared again, memory is linear in the
// number of boxes, and nothing returns to the host.

#include "common/iou.h"
#include "launch.cuh"

namespace handrot::gpu {
namespace {

constexpr int kRound = 1024;
constexpr int kThreads = 128;
constexpr int kMostSlicesOfKept = 128;

// Four comparisons of these rule out most pairs, whatever the boxes' kind and precision.
struct alignas(16) Bounds {
  float x1, y1, x2, y2;
};

template <class T>
__device__ __forceinline__ Bounds rounded_outwards(const Box<T>& box) {
  return {nextafterf(float(box.x1), -INFINITY), nextafterf(float(box.y1), -INFINITY),
          nextafterf(float(box.x2), INFINITY), nextafterf(float(box.y2), INFINITY)};
}

template <class T>
struct Upright {
  using Value = T;
  static constexpr int kValues = 4;
  Box<T> box;

  __device__ static Upright from(const T* v) { return {{v[0], v[1], v[2], v[3]}}; }
  __device__ Bounds bounds() const { return rounded_outwards(box); }
  __device__ T iou(const Upright& later) const { return box_iou(box, later.box); }
  static T limit(double threshold) { return threshold_as<T>(threshold); }
};

template <class T>
struct Rotated {
  using Value = T;
  static constexpr int kValues = 5;
  RotatedBox box;

  __device__ static Rotated from(const T* values) { return {rotated_box(values)}; }
  __device__ Bounds bounds() const { return rounded_outwards(envelope(box)); }
  __device__ double iou(const Rotated& later) const { return rotated_iou(box, later.box); }
  static double limit(double threshold) { return threshold; }
};

template <class Shape>
struct Candidate {
  Shape shape;
  int64_t group;
};

// The state of a batch of lists. A box's rank is its place in its list by falling score.
struct Lists {
  int length, room, round_length;
  const int64_t* order;  // [list][rank]
  Bounds* bounds;        // [list][rank]
  bool* dropped;         // [list][rank]
  unsigned* overlaps;    // [list][word][box in round]: a bit for each better box of the round
  Bounds* kept_bounds;   // [list][room]
  int* kept_ranks;       // [list][room]
  int64_t* kept;         // [list][room]
  int64_t* counts;       // [list]

  __device__ Lists only(int64_t list) const {
    return {length,
            room,
            round_length,
            order + list * length,
            bounds + list * length,
            dropped + list * length,
            overlaps + list * round_length * (round_length / kWarp),
            kept_bounds + list * room,
            kept_ranks + list * room,
            kept + list * room,
            counts + list};
  }
};

template <class Shape>
__global__ void __launch_bounds__(kThreads)
    prepare(const typename Shape::Value* __restrict__ boxes, Tensor scores,
            const int64_t* __restrict__ groups, Lists lists, Candidate<Shape>* candidates) {
  unsigned index = blockIdx.x;
  const int tiles = int(ceil_div(max(lists.length, lists.room), kThreads));
  const int rank = peel(index, unsigned(tiles)) * kThreads + threadIdx.x;
  const Lists list = lists.only(index);
  if (rank == 0) *list.counts = 0;
  if (rank < list.room) list.kept[rank] = -1;
  if (rank >= list.length) return;

  const int64_t first = int64_t(index) * list.length, source = first + list.order[rank];
  const double score = scores.dtype == DType::kFloat64 ? static_cast<double*>(scores.data)[source]
                                                       : static_cast<float*>(scores.data)[source];
  const auto* values = boxes + source * Shape::kValues;
  bool has_nan = score != score;
  for (int i = 0; i < Shape::kValues; ++i) has_nan |= values[i] != values[i];
  const Shape shape = Shape::from(values);
  candidates[first + rank] = {shape, groups ? groups[source] : 0};
  list.bounds[rank] = has_nan ? Bounds{NAN, NAN, NAN, NAN} : shape.bounds();
  list.dropped[rank] = has_nan;
}

// A bit for each of the first `count` of 32 others that touches `own`.
__device__ __forceinline__ unsigned touching(Bounds own, const Bounds* __restrict__ others,
                                             int count) {
  unsigned bits = 0;
#pragma unroll 8
  for (int i = 0; i < min(count, kWarp); ++i) {
    const Bounds other = others[i];
    const bool touches =
        (own.x1 < other.x2) & (other.x1 < own.x2) & (own.y1 < other.y2) & (other.y1 < own.y2);
    bits |= unsigned(touches) << i;
  }
  return bits;
}

// A thread takes one box of the round. Down the grid lie first the round's own words of 32 boxes,
// then slices of the kept boxes. Exact IoUs wait until a word's bounds are all tested, so that the
// lanes of a warp compute theirs together.
template <class Shape, class Limit>
__global__ void __launch_bounds__(kThreads, 4)
    compare(Lists lists, const Candidate<Shape>* __restrict__ candidates, int start, Limit limit) {
  unsigned index = blockIdx.x;
  const int place =
      peel(index, unsigned(ceil_div(lists.round_length, kThreads))) * kThreads + threadIdx.x;
  const Lists list = lists.only(index);
  const int rank = start + place, kept_count = int(*list.counts);
  if (rank >= list.length || kept_count >= list.room || list.dropped[rank]) return;
  candidates += int64_t(index) * list.length;
  const Bounds bounds = list.bounds[rank];

  const int words = list.round_length / kWarp, word = blockIdx.y;
  const bool within_round = word < words;
  const Bounds* rivals = within_round ? list.bounds + start : list.kept_bounds;
  const int end = within_round ? min(place + 1, (word + 1) * kWarp) : kept_count;
  const int step = within_round ? kWarp : (gridDim.y - words) * kWarp;
  for (int first = (within_round ? word : word - words) * kWarp; first < end; first += step) {
    unsigned unsure = touching(bounds, rivals + first, (within_round ? place : end) - first);
    unsigned overlapping = 0;
    for (; unsure; unsure &= unsure - 1) {
      const int bit = __ffs(unsure) - 1;
      const auto& rival =
          candidates[within_round ? start + first + bit : list.kept_ranks[first + bit]];
      const auto& own = candidates[rank];
      if (rival.group != own.group || !(rival.shape.iou(own.shape) > limit)) continue;
      if (!within_round) {
        list.dropped[rank] = true;  // Other slices may see this or not: it only saves them work.
        return;
      }
      overlapping |= 1u << bit;
    }
    if (within_round) list.overlaps[word * list.round_length + place] = overlapping;
  }
}

// A thread holds one box and its overlaps. Warps decide in turn, each telling the later ones.
__global__ void __launch_bounds__(kRound) resolve(Lists lists, int start) {
  constexpr int kWords = kRound / kWarp;
  __shared__ unsigned chosen[kWords];
  const Lists list = lists.only(blockIdx.x);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, rank = start + threadIdx.x;
  const int kept_before = int(*list.counts);
  if (kept_before >= list.room) return;

  bool alive = rank < list.length && !list.dropped[rank];
  unsigned overlaps[kWords];
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    overlaps[word] =
        alive && word <= warp ? list.overlaps[word * list.round_length + threadIdx.x] : 0;
  }

#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    if (word * kWarp >= list.round_length) break;
    if (word == warp) {
      // Lane i is right after i + 1 votes at the latest, and usually all are after two.
      unsigned guess, outcome = __ballot_sync(kWholeWarp, alive);
      do {
        guess = outcome;
        outcome = __ballot_sync(kWholeWarp, alive && !(overlaps[word] & guess));
      } while (outcome != guess);
      if (lane == 0) chosen[word] = outcome;
    }
    __syncthreads();
    alive = alive && !(overlaps[word] & chosen[word]);
  }

  int slot = kept_before + __popc(chosen[warp] & ((1u << lane) - 1));
  for (int word = 0; word < warp; ++word) slot += __popc(chosen[word]);
  if (threadIdx.x == blockDim.x - 1) *list.counts = min(slot + alive, list.room);
  if (!alive || slot >= list.room) return;
  list.kept[slot] = list.order[rank];
  list.kept_ranks[slot] = rank;
  list.kept_bounds[slot] = list.bounds[rank];
}

template <class Shape>
void suppress(const Queue& queue, TensorRef boxes, TensorRef scores, TensorRef groups,
              TensorRef order, TensorRef kept, TensorRef counts, double threshold) {
  const int64_t count = boxes.size[0];
  const int length = int(boxes.size[1]), room = int(kept.size[1]);
  const int round_length = min(whole_warps(length), kRound), words = round_length / kWarp;

  // One allocation, since each costs a call into Python; parts in order of falling alignment.
  const int64_t all = count * length, all_kept = count * room;
  const int64_t all_words = count * round_length * words;
  auto* bounds = reinterpret_cast<Bounds*>(queue.scratch<char>(
      all * (sizeof(Bounds) + sizeof(Candidate<Shape>) + sizeof(bool)) +
      all_kept * (sizeof(Bounds) + sizeof(int)) + all_words * sizeof(unsigned)));
  auto* kept_bounds = bounds + all;
  auto* candidates = reinterpret_cast<Candidate<Shape>*>(kept_bounds + all_kept);
  auto* kept_ranks = reinterpret_cast<int*>(candidates + all);
  auto* overlaps = reinterpret_cast<unsigned*>(kept_ranks + all_kept);
  auto* dropped = reinterpret_cast<bool*>(overlaps + all_words);
  const Lists lists{
      length,      room,       round_length,        data<int64_t>(order), bounds, dropped, overlaps,
      kept_bounds, kept_ranks, data<int64_t>(kept), data<int64_t>(counts)};

  launch("nms", prepare<Shape>, queue, {count * ceil_div(max(length, room), kThreads), kThreads},
         data<typename Shape::Value>(boxes), scores, data<int64_t>(groups), lists, candidates);
  auto limit = Shape::limit(threshold);
  for (int start = 0; start < length; start += kRound) {
    const int slices = min(int(ceil_div(min(start, room), kWarp)), kMostSlicesOfKept);
    launch("nms", compare<Shape, decltype(limit)>, queue,
           {count * ceil_div(round_length, kThreads), kThreads, 0, words + slices}, lists,
           candidates, start, limit);
    launch("nms", resolve, queue, {count, round_length}, lists, start);
  }
}

}  // namespace

void nms(const Queue& queue, TensorRef boxes, TensorRef scores, TensorRef groups, TensorRef order,
         TensorRef kept, TensorRef counts, double iou_threshold) {
  const bool single = boxes.dtype == DType::kFloat32;
  const auto run = boxes.size[2] == 4
                       ? (single ? suppress<Upright<float>> : suppress<Upright<double>>)
                       : (single ? suppress<Rotated<float>> : suppress<Rotated<double>>);
  run(queue, boxes, scores, groups, order, kept, counts, iou_threshold);
}

}  // namespace handrot::gpu
