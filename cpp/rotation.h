// One sample's derotation, on maps whose channels come last. Every channel of a cell has the same
// four taps, so a vector holds channels.
#pragma once

#include "buffer.h"
#include "common/derotate_taps.h"
#include "simd.h"

namespace handrot::HANDROT_ISA {

// Maps that are worked on where they lie.
template <class T>
struct InPlace {
  int64_t channels;
  const T* zeros;

  const T* locate(const T* map, int64_t cell) const {
    return cell < 0 ? zeros : map + cell * channels;
  }
};

// Maps of one vector a cell, with a cell of zeros before the first.
template <class T>
struct InSlabs {
  static constexpr int64_t channels = kLanes<T>;

  static const T* locate(const T* map, int64_t cell) { return map + cell * channels; }
};

// Each operation takes the `maps`' layout, and a function `tick` to call once a cell.
template <class T>
class Rotation {
 public:
  Rotation(int32_t width, int32_t height, bool mean, bool backward)
      : width_(width),
        height_(height),
        cells_(width * height),
        blocks_(ceil_div(cells_, L)),
        mean_(mean),
        backward_(backward),
        x_(blocks_),
        y_(blocks_),
        taps_(blocks_),
        slopes_(backward ? blocks_ : 0),
        inverse_(backward ? blocks_ + 1 : 0),
        filled_(backward ? cells_ + L : 0),
        extras_(backward ? 4 * cells_ : 0) {
    for (int32_t i = 0, x = 0, y = 0; i < blocks_ * L; ++i) {
      x_[i / L][i % L] = x, y_[i / L][i % L] = y;
      if (++x == width) x = 0, ++y;
    }
  }

  void aim(const T* direction) {
    const Vec<T> cosine = splat(direction[0]), sine = splat(direction[1]);
    for (int64_t b = 0; b < blocks_; ++b) {
      taps_[b] = derotate_taps(x_[b], y_[b], width_, height_, cosine, sine, mean_,
                               backward_ ? &slopes_[b] : nullptr);
    }
    if (backward_) invert();
  }

  template <class Maps, class Tick>
  void apply(const T* features, T* upright, Maps maps, Tick& tick) const {
    blend(taps_.data(), features, upright, maps, tick);
  }

  template <class Maps, class Tick>
  void apply_transposed(const T* grad, T* grad_features, Maps maps, Tick& tick) const {
    blend(inverse_.data(), grad, grad_features, maps, tick);
    for (const Extra *extra = extras_.data(), *end = extra + extra_count_; extra < end; ++extra) {
      const T* source = grad + extra->source * maps.channels;
      T* target = grad_features + extra->target * maps.channels;
      const Vec<T> weight = splat(extra->weight);
      for_each_vector(maps.channels, [&](auto read, auto write) {
        write(target, multiply_add(read(source), weight, read(target)));
      });
    }
  }

  template <class Maps, class Tick>
  void add_direction_gradient(const T* grad, const T* features, Maps maps, Tick& tick,
                              T* grad_direction) const {
    const Block* taps = taps_.data();
    const TapSlopes<Vec<T>>* slopes = slopes_.data();
    Vec<T> by_cosine[4] = {}, by_sine[4] = {};
    for_each_cell(tick, [&](int64_t cell, int64_t b, int64_t i) {
      const T* source[4];
      for (int t = 0; t < 4; ++t) source[t] = maps.locate(features, taps[b].cell[t][i]);
      Vec<T> products[4] = {};
      for_each_vector(maps.channels, [&](auto read, auto) {
        const Vec<T> incoming = read(grad + cell * maps.channels);
        for (int t = 0; t < 4; ++t)
          products[t] = multiply_add(incoming, read(source[t]), products[t]);
      });
      for (int t = 0; t < 4; ++t) {
        by_cosine[t] = multiply_add(products[t], splat(slopes[b].by_cosine[t][i]), by_cosine[t]);
        by_sine[t] = multiply_add(products[t], splat(slopes[b].by_sine[t][i]), by_sine[t]);
      }
    });
    grad_direction[0] += sum_lanes(by_cosine[0] + by_cosine[1] + by_cosine[2] + by_cosine[3]);
    grad_direction[1] += sum_lanes(by_sine[0] + by_sine[1] + by_sine[2] + by_sine[3]);
  }

 private:
  static constexpr int L = kLanes<T>;
  using Indices = decltype(Vec<T>{} < Vec<T>{});
  using Block = Taps<Vec<T>, Indices>;  // of a vector of cells

  struct Extra {
    int32_t source, target;
    T weight;
  };

  // Calls `body(read, write)` for each vector of `count` values, the last of which may be short.
  template <class Body>
  HANDROT_INLINE void for_each_vector(int64_t count, const Body& body) {
    int64_t i = 0;
    for (; i + L <= count; i += L) {
      body([=](const T* from) { return load(from + i); },
           [=](T* to, Vec<T> value) { store(to + i, value); });
    }
    if (i == count) return;
    const int rest = count - i;
    body([=](const T* from) { return load_first(from + i, rest); },
         [=](T* to, Vec<T> value) { store_first(to + i, value, rest); });
  }

  // Calls `body(cell, block, lane)`.
  template <class Tick, class Body>
  __attribute__((always_inline)) void for_each_cell(Tick& shared, const Body& body) const {
    Tick tick = shared;  // a copy stays in registers
    for (int64_t b = 0, cells = cells_; b * L < cells; ++b) {
      for (int64_t i = 0, count = lesser<int64_t>(L, cells - b * L); i < count; ++i) {
        tick(1);
        body(b * L + i, b, i);
      }
    }
    shared = tick;
  }

  template <class Maps, class Tick>
  void blend(const Block* taps, const T* in, T* out, Maps maps, Tick& tick) const {
    for_each_cell(tick, [&](int64_t cell, int64_t b, int64_t i) {
      const T* source[4];
      Vec<T> weight[4];
      for (int t = 0; t < 4; ++t) {
        source[t] = maps.locate(in, taps[b].cell[t][i]);
        weight[t] = splat(taps[b].weight[t][i]);
      }
      for_each_vector(maps.channels, [&](auto read, auto write) {
        Vec<T> sum = read(source[0]) * weight[0];
        for (int t = 1; t < 4; ++t) sum = multiply_add(read(source[t]), weight[t], sum);
        write(out + cell * maps.channels, sum);
      });
    });
  }

  // Gathering gradients is several times quicker than scattering them. Under a rotation about four
  // output cells draw on each input cell: the first four become its taps, and any others extras.
  void invert() {
    Block* inverse = inverse_.data();
    const Block* taps = taps_.data();
    const uint32_t spare = blocks_;
    uint32_t* filled = filled_.data();
    Extra* extra = extras_.data();
    const Indices outside = Indices{} - 1;
    for (int64_t b = 0; b < blocks_; ++b) inverse[b] = {{outside, outside, outside, outside}, {}};
    filled_.clear();
    for (int t = 0; t < 4; ++t) {
      for (uint32_t cell = 0, cells = cells_; cell < cells; ++cell) {
        // Without branches, which would be mispredicted: what does not apply goes to a spare place.
        const int32_t target = taps[cell / L].cell[t][cell % L];
        const T weight = taps[cell / L].weight[t][cell % L];
        const bool inside = target >= 0;
        const uint32_t slot = filled[inside ? uint32_t(target) : cells + cell % L]++;
        const bool fits = inside & (slot < 4);
        Block& block = inverse[fits ? uint32_t(target) / L : spare];
        block.cell[slot % 4][uint32_t(target) % L] = cell;
        block.weight[slot % 4][uint32_t(target) % L] = weight;
        *extra = {int32_t(cell), target, weight};
        extra += inside & !fits;
      }
    }
    extra_count_ = extra - extras_.data();
  }

  const int32_t width_, height_;
  const int64_t cells_, blocks_;
  const bool mean_, backward_;
  Buffer<Indices> x_, y_;
  Buffer<Block> taps_;
  Buffer<TapSlopes<Vec<T>>> slopes_;
  Buffer<Block> inverse_;
  Buffer<uint32_t> filled_;
  Buffer<Extra> extras_;
  int64_t extra_count_ = 0;
};

}  // namespace handrot::HANDROT_ISA
