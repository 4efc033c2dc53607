// A list of 8-bit layers, and the order and memory in which they run.
#pragma once

#include <memory>
#include <vector>

#include "packing.h"

namespace handrot {

class Network {
 public:
  // A layer's place in the list, by which later layers read its map. The input is 0.
  using Source = size_t;

  struct Shape {
    int64_t height, width, channels;
  };

  // Each map's shape, and its place in one image's workspace.
  struct Plan {
    std::vector<Shape> shapes;
    std::vector<int64_t> offsets;
    int64_t bytes = 0;
    double nanoseconds = 0;
  };

  Network(const EngineKernels& kernels, bool vnni);
  Network(const Network&) = delete;

  // These and `plan` throw std::invalid_argument where the layers do not fit together.
  Source quantise(float scale, uint8_t zero);
  Source convolve(Source source, const Filters& filters);
  Source add(Source first, Source second, const Sum& sum);
  // Makes 2x2 cells of each: its copies, or if it `shuffles`, the quarters of its channels.
  Source enlarge(Source source, bool shuffles);
  Source flatten(Source source);
  // An output, as floats inside `border` cells of zeros.
  void dequantise(Source source, float scale, uint8_t zero, int border);

  bool takes_floats() const;
  Plan plan(const Shape& input) const;
  // In memory, their channels are padded to whole blocks.
  std::vector<Shape> output_shapes(const Plan& plan) const;

  // Runs one image. Any number of threads may call this at once, each with its own workspace.
  void run(const Plan& plan, const void* input, uint8_t* workspace, float* const* outputs,
           int threads) const;

 private:
  enum class Kind {
    kInput,
    kQuantise,
    kDense,
    kDepthwise,
    kAdd,
    kUpsample,
    kShuffle,
    kFlatten,
    kDequantise
  };

  struct Layer {
    Kind kind;
    Source first = 0, second = 0, last_reader = 0;
    int64_t inputs = 0, outputs = 0;  // a convolution's channels
    std::unique_ptr<PackedConvolution> packed{};
    Sum sum{};
    float scale = 1;
    uint8_t zero = 0;
    int border = 0, output_index = 0;
  };

  Source append(Layer layer);
  Shape shape_of(const Layer& layer, const std::vector<Shape>& earlier) const;
  double nanoseconds(Source index, const Plan& plan) const;
  void run_rows(const Layer& layer, const Map& first, const Map& second, const Map& own,
                float* const* outputs, int64_t top, int64_t bottom) const;

  const EngineKernels& kernels_;
  const bool vnni_;
  std::vector<Layer> layers_;
  int output_count_ = 0;
};

}  // namespace handrot
