// Derotates float32 maps that have too few channels to fill a vector. A vector holds neighbouring
// cells of a row instead, and their sources are gathered.
#pragma once

#include "../simd/gather.h"
#include "rotation.h"

namespace handrot::HANDROT_ISA {

// Packed channels lie together: 1 for planar maps, and otherwise all of them.
template <int Packed>
class FewChannels {
 public:
  static constexpr int L = kLanes<float>;

  static bool suits(const Tensor& maps) {
    return maps.size[3] >= L && fits_gather(maps, sizeof(float));
  }

  explicit FewChannels(const Tensor& maps)
      : width_(maps.size[3]),
        height_(maps.size[2]),
        planes_(maps.size[1] / Packed),
        plane_(int64_t(width_) * height_ * Packed) {}

  __attribute__((noinline)) void forward(const Rotation<float>& rotation, const float* features,
                                         float* upright, int64_t top, int64_t bottom) const {
    for_each_block(rotation, top, bottom,
                   [=](const Block& block, int64_t plane, int64_t ahead) HANDROT_INLINED {
                     float* out = upright + plane + block.start;
                     prefetch_next_tile(out);
                     if (block.outside) {
                       for (int c = 0; c < Packed; ++c) store(out + c * L, Floats{});
                       return;
                     }
                     Floats cells[Packed][4];
                     read(features + plane, block, ahead, cells);
                     float values[Packed][L];
                     for (int c = 0; c < Packed; ++c) {
                       store(Packed == 1 ? out : values[c], blend(cells[c], block.weights));
                     }
                     for (int i = 0; Packed > 1 && i < L; ++i) {
                       for (int c = 0; c < Packed; ++c) out[i * Packed + c] = values[c][i];
                     }
                   });
  }

  // `grad_direction` may be null.
  __attribute__((noinline)) void backward(const Rotation<float>& rotation, const float* grad,
                                          const float* features, float* grad_features,
                                          float* grad_direction) const {
    memset(grad_features, 0, planes_ * plane_ * sizeof(float));
    DirectionGradient<float> slopes;
    for_each_block(rotation, 0, height_,
                   [&](const Block& block, int64_t plane, int64_t ahead) HANDROT_INLINED {
                     const Sites<float>& sites = block.sites;
                     const float* incoming = grad + plane + block.start;
                     prefetch_next_tile(incoming);
                     if (block.outside) return;
                     prefetch_sources(grad_features + plane, block, ahead);
                     scatter(incoming, block, grad_features + plane);
                     if (!grad_direction) return;
                     Floats cells[Packed][4];
                     read(features + plane, block, ahead, cells);
                     for (int c = 0; c < Packed; ++c) {
                       Floats value{};
                       for (int i = 0; i < L; ++i) value[i] = incoming[i * Packed + c];
                       slopes.add(lane_numbers() >= block.done ? value : Floats{}, cells[c],
                                  sites.u, sites.v, sites.right, sites.below);
                     }
                   });
    if (grad_direction) slopes.add_to(grad_direction);
  }

 private:
  // Tiles keep the sources close together at any angle.
  static constexpr int kTileWidth = 64, kTileHeight = 32;

  struct Block {
    Sites<float> sites;
    Floats weights[4];
    Ints offsets;           // in bytes, of the nearest 2x2 cells that are inside the map
    Ints moved_x, moved_y;  // how far those lie from the sources
    int32_t start;          // of the output cells, in elements
    int32_t done;           // the lanes that the last block of a row shares with its neighbour
    bool inside, outside;   // whether all sources are
  };

  // Calls `body(block, start of a plane, bytes from a source to that of the next tile)`.
  template <class Body>
  HANDROT_INLINED void for_each_block(const Rotation<float> rotation, int32_t top, int32_t bottom,
                                      Body body) const {
    const int32_t width = width_, height = height_;
    const auto cells_ahead = [](float step) {
      return int64_t(clamp(step, -2.f, 2.f) * kTileWidth);
    };
    const int64_t ahead =
        (cells_ahead(rotation.sine) * width + cells_ahead(rotation.cosine)) * kCellBytes;
    Block blocks[kTileWidth / L];
    for (int32_t band = top; band < bottom; band += kTileHeight) {
      for (int32_t tile = 0; tile < width; tile += kTileWidth) {
        const int count = ceil_div(lesser(kTileWidth, width - tile), L);
        for (int32_t y = band; y < lesser(band + kTileHeight, bottom); ++y) {
          for (int b = 0; b < count; ++b) {
            Block& block = blocks[b];
            const int32_t x = lesser(tile + b * L, width - L);
            rotation.find(lane_numbers() + x, Ints{} + y, block.sites);
            const Sites<float>& sites = block.sites;
            const Ints column = clamp(sites.left, Ints{}, Ints{} + (width - 2));
            const Ints row = clamp(sites.top, Ints{}, Ints{} + (height - 2));
            find_weights(sites.right, sites.below, block.weights);
            block.offsets = (row * width + column) * kCellBytes;
            block.moved_x = column - sites.left, block.moved_y = row - sites.top;
            block.start = (y * width + x) * Packed, block.done = tile + b * L - x;
            const Floats moved =
                greater(absolute(to_floats(block.moved_x)), absolute(to_floats(block.moved_y)));
            block.inside = !greater_bits(moved, Floats{});
            // A direction that is not finite gives NaN, and not zero.
            block.outside =
                greater_bits(moved + block.weights[0] * 0, splat(1.0f)) == (1u << L) - 1;
          }
          for (int64_t plane = 0; plane < planes_; ++plane) {
            for (int b = 0; b < count; ++b) body(blocks[b], plane * plane_, ahead);
          }
        }
      }
    }
  }

  HANDROT_INLINE void prefetch_next_tile(const float* cells) {
    for (int byte = 0; byte < L * kCellBytes; byte += 64)
      prefetch_at(cells, kTileWidth * kCellBytes + byte);
  }

  HANDROT_INLINE void prefetch_sources(const float* map, const Block& block, int64_t ahead) {
    for (int i = 0; i < Packed; ++i) prefetch_at(map, ahead + block.offsets[i * L / Packed]);
  }

  // Moves a pair that was read from inside the map to where it was wanted, with zeros outside.
  HANDROT_INLINE void move_back(Floats& first, Floats& second, Ints moved) {
    const Ints a = Ints(first), b = Ints(second);
    first = Floats((a & (moved == 0)) | (b & (moved == -1)));
    second = Floats((b & (moved == 0)) | (a & (moved == 1)));
  }

  HANDROT_INLINED void read(const float* map, const Block& block, int64_t ahead,
                            Floats (&cells)[Packed][4]) const {
    prefetch_sources(map, block, ahead);
    gather_neighbours<Packed>(map, width_ * Packed, block.offsets, cells);
    if (block.inside) return;
    for (auto& four : cells) {
      move_back(four[0], four[1], block.moved_x), move_back(four[2], four[3], block.moved_x);
      move_back(four[0], four[2], block.moved_y), move_back(four[1], four[3], block.moved_y);
    }
  }

  HANDROT_INLINED void scatter(const float* incoming, const Block& block, float* map) const {
    Floats weights[4];
    for (int t = 0; t < 4; ++t) weights[t] = block.weights[t];
    const int64_t row = width_ * Packed;
    if (!block.inside) {
      const Ints moved_x = -block.moved_x, moved_y = -block.moved_y;
      move_back(weights[0], weights[1], moved_x), move_back(weights[2], weights[3], moved_x);
      move_back(weights[0], weights[2], moved_y), move_back(weights[1], weights[3], moved_y);
    }
    const auto add = [&](int i, bool all) HANDROT_INLINED {
      float* corner =
          reinterpret_cast<float*>(reinterpret_cast<char*>(map) + uint32_t(block.offsets[i]));
      float values[Packed];
      for (int c = 0; c < Packed; ++c) values[c] = incoming[i * Packed + c];
      HANDROT_UNROLL
      for (int t = 0; t < 4; ++t) {
        const float weight = weights[t][i];
        if (!all && weight == 0) continue;
        float* target = corner + t / 2 * row + t % 2 * Packed;
        for (int c = 0; c < Packed; ++c) target[c] += values[c] * weight;
        // Stops the compiler from joining neighbours: such updates overlap, and stall each other.
        asm volatile("" ::: "memory");
      }
    };
    if (block.inside && !block.done) {
      HANDROT_UNROLL
      for (int i = 0; i < L; ++i) add(i, true);
    } else {
      // A gradient of NaN must not reach cells that are not its sources.
      for (int i = block.done; i < L; ++i) add(i, false);
    }
  }

  static constexpr int kCellBytes = Packed * sizeof(float);

  const int32_t width_, height_;
  const int64_t planes_, plane_;
};

}  // namespace handrot::HANDROT_ISA
