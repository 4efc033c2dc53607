// A static R-tree whose nodes are one vector of boxes wide.
#pragma once

#include "box_vectors.h"
#include "buffer.h"
#include "sort.h"

namespace handrot::HANDROT_ISA {

template <class T>
class BoxTree {
 public:
  static constexpr int L = kLanes<T>;
  using Node = Box<Vec<T>>;

  // Reorders `items`, of which there is at least one, so that leaf i holds items[i * L] onwards.
  // They index `boxes`, which has `box_count` entries.
  BoxTree(const Box<T>* boxes, int64_t box_count, int32_t* items, int64_t count)
      : nodes_(count / (L - 1) + kMostLevels) {
    sort_along_curve(boxes, box_count, items, count);
    nodes_.clear();
    for (int64_t i = 0; i < count; ++i) set_lane(nodes_[i / L], i % L, boxes[items[i]]);
    for (int64_t width = ceil_div(count, L); width > 1; width = ceil_div(width, L), ++top_) {
      level_start_[top_ + 1] = level_start_[top_] + width;
      for (int64_t i = 0; i < width; ++i) {
        set_lane(nodes_[level_start_[top_ + 1] + i / L], i % L,
                 bounds(nodes_[level_start_[top_] + i]));
      }
    }
  }

  // Calls `visit(index, leaf)` on each leaf that may hold a box covering over `area` of `box`.
  // `expect(index)` comes earlier, as a chance to prefetch.
  template <class Expect, class Visit>
  void search(const Box<T>& box, T area, const Expect& expect, const Visit& visit) const {
    const Node wanted = splat_box(box);
    struct Place {
      int32_t level, index;
    } pending[kMostLevels * L];
    pending[0] = {top_, 0};
    for (int count = 1; count > 0;) {
      const Place place = pending[--count];
      const Node& node = nodes_[level_start_[place.level] + place.index];
      if (place.level == 0) {
        visit(place.index, node);
        continue;
      }
      uint32_t hits = greater_bits(box_intersection(wanted, node), splat(area));
      for (; hits; hits &= hits - 1) {
        const Place child{place.level - 1, place.index * L + __builtin_ctz(hits)};
        prefetch(nodes_[level_start_[child.level] + child.index]);
        if (child.level == 0) expect(child.index);
        pending[count++] = child;
      }
    }
  }

 private:
  static constexpr int kMostLevels = 32;

  static Box<T> bounds(const Node& node) {
    Box<T> all{node.x1[0], node.y1[0], node.x2[0], node.y2[0]};
    for (int i = 1; i < L && node.x2[i] > node.x1[i]; ++i) {
      all = {lesser(all.x1, node.x1[i]), lesser(all.y1, node.y1[i]), greater(all.x2, node.x2[i]),
             greater(all.y2, node.y2[i])};
    }
    return all;
  }

  static uint32_t spread_bits(uint32_t bits) {
    bits = (bits | bits << 8) & 0x00ff00ff;
    bits = (bits | bits << 4) & 0x0f0f0f0f;
    bits = (bits | bits << 2) & 0x33333333;
    return (bits | bits << 1) & 0x55555555;
  }

  // A Z-order curve over the ranks of the centres, which outliers and clumps cannot distort.
  static void sort_along_curve(const Box<T>* boxes, int64_t box_count, int32_t* items,
                               int64_t count) {
    Buffer<uint32_t> codes(box_count);
    codes.clear();
    const double scale = 65536.0 / double(count);
    for (int axis = 0; axis < 2; ++axis) {
      const auto centre = [=](int32_t i) {
        return rising_key(axis ? boxes[i].y1 + boxes[i].y2 : boxes[i].x1 + boxes[i].x2);
      };
      stable_sort(items, count, centre);
      // Equal centres share a rank, or a row of boxes would be scattered along the other axis.
      for (int64_t i = 0, rank = 0; i < count; ++i) {
        if (centre(items[i]) != centre(items[rank])) rank = i;
        codes[items[i]] |= spread_bits(uint32_t(rank * scale)) << axis;
      }
    }
    stable_sort(items, count, [&](int32_t i) { return codes[i]; });
  }

  Buffer<Node> nodes_;  // level after level, from the leaves
  int64_t level_start_[kMostLevels] = {};
  int32_t top_ = 0;
};

}  // namespace handrot::HANDROT_ISA
