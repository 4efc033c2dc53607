// The arithmetic of VLFeat's HOG, as docs/ops.md states it. `Real` is a float or a vector.
//
// To break ties between colour channels as VLFeat does, divide uint8 pixels by 255.0f first and
// compare gx * gx + gy * gy without fusing the multiply and the add.
#pragma once

#include "portable.h"

namespace handrot {

constexpr int kHogAxes = 9;
constexpr int kHogBins = 2 * kHogAxes;
constexpr float kHogEpsilon = 1e-4f;
constexpr float kHogClip = 0.2f;

// The multiple of 20 degrees nearest to the gradient, 0..17, rounding as VLFeat does: the axis with
// the largest dot product, the lowest on ties. Vertical gradients thus go to 4 and 13.
template <class Real>
HANDROT_INLINE Real hog_bin(Real gx, Real gy) {
  const float cosines[] = {0.939692616f, 0.766044438f, 0.5f, 0.173648179f};
  const float sines[] = {0.342020154f, 0.642787635f, 0.866025388f, 0.98480773f};
  Real best = absolute(gx), axis{};
  for (int k = 1; k < kHogAxes; ++k) {
    const int mirrored = k < 5 ? k - 1 : 8 - k;
    const Real across = gx * cosines[mirrored], down = gy * sines[mirrored];
    const Real score = absolute(k < 5 ? down + across : down - across);
    axis = score > best ? Real{} + float(k) : axis;
    best = greater(score, best);
  }
  return (axis > 0.0f ? gy : gx) < 0.0f ? axis + float(kHogAxes) : axis;
}

// The same in half the steps, for differences of 8-bit pixels. None of them comes within 1e-5
// radians of a boundary between bins, except exactly vertical ones.
template <class Real>
HANDROT_INLINE Real hog_bin_8bit(Real gx, Real gy) {
  const Real zero{};
  const Real run = absolute(gx), rise = absolute(gy);
  Real steps = rise > run * 0.17632698f ? zero + 1.0f : zero;  // tangents of 10, 30, 50, 70 degrees
  steps = rise > run * 0.57735027f ? zero + 2.0f : steps;
  steps = rise > run * 1.19175359f ? zero + 3.0f : steps;
  steps = rise > run * 2.74747742f ? zero + 4.0f : steps;
  // The bin lies that many steps from horizontal; a negative start counts them backwards.
  const Real downwards = gx < 0.0f ? zero - 9.0f : zero;
  const Real upwards = gx > 0.0f ? zero - 18.0f : zero + 9.0f;
  const Real bin = absolute((gy < 0.0f ? upwards : downwards) + steps);
  return bin < 18.0f ? bin : zero;
}

// With x + (cell + 1) / 2 = span * cell + phase, pixel x votes for cells span - 1 and span. This is
// the second one's share.
HANDROT_INLINE float hog_share(int64_t phase, int64_t cell) {
  return (float(phase) + (cell % 2 ? 0.0f : 0.5f)) / float(cell);
}

// `bin(o)` reads one cell's histogram.
template <class Real, class Bin>
HANDROT_INLINE Real hog_energy(Bin bin) {
  Real energy{};
  for (int o = 0; o < kHogAxes; ++o) {
    const Real folded = bin(o) + bin(o + kHogAxes);
    energy += folded * folded;
  }
  return energy;
}

// Calls `write(channel, value)` for each feature of one cell. `factor` holds
// 1 / sqrt(block energy + kHogEpsilon) for the up-left, up-right, down-left and down-right blocks.
template <class Real, class Bin, class Write>
HANDROT_INLINE void hog_features(Bin bin, const Real (&factor)[4], bool dalal_triggs, Write write) {
  const Real clip = Real{} + kHogClip;
  Real texture[4] = {};
  for (int o = 0; o < kHogAxes; ++o) {
    const Real forward = bin(o), backward = bin(o + kHogAxes);
    Real folded[4];
    for (int b = 0; b < 4; ++b) folded[b] = lesser(clip, (forward + backward) * factor[b]);
    if (dalal_triggs) {
      for (int b = 0; b < 4; ++b) write(b * kHogAxes + o, folded[b]);
      continue;
    }
    Real forward_sum = lesser(clip, forward * factor[0]);
    Real backward_sum = lesser(clip, backward * factor[0]);
    for (int b = 1; b < 4; ++b) {
      forward_sum += lesser(clip, forward * factor[b]);
      backward_sum += lesser(clip, backward * factor[b]);
    }
    for (int b = 0; b < 4; ++b) texture[b] += folded[b];
    write(o, forward_sum * 0.5f);
    write(kHogAxes + o, backward_sum * 0.5f);
    write(kHogBins + o, (folded[0] + folded[1] + folded[2] + folded[3]) * 0.5f);
  }
  if (dalal_triggs) return;
  for (int b = 0; b < 4; ++b) write(kHogBins + kHogAxes + b, texture[b] * 0.23570226f);  // 18^-0.5
}

}  // namespace handrot
