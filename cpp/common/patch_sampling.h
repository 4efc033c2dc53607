// A patch pixel is the mean of a grid of bilinear samples spread evenly over its footprint:
// fill + mean(sum of weight * (pixel - fill)), so whatever lies outside the image counts as fill.
#pragma once

#include "portable.h"

namespace handrot {

// Sample (i, j) of patch pixel (column, row) lies at
//   origin + (column + sample_offset(i, samples_across)) * across
//          + (row + sample_offset(j, samples_down)) * down
// where whole numbers are the centres of image pixels.
struct PatchGrid {
  float origin_x, origin_y, across_x, across_y, down_x, down_y;
  int32_t samples_across, samples_down;
};

HANDROT_INLINE float sample_offset(int32_t i, int32_t samples) {
  return (float(i) + 0.5f) / float(samples);
}

// Samples little more than a pixel apart leave no pixel unseen. The cap is for absurd boxes.
HANDROT_INLINE int32_t samples_per_pixel(double step, int64_t size) {
  constexpr double kMostSamplesPerSide = 8192;
  if (!(fabs(step) > 1)) return 1;
  return int32_t(greater(
      ceil(lesser(fabs(step) * 0.85, kMostSamplesPerSide / greater(double(size), 16.0))), 2.0));
}

// From cx, cy, w, h, degrees.
HANDROT_INLINE PatchGrid patch_grid(const float* box, int64_t size) {
  const double angle = box[4] * kRadiansPerDegree, cosine = cos(angle), sine = sin(angle);
  const double w = box[2], h = box[3], step_across = w / double(size), step_down = h / double(size);
  return {float(box[0] - 0.5 - (w * cosine - h * sine) / 2),
          float(box[1] - 0.5 - (w * sine + h * cosine) / 2),
          float(step_across * cosine),
          float(step_across * sine),
          float(-step_down * sine),
          float(step_down * cosine),
          samples_per_pixel(step_across, size),
          samples_per_pixel(step_down, size)};
}

// Where a pair of neighbouring pixels starts, before truncation to an integer. The pair stays
// inside the image when `last_start` is max(extent - 2, 0). Scalars or vectors.
template <class Real>
HANDROT_INLINE Real pair_start(Real position, float last_start) {
  return clamp(position, Real{}, Real{} + last_start);
}

// The bilinear weight of a pixel at a signed `distance`; 0 for NaN. Scalars or vectors.
template <class Real>
HANDROT_INLINE Real tent(Real distance) {
  return greater(1.0f - absolute(distance), Real{});
}

}  // namespace handrot
