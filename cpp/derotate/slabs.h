// Derotates planar maps a slab of channels at a time. A slab holds one vector a cell, within a
// border of zeros two cells wide, so that every channel of a cell is read at once and unchecked.
#pragma once

#include <type_traits>

#include "../buffer.h"
#include "../simd/gather.h"
#include "rotation.h"

namespace handrot::HANDROT_ISA {

template <class T>
class Slabs {
 public:
  static constexpr int L = kLanes<T>;

  static bool suits(const Tensor& maps) {
    return maps.size[2] * maps.size[3] >= L && padded_cells(maps) < INT32_MAX / kVectorBytes;
  }

  // `prefetch` fetches the next slab's planes during the work on this one.
  Slabs(const Tensor& maps, bool backward, bool prefetch)
      : width_(maps.size[3]),
        cells_(maps.size[2] * maps.size[3]),
        tiles_(ceil_div(cells_, L)),
        pitch_((width_ + 2) * kVectorBytes),
        backward_(backward),
        prefetch_(prefetch),
        features_(padded_cells(maps)),
        grads_(backward ? padded_cells(maps) : 0),
        places_(tiles_),
        taps_(tiles_),
        sites_(backward ? tiles_ : 0) {
    features_.clear();
    walk([&](int64_t tile, Indices<T> x, Indices<T> y) { places_[tile] = place(x, y); });
  }

  void aim(const Rotation<T> rotation) {
    walk([&](int64_t tile, Indices<T> x, Indices<T> y) HANDROT_INLINED {
      Sites<T> sites;
      rotation.find(x, y, sites);
      taps_[tile].sources = place(sites.left, sites.top);
      find_weights(sites.right, sites.below, taps_[tile].weights);
      if (!backward_) return;
      Sites<T>& kept = sites_[tile];
      kept.u = sites.u, kept.v = sites.v, kept.right = sites.right, kept.below = sites.below;
    });
    // Cells that the last two tiles share must count once, so their second turn goes to the border.
    for (int i = 0; backward_ && i < tiles_ * L - cells_; ++i) taps_[tiles_ - 1].sources[i] = 0;
  }

  // These take up to L planes.

  __attribute__((noinline)) void forward(const T* features, T* upright, int planes) {
    const Planes at(planes, cells_);
    read_features(at, features, upright);
    const Rows slab = rows_of(features_);
    const Taps* taps = taps_.data();
    for_each_tile(features + planes * cells_, [&](int64_t tile, int64_t cell) HANDROT_INLINED {
      Vec<T> values[L];
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) {
        Vec<T> cells[4], weights[4];
        for (int t = 0; t < 4; ++t) {
          cells[t] = slab.at(taps[tile].sources[i], t),
          weights[t] = splat(taps[tile].weights[t][i]);
        }
        values[i] = blend(cells, weights);
      }
      at.write(values, upright + cell);
    });
  }

  // `grad_direction` may be null.
  __attribute__((noinline)) void backward(const T* grad, const T* features, T* grad_features,
                                          T* grad_direction, int planes) {
    const Planes at(planes, cells_);
    if (grad_direction) read_features(at, features, grad);
    grads_.clear();
    const Rows slab = rows_of(features_), grads = rows_of(grads_);
    const Taps* taps = taps_.data();
    const Sites<T>* sites = sites_.data();
    const Places* places = places_.data();
    DirectionGradient<T> slopes;
    for_each_tile(grad_features, [&](int64_t tile, int64_t cell) HANDROT_INLINED {
      Vec<T> incoming[L];
      at.read(grad + cell, incoming);
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) {
        const uint32_t source = taps[tile].sources[i];
        Vec<T> cells[4];
        for (int t = 0; t < 4; ++t) {
          cells[t] =
              multiply_add(incoming[i], splat(taps[tile].weights[t][i]), grads.at(source, t));
        }
        for (int t = 0; t < 4; ++t) grads.at(source, t) = cells[t];
        if (!grad_direction) continue;
        for (int t = 0; t < 4; ++t) cells[t] = slab.at(source, t);
        const Sites<T>& site = sites[tile];
        slopes.add(incoming[i], cells, splat(site.u[i]), splat(site.v[i]), splat(site.right[i]),
                   splat(site.below[i]));
      }
    });
    if (grad_direction) slopes.add_to(grad_direction, planes);
    const T* next = (grad_direction ? features : grad) + planes * cells_;
    for_each_tile(next, [&](int64_t tile, int64_t cell) HANDROT_INLINED {
      Vec<T> values[L];
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) values[i] = grads.at(places[tile][i], 0);
      at.write(values, grad_features + cell);
    });
  }

 private:
  using Places = Vec<uint32_t, L>;  // byte offsets in a slab

  // Of a tile of L cells.
  struct Taps {
    Places sources;  // the up-left ones
    Vec<T> weights[4];
  };

  struct Rows {
    char *upper, *lower;

    // One of the four cells that start at `place`.
    HANDROT_INLINED Vec<T>& at(uint32_t place, int t) const {
      return reinterpret_cast<Vec<T>*>((t / 2 ? lower : upper) + place)[t % 2];
    }
  };

  // Moves tiles between planes and vectors of channels. Spare lanes repeat the last plane.
  class Planes {
   public:
    Planes(int count, int64_t cells) {
      for (int i = 0; i < L; ++i) steps_[i] = i + 1 < count ? cells * sizeof(T) : 0;
    }

    HANDROT_INLINED void read(const T* from, Vec<T> (&tile)[L]) const {
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) tile[i] = load(from), step(from, i);
      turn(tile);
    }

    HANDROT_INLINED void write(Vec<T> (&tile)[L], T* to) const {
      turn(tile);
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) store(to, tile[i]), step(to, i);
    }

   private:
    template <class Value>
    HANDROT_INLINED void step(Value*& plane, int i) const {
      plane = reinterpret_cast<Value*>(reinterpret_cast<uintptr_t>(plane) + steps_[i]);
      asm("" : "+r"(plane));  // or the compiler keeps L pointers, and runs out of registers
    }

    // As `transpose`, whose last step takes twice the instructions on 32-bit lanes.
    template <int Run = L / 2>
    HANDROT_INLINE void turn(Vec<T> (&tile)[L]) {
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) {
        constexpr bool kHalves = sizeof(T) == 4 && Run < 4;
        constexpr int kApart = kHalves ? 3 - Run : Run;
        if (i & kApart) continue;
        const Vec<T> a = tile[i], b = tile[i + kApart];
        tile[i] = shuffle<std::conditional_t<kHalves, Halves<0>, Runs<Run, false>>>(a, b);
        tile[i + kApart] = shuffle<std::conditional_t<kHalves, Halves<1>, Runs<Run, true>>>(a, b);
      }
      if constexpr (Run > 1) turn<Run / 2>(tile);
    }

    int64_t steps_[L];
  };

  // The two cells after each row also come before the next.
  static int64_t padded_cells(const Tensor& maps) {
    return (maps.size[3] + 2) * (maps.size[2] + 4) + 2;
  }

  Places place(Indices<T> x, Indices<T> y) const {
    return __builtin_convertvector(y + 2, Places) * uint32_t(pitch_) +
           __builtin_convertvector(x + 2, Places) * kVectorBytes;
  }

  Rows rows_of(const Buffer<Vec<T>>& slab) const {
    char* start = reinterpret_cast<char*>(slab.data());
    char* lower = start + pitch_;
    asm("" : "+r"(lower));  // or the compiler adds the pitch again for each cell
    return {start, lower};
  }

  // Calls `body(tile, columns, rows)`. The last tile overlaps its neighbour rather than hang over
  // the edge.
  template <class Body>
  HANDROT_INLINED void walk(const Body& body) const {
    CellWalk<T> cells(width_, 0);
    for (int64_t tile = 0; tile < tiles_ - 1; ++tile, cells.advance()) body(tile, cells.x, cells.y);
    const CellWalk<T> last(width_, cells_ - L);
    body(tiles_ - 1, last.x, last.y);
  }

  // Calls `body(tile, first cell)`. Meanwhile it fetches the planes that are needed `next`, as
  // short planes defeat the CPU's own prefetching.
  template <class Body>
  HANDROT_INLINED void for_each_tile(const T* next, const Body& body) const {
    const bool prefetch = prefetch_;
    for (int64_t tile = 0, tiles = tiles_, last = cells_ - L; tile < tiles; ++tile) {
      for (int byte = 0; prefetch && byte < L * kVectorBytes; byte += 64) {
        prefetch_at(next, tile * L * kVectorBytes + byte);
      }
      body(tile, lesser(tile * L, last));
    }
  }

  HANDROT_INLINED void read_features(const Planes& at, const T* features, const T* next) {
    const Rows slab = rows_of(features_);
    const Places* places = places_.data();
    for_each_tile(next, [&](int64_t tile, int64_t cell) HANDROT_INLINED {
      Vec<T> values[L];
      at.read(features + cell, values);
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) slab.at(places[tile][i], 0) = values[i];
    });
  }

  const int64_t width_, cells_, tiles_, pitch_;
  const bool backward_, prefetch_;
  Buffer<Vec<T>> features_, grads_;
  Buffer<Places> places_;
  Buffer<Taps> taps_;
  Buffer<Sites<T>> sites_;
};

}  // namespace handrot::HANDROT_ISA
