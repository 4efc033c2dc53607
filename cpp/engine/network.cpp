#include "network.h"

#include <string.h>

#include <algorithm>
#include <stdexcept>

#include "stages.h"

namespace handrot {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kCachedBytes = 128 << 10;  // a depthwise layer reads its rows once for each block
constexpr double kLeastTaskNanoseconds = 4e3;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("its layers do not fit together");
}

int64_t whole_blocks(int64_t channels) { return ceil_div(channels, kBlock) * kBlock; }

int64_t bytes_of(const Network::Shape& shape) {
  return shape.height * shape.width * whole_blocks(shape.channels);
}

}  // namespace

Network::Network(const EngineKernels& kernels, bool vnni) : kernels_(kernels), vnni_(vnni) {
  layers_.push_back({Kind::kInput});
}

Network::Source Network::append(Layer layer) {
  const Source index = layers_.size();
  for (Source source : {layer.first, layer.second}) {
    require(source < index && layers_[source].kind != Kind::kDequantise);
    layers_[source].last_reader = index;
  }
  // Only the first layer reads the input, whose channels need not be whole blocks.
  require((layer.first == 0) == (index == 1) && (layer.second == 0) == (index == 1));
  require(index > 1 || layer.kind == Kind::kQuantise ||
          (layer.kind == Kind::kDense && layer.packed->layer().size > 1));
  layers_.push_back(std::move(layer));
  return index;
}

Network::Source Network::quantise(float scale, uint8_t zero) {
  Layer layer{Kind::kQuantise};
  layer.scale = scale, layer.zero = zero;
  return append(std::move(layer));
}

Network::Source Network::convolve(Source source, const Filters& filters) {
  Layer layer{filters.is_depthwise ? Kind::kDepthwise : Kind::kDense, source, source};
  layer.inputs = filters.is_depthwise ? filters.outputs : filters.inputs;
  layer.outputs = filters.outputs;
  layer.packed = std::make_unique<PackedConvolution>(filters, kernels_.most_blocks, vnni_);
  return append(std::move(layer));
}

Network::Source Network::add(Source first, Source second, const Sum& sum) {
  Layer layer{Kind::kAdd, first, second};
  layer.sum = sum;
  return append(std::move(layer));
}

Network::Source Network::enlarge(Source source, bool shuffles) {
  return append({shuffles ? Kind::kShuffle : Kind::kUpsample, source, source});
}

Network::Source Network::flatten(Source source) { return append({Kind::kFlatten, source, source}); }

void Network::dequantise(Source source, float scale, uint8_t zero, int border) {
  require(border == 0 || border == 1);
  Layer layer{Kind::kDequantise, source, source};
  layer.scale = scale, layer.zero = zero, layer.border = border, layer.output_index = output_count_;
  append(std::move(layer));
  ++output_count_;
}

bool Network::takes_floats() const {
  return layers_.size() > 1 && layers_[1].kind == Kind::kQuantise;
}

Network::Shape Network::shape_of(const Layer& layer, const std::vector<Shape>& earlier) const {
  const auto [height, width, channels] = earlier[layer.first];
  switch (layer.kind) {
    case Kind::kDense:
    case Kind::kDepthwise: {
      const Convolution& convolution = layer.packed->layer();
      const bool gathers_map = layer.kind == Kind::kDense && convolution.size > 1 && layer.first;
      require(channels == layer.inputs && !(gathers_map && channels % kBlock));
      const int stride = convolution.stride;
      return {ceil_div(height, stride), ceil_div(width, stride), layer.outputs};
    }
    case Kind::kAdd: {
      const Shape& other = earlier[layer.second];
      require(other.height == height && other.width == width && other.channels == channels);
      return other;
    }
    case Kind::kUpsample:
      return {2 * height, 2 * width, channels};
    case Kind::kShuffle:
      require(channels % (4 * kBlock) == 0);
      return {2 * height, 2 * width, channels / 4};
    case Kind::kFlatten:
      require(channels % kBlock == 0);
      return {1, 1, height * width * channels};
    default:
      require(layer.kind == Kind::kDequantise || channels % kBlock == 0);
      return {height, width, channels};
  }
}

// Roughly, on one core.
double Network::nanoseconds(Source index, const Plan& plan) const {
  const Layer& layer = layers_[index];
  double each = 0.1;
  if (layer.packed) {
    const Convolution& convolution = layer.packed->layer();
    each += convolution.steps * 0.03 + convolution.size * convolution.size * 0.02;
  }
  return each * double(bytes_of(plan.shapes[index]));
}

// A map takes the lowest place that no map still in use lies in, which keeps the caches warm.
Network::Plan Network::plan(const Shape& input) const {
  require(input.height > 0 && input.width > 0 && input.channels > 0);
  Plan plan{{input}, {0}};
  std::vector<Source> live;  // by offset
  for (Source index = 1; index < layers_.size(); ++index) {
    plan.shapes.push_back(shape_of(layers_[index], plan.shapes));
    plan.nanoseconds += nanoseconds(index, plan);
    const int64_t bytes =
        layers_[index].kind == Kind::kDequantise ? 0 : bytes_of(plan.shapes[index]);
    require(bytes < int64_t(1) << 40);
    const auto is_done = [&](Source other) { return layers_[other].last_reader < index; };
    live.erase(std::remove_if(live.begin(), live.end(), is_done), live.end());
    int64_t offset = 0;
    auto next = live.begin();
    for (; next != live.end() && plan.offsets[*next] < offset + bytes; ++next) {
      offset =
          plan.offsets[*next] + ceil_div(bytes_of(plan.shapes[*next]), kCacheLine) * kCacheLine;
    }
    live.insert(next, index);
    plan.offsets.push_back(offset);
    plan.bytes = std::max(plan.bytes, ceil_div(offset + bytes, kCacheLine) * kCacheLine);
  }
  return plan;
}

std::vector<Network::Shape> Network::output_shapes(const Plan& plan) const {
  std::vector<Shape> shapes;
  for (Source index = 1; index < layers_.size(); ++index) {
    if (layers_[index].kind != Kind::kDequantise) continue;
    const auto [height, width, channels] = plan.shapes[index];
    shapes.push_back(
        {height + 2 * layers_[index].border, width + 2 * layers_[index].border, channels});
  }
  return shapes;
}

void Network::run_rows(const Layer& layer, const Map& first, const Map& second, const Map& own,
                       float* const* outputs, int64_t top, int64_t bottom) const {
  const int64_t line = own.width * own.channels, count = (bottom - top) * line;
  switch (layer.kind) {
    case Kind::kInput:
      return;
    case Kind::kQuantise:
      return kernels_.quantise(reinterpret_cast<const float*>(first.data) + top * line,
                               own.at(top, 0), count, layer.scale, layer.zero);
    case Kind::kDense:
      return kernels_.dense(layer.packed->layer(), first, own, top, bottom);
    case Kind::kDepthwise:
      return kernels_.depthwise(layer.packed->layer(), first, own, top, bottom);
    case Kind::kAdd:
      return kernels_.add(layer.sum, first.at(top, 0), second.at(top, 0), own.at(top, 0), count);
    case Kind::kFlatten:
      memcpy(own.data, first.data, count);
      return;
    case Kind::kUpsample:
    case Kind::kShuffle:
      for (int64_t y = top; y < bottom; ++y) {
        for (int64_t x = 0; x < own.width; ++x) {
          const int64_t quarter = layer.kind == Kind::kShuffle ? y % 2 * 2 + x % 2 : 0;
          memcpy(own.at(y, x), first.at(y / 2, x / 2) + quarter * own.channels, own.channels);
        }
      }
      return;
    case Kind::kDequantise: {
      const int64_t margin = layer.border * own.channels, pitch = line + 2 * margin;
      float* const values = outputs[layer.output_index];
      if (margin && top == 0) std::fill_n(values, pitch, 0.0f);
      if (margin && bottom == own.height) std::fill_n(values + (bottom + 1) * pitch, pitch, 0.0f);
      for (int64_t y = top; y < bottom; ++y) {
        float* const row = std::fill_n(values + (y + layer.border) * pitch, margin, 0.0f);
        kernels_.dequantise(first.at(y, 0), row, line, layer.scale, layer.zero);
        std::fill_n(row + line, margin, 0.0f);
      }
    }
  }
}

void Network::run(const Plan& plan, const void* input, uint8_t* workspace, float* const* outputs,
                  int threads) const {
  threads = team_size(plan.nanoseconds, threads);
  std::vector<Map> maps;
  std::vector<int64_t> tasks;
  for (Source index = 0; index < layers_.size(); ++index) {
    const auto [height, width, channels] = plan.shapes[index];
    maps.push_back(
        index ? Map{workspace + plan.offsets[index], height, width, whole_blocks(channels)}
              : Map{static_cast<uint8_t*>(const_cast<void*>(input)), height, width, channels});
    auto wanted =
        int64_t(std::min<double>(threads, nanoseconds(index, plan) / kLeastTaskNanoseconds));
    if (layers_[index].kind == Kind::kDepthwise) {
      wanted = std::max<int64_t>(wanted, 1);
      const int64_t cached = ceil_div(bytes_of(plan.shapes[layers_[index].first]), kCachedBytes);
      wanted *= std::max<int64_t>(1, std::min(ceil_div(cached, wanted), height / 8 / wanted));
    }
    tasks.push_back(clamp<int64_t>(wanted, 1, height));
  }
  run_stages(tasks, threads, [&](size_t index, int64_t task, int) {
    const Layer& layer = layers_[index];
    const int64_t height = maps[index].height, count = tasks[index];
    run_rows(layer, maps[layer.first], maps[layer.second], maps[index], outputs,
             height * task / count, height * (task + 1) / count);
  });
}

}  // namespace handrot
