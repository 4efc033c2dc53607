#include "packing.h"

#include <string.h>

#include <algorithm>
#include <stdexcept>

namespace handrot {
namespace {

constexpr int kWeightLimit = 64;  // two products of larger weights could saturate 16 bits
constexpr int kBiasLimit = 1 << 30;
constexpr int64_t kMostInputs = 1 << 14;  // with the two limits above, no sum leaves 32 bits
// Bytes times weights whose magnitudes add up to this have 65,536 possible sums.
constexpr int kRunWeight = 65535 / 255;
constexpr int kShortsInBlock = kBlock * kStep / 2;
constexpr int kMostShorts = 4 * kShortsInBlock;

int16_t magnitude(int16_t weight) { return greater<int16_t>(weight, -weight); }

}  // namespace

PackedConvolution::PackedConvolution(const Filters& filters, int most_blocks, bool vnni) {
  const int size = filters.size, stride = filters.stride;
  const bool is_known =
      filters.is_depthwise ? size == 3 || size == 5 : size == 3 || (size == 1 && stride == 1);
  if (!is_known || stride < 1 || stride > 2 || filters.outputs < 1 || filters.inputs < 1 ||
      size * size * filters.inputs > kMostInputs) {
    throw std::invalid_argument("a convolution has an unknown shape");
  }
  gains_.assign(filters.gains, filters.gains + filters.outputs);
  biases_.assign(filters.biases, filters.biases + filters.outputs);
  for (int32_t bias : biases_) {
    if (bias < -kBiasLimit || bias > kBiasLimit) throw std::invalid_argument("a bias is too large");
  }
  gains_.resize(ceil_div(filters.outputs, kBlock) * kBlock);
  biases_.resize(gains_.size());
  layer_.size = size, layer_.stride = stride, layer_.vnni = vnni;
  layer_.input_zero = filters.input_zero, layer_.zero = filters.zero;
  layer_.gains = gains_.data(), layer_.biases = biases_.data();
  filters.is_depthwise ? pack_depthwise(filters) : pack_dense(filters, most_blocks);
}

void PackedConvolution::pack_depthwise(const Filters& filters) {
  const int count = filters.size * filters.size;
  taps_.resize(gains_.size() * (1 + count));
  for (int64_t channel = 0; channel < filters.outputs; ++channel) {
    float* to = &taps_[channel / kBlock * kBlock * (1 + count) + channel % kBlock];
    *to = float(biases_[channel]);
    for (int tap = 0; tap < count; ++tap) *(to += kBlock) = filters.weights[channel * count + tap];
  }
  layer_.taps = taps_.data();
}

void PackedConvolution::pack_dense(const Filters& filters, int most_blocks) {
  const int64_t length = filters.size * filters.size * filters.inputs;
  const int64_t steps = layer_.steps = ceil_div(length, kStep), all = gains_.size() / kBlock;
  // Room for the worst case, so that the panels' pointers stay valid.
  lines_.reserve(all * steps * (layer_.vnni ? 1 : 2));
  runs_.reserve(all * (steps + 1));
  std::vector<int8_t> row(steps * kStep);
  for (int64_t first = 0, left = ceil_div(all, most_blocks); left; --left) {
    const int blocks = int(ceil_div(all - first, left));
    std::vector<Line> own(steps * blocks);
    const int64_t end = std::min(filters.outputs, (first + blocks) * kBlock);
    for (int64_t channel = first * kBlock; channel < end; ++channel) {
      memcpy(row.data(), filters.weights + channel * length, length);
      int32_t sum = 0, is_large = 0;
      for (int8_t weight : row) sum += weight, is_large |= magnitude(weight) > kWeightLimit;
      if (is_large) throw std::invalid_argument("a weight is too large");
      biases_[channel] -= filters.input_zero * sum;
      for (int64_t step = 0; step < steps; ++step) {
        Line& line = own[step * blocks + channel / kBlock - first];
        memcpy(line.bytes + channel % kBlock * kStep, &row[step * kStep], kStep);
      }
    }
    panels_.push_back({reinterpret_cast<const int8_t*>(lines_.data() + lines_.size()),
                       runs_.data() + runs_.size(), blocks});
    if (layer_.vnni) {
      lines_.insert(lines_.end(), own.begin(), own.end());
    } else {
      append_runs(own, blocks, &biases_[first * kBlock]);
    }
    first += blocks;
  }
  layer_.panels = panels_.data();
}

// A run is as long as it can be while each of its sums has at most 65,536 possible values. It
// starts from the value that centres those on the range of 16 bits.
void PackedConvolution::append_runs(const std::vector<Line>& steps, int blocks, int32_t* biases) {
  const int shorts = blocks * kShortsInBlock;
  for (const Line *begin = steps.data(), *last = begin + steps.size(); begin != last;) {
    int16_t magnitudes[kMostShorts] = {}, sums[kMostShorts] = {}, starts[kMostShorts];
    const Line* end = begin;
    for (; end != last; end += blocks) {
      const auto* weights = reinterpret_cast<const int8_t*>(end);
      int16_t added[kMostShorts], most = 0;
      for (int i = 0; i < shorts; ++i) {
        added[i] = magnitude(weights[2 * i]) + magnitude(weights[2 * i + 1]);
        most = greater<int16_t>(most, magnitudes[i] + added[i]);
      }
      if (most > kRunWeight) break;
      for (int i = 0; i < shorts; ++i) {
        magnitudes[i] += added[i];
        sums[i] += weights[2 * i] + weights[2 * i + 1];
      }
    }
    for (int i = 0; i < shorts; ++i) {
      starts[i] = int16_t((65536 - 255 * sums[i]) / 2 - 32768);  // halved, rounding down
      biases[i / 2] -= starts[i];
    }
    lines_.resize(lines_.size() + blocks);
    memcpy(&*(lines_.end() - blocks), starts, blocks * sizeof(Line));
    lines_.insert(lines_.end(), begin, end);
    runs_.push_back(int32_t((end - begin) / blocks));
    begin = end;
  }
  runs_.push_back(0);
}

}  // namespace handrot
