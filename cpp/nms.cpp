// Each box is compared with those kept so far, a vector at a time. That is quickest while few are
// kept; once many are, the rest go into a tree, and each kept box looks up the ones it suppresses.
#include <cfloat>

#include "box_tree.h"
#include "box_vectors.h"
#include "buffer.h"
#include "kernels.h"
#include "sort.h"

namespace handrot::HANDROT_ISA {
namespace {

template <class T>
struct UprightBoxes {
  using Real = T;
  static constexpr int kColumns = 4;

  UprightBoxes(int64_t count, double threshold)
      : bounds(count), threshold(threshold_as<T>(threshold)) {}

  // A box that can have no IoU above zero becomes empty.
  void set(int64_t i, const T* values) {
    const Box<T> box{values[0], values[1], values[2], values[3]};
    const bool solid = (box.x2 > box.x1) & (box.y2 > box.y1) & (box_area(box) * 0 == 0);
    bounds[i] = solid ? box : Box<T>{};
  }
  T area(int64_t i) const { return box_area(bounds[i]); }
  uint32_t suspects(int64_t i, const Box<Vec<T>>& others, Vec<T>) const {
    return greater_bits(box_iou(splat_box(bounds[i]), others), splat(threshold));
  }
  void expect(int64_t) const {}
  bool confirm(int64_t, int64_t) const { return true; }

  Buffer<Box<T>> bounds;
  const T threshold;
};

struct RotatedBoxes {
  using Real = double;
  static constexpr int kColumns = 5;

  RotatedBoxes(int64_t count, double threshold)
      : bounds(count), boxes(count), threshold(threshold) {}

  template <class T>
  void set(int64_t i, const T* values) {
    boxes[i] = rotated_box(values);
    bounds[i] = envelope(boxes[i]);
  }
  double area(int64_t i) const { return rotated_area(boxes[i]); }
  // Two boxes share no more than their envelopes do, nor than either's area.
  uint32_t suspects(int64_t i, const Box<Doubles>& others, Doubles areas) const {
    const Doubles mine = splat(area(i));
    const Doubles most =
        lesser(box_intersection(splat_box(bounds[i]), others), lesser(mine, areas));
    return greater_bits(most * (1 + 1e-9), (mine + areas - most) * threshold);
  }
  void expect(int64_t i) const { prefetch(boxes[i]); }
  bool confirm(int64_t kept, int64_t other) const {
    return rotated_iou(boxes[kept], boxes[other]) > threshold;
  }

  Buffer<Box<double>> bounds;
  Buffer<RotatedBox> boxes;
  const double threshold;
};

// Goes on from box `next`, given the `found` already in `kept`. Returns their new number.
template <class Boxes>
int64_t suppress_with_tree(const Boxes& boxes, int64_t count, int64_t next, int32_t* kept,
                           int64_t found, int64_t room) {
  using T = typename Boxes::Real;
  constexpr int L = kLanes<T>;
  Buffer<int32_t> items(count - next);
  int64_t solid = 0;
  for (int64_t i = next; i < count; ++i) {
    if (solid == 0 && i == count - 1)
      items[solid++] = i;  // the tree cannot be empty
    else if (boxes.area(i) > 0)
      items[solid++] = i;
  }
  const BoxTree<T> tree(boxes.bounds.data(), count, items.data(), solid);
  Buffer<Vec<T>> areas(ceil_div(solid, L));
  areas.clear();
  for (int64_t i = 0; i < solid; ++i) areas[i / L][i % L] = boxes.area(items[i]);

  Buffer<bool> dropped(count);
  dropped.clear();
  // With many boxes most steps miss the cache, so each is announced before it is taken.
  Buffer<int32_t> suspects(solid);
  const auto expect = [&](int64_t leaf) { prefetch(areas[leaf]), prefetch(items[leaf * L]); };
  const auto suppress_around = [&](int64_t box) {
    int64_t suspect_count = 0;
    // An IoU over the threshold takes that share of the box's area, less what rounding can add.
    const T least = greater(T(0.999) * boxes.threshold * boxes.area(box) - T(FLT_MIN), T{});
    tree.search(boxes.bounds[box], least, expect, [&](int64_t leaf, const Box<Vec<T>>& others) {
      for (uint32_t hits = boxes.suspects(box, others, areas[leaf]); hits; hits &= hits - 1) {
        const int32_t other = items[leaf * L + __builtin_ctz(hits)];
        boxes.expect(other);
        suspects[suspect_count] = other;
        suspect_count += (other > box) & !dropped[other];
      }
    });
    for (int64_t i = 0; i < suspect_count; ++i)
      dropped[suspects[i]] = boxes.confirm(box, suspects[i]);
  };
  for (int64_t i = 0; i < found; ++i) suppress_around(kept[i]);
  for (; next < count && found < room; ++next) {
    if (dropped[next]) continue;
    kept[found++] = next;
    suppress_around(next);
  }
  return found;
}

// Writes the places in `order` of up to `room` boxes to `kept`, and returns their number.
template <class Boxes, class Value>
int64_t suppress(const Value* values, const int32_t* order, int64_t count, double threshold,
                 int32_t* kept, int64_t room) {
  using T = typename Boxes::Real;
  constexpr int L = kLanes<T>;
  constexpr int64_t kLongestList = 64 * L, kFewestForTree = 32 * L;
  struct Block {
    Box<Vec<T>> bounds;
    Vec<T> areas;
  };
  Boxes boxes(count, threshold);
  Buffer<Block> list(ceil_div(lesser(lesser(count, room), kLongestList + kFewestForTree), L));
  list.clear();
  int64_t found = 0;
  const auto is_suppressed = [&](int64_t box) {
    for (int64_t first = 0; first < found; first += L) {
      const Block& block = list[first / L];
      for (uint32_t hits = boxes.suspects(box, block.bounds, block.areas); hits; hits &= hits - 1) {
        if (boxes.confirm(kept[first + __builtin_ctz(hits)], box)) return true;
      }
    }
    return false;
  };
  const auto read = [&](int64_t i) { boxes.set(i, values + int64_t(order[i]) * Boxes::kColumns); };
  for (int64_t next = 0; next < count && found < room; ++next) {
    if (found >= kLongestList && count - next >= kFewestForTree) {
      for (int64_t i = next; i < count; ++i) {
        prefetch(values[int64_t(order[lesser(i + 16, count - 1)]) * Boxes::kColumns]);
        read(i);
      }
      return suppress_with_tree(boxes, count, next, kept, found, room);
    }
    read(next);
    if (is_suppressed(next)) continue;
    set_lane(list[found / L].bounds, found % L, boxes.bounds[next]);
    list[found / L].areas[found % L] = boxes.area(next);
    kept[found++] = next;
  }
  return found;
}

// Writes the indices of the boxes without a NaN, best first, and returns their number.
template <int Columns, class Value, class Score>
int64_t rank(const Value* values, const Score* scores, int64_t count, int32_t* order) {
  int64_t valid = 0;
  for (int64_t i = 0; i < count; ++i) {
    bool is_number = scores[i] == scores[i];
    for (int c = 0; c < Columns; ++c)
      is_number &= values[i * Columns + c] == values[i * Columns + c];
    order[valid] = i;
    valid += is_number;
  }
  stable_sort(order, valid, [=](int32_t i) { return rising_key(-scores[i]); });
  return valid;
}

// The same as `suppress`, within each group.
template <class Boxes, class Value>
int64_t suppress_in_groups(const Value* values, const int64_t* groups, const int32_t* order,
                           int64_t count, double threshold, int32_t* kept, int64_t room) {
  Buffer<int32_t> places(count), members(count);
  for (int64_t i = 0; i < count; ++i) places[i] = i;
  stable_sort(places.data(), count, [=](int32_t place) { return uint64_t(groups[order[place]]); });
  for (int64_t i = 0; i < count; ++i) members[i] = order[places[i]];
  Buffer<bool> survives(count);
  survives.clear();
  for (int64_t first = 0, last = 0; first < count; first = last) {
    while (last < count && groups[members[last]] == groups[members[first]]) ++last;
    const int64_t found =
        suppress<Boxes>(values, &members[first], last - first, threshold, kept, room);
    for (int64_t i = 0; i < found; ++i) survives[places[first + kept[i]]] = true;
  }
  int64_t found = 0;
  for (int64_t place = 0; place < count && found < room; ++place) {
    if (survives[place]) kept[found++] = place;
  }
  return found;
}

template <class Boxes, class Value>
int64_t run(TensorRef boxes, TensorRef scores, TensorRef groups, TensorRef kept, double threshold) {
  constexpr int kColumns = Boxes::kColumns;
  const Value* values = static_cast<const Value*>(boxes.data);
  const int64_t total = boxes.size[0], room = kept.size[0];
  Buffer<int32_t> order(total), places(room);
  const int64_t count =
      scores.dtype == DType::kFloat64
          ? rank<kColumns>(values, static_cast<const double*>(scores.data), total, order.data())
          : rank<kColumns>(values, static_cast<const float*>(scores.data), total, order.data());
  const int64_t found =
      groups.data ? suppress_in_groups<Boxes>(values, static_cast<const int64_t*>(groups.data),
                                              order.data(), count, threshold, places.data(), room)
                  : suppress<Boxes>(values, order.data(), count, threshold, places.data(), room);
  for (int64_t i = 0; i < found; ++i) static_cast<int64_t*>(kept.data)[i] = order[places[i]];
  return found;
}

}  // namespace

int64_t nms(TensorRef boxes, TensorRef scores, TensorRef groups, TensorRef kept,
            double iou_threshold, int) {
  const bool wide = boxes.dtype == DType::kFloat64;
  const auto kernel =
      boxes.size[1] == RotatedBoxes::kColumns
          ? (wide ? run<RotatedBoxes, double> : run<RotatedBoxes, float>)
          : (wide ? run<UprightBoxes<double>, double> : run<UprightBoxes<float>, float>);
  return kernel(boxes, scores, groups, kept, iou_threshold);
}

}  // namespace handrot::HANDROT_ISA
