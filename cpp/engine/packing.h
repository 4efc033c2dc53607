// A convolution's weights, laid out as the kernels read them.
#pragma once

#include <memory>
#include <vector>

#include "kernels.h"

namespace handrot {

// As a model file has them.
struct Filters {
  const int8_t* weights;  // (outputs, size, size, inputs), with one input if depthwise
  const int32_t* biases;
  const float* gains;
  int64_t outputs, inputs;
  int size, stride;
  bool is_depthwise;
  uint8_t input_zero, zero;
};

class PackedConvolution {
 public:
  // Throws std::invalid_argument for filters that the kernels would get wrong.
  PackedConvolution(const Filters& filters, int most_blocks, bool vnni);
  PackedConvolution(const PackedConvolution&) = delete;

  const Convolution& layer() const { return layer_; }

 private:
  // One step's weights, or one run's starting values, for a block.
  struct alignas(kBlock* kStep) Line {
    int8_t bytes[kBlock * kStep];
  };

  void pack_depthwise(const Filters& filters);
  void pack_dense(const Filters& filters, int most_blocks);
  void append_runs(const std::vector<Line>& steps, int blocks, int32_t* biases);

  Convolution layer_{};
  std::vector<float> gains_, taps_;
  std::vector<int32_t> biases_, runs_;
  std::vector<Line> lines_;
  std::vector<Panel> panels_;
};

}  // namespace handrot
