#include "bindings.h"

#include <cpuid.h>
#include <pybind11/numpy.h>

#include <algorithm>

#include "network.h"
#include "stages.h"

namespace py = pybind11;

namespace handrot {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

bool has_vnni(Isa isa) {
  unsigned a, b, c, d;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return false;
  if (isa == Isa::kAvx512) return c >> 11 & 1;
  return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}

Network::Source convolve(Network& network, Network::Source source, const Array<int8_t>& weights,
                         const Array<int32_t>& biases, const Array<float>& gains, int stride,
                         bool is_depthwise, uint8_t input_zero, uint8_t zero) {
  if (weights.ndim() != 4 || weights.shape(1) != weights.shape(2) ||
      biases.size() != weights.shape(0) || gains.size() != weights.shape(0) ||
      (is_depthwise && weights.shape(3) != 1)) {
    throw py::value_error("a convolution's tensors do not fit together");
  }
  return network.convolve(
      source, {weights.data(), biases.data(), gains.data(), weights.shape(0), weights.shape(3),
               int(weights.shape(1)), stride, is_depthwise, input_zero, zero});
}

// `workspace(bytes)` gives at least so many bytes that no other call is using.
py::list run(const Network& network, const py::array& images, const py::function& workspace,
             int threads) {
  const bool fits = network.takes_floats() ? py::isinstance<Array<float>>(images)
                                           : py::isinstance<Array<uint8_t>>(images);
  if (!fits || images.ndim() != 4 || threads < 1)
    throw py::value_error("the input has the wrong type");
  const int64_t count = images.shape(0), image_bytes = count ? images.nbytes() / count : 0;
  const Network::Plan plan = network.plan({images.shape(1), images.shape(2), images.shape(3)});

  py::list results;
  std::vector<std::pair<float*, int64_t>> outputs;
  for (const auto& [height, width, channels] : network.output_shapes(plan)) {
    const int64_t padded = ceil_div(channels, kBlock) * kBlock;
    Array<float> values({count, height, width, padded});
    outputs.emplace_back(values.mutable_data(), height * width * padded);
    results.append(values[py::make_tuple(py::ellipsis(), py::slice(0, channels, 1))]);
  }

  // Whole images need no waiting, so threads share an image only where some would be idle.
  threads = team_size(count * plan.nanoseconds, threads);
  const int64_t apart = count - count % threads;
  const int workers = apart ? threads : 1;
  auto memory = workspace(workers * plan.bytes + 64).cast<Array<uint8_t>>();
  uint8_t* const aligned = memory.mutable_data() + -reinterpret_cast<uintptr_t>(memory.data()) % 64;
  const auto* const pixels = static_cast<const char*>(images.data());
  const auto run_image = [&](int64_t image, int64_t worker, int team) {
    std::vector<float*> own;
    for (const auto& [values, each] : outputs) own.push_back(values + image * each);
    network.run(plan, pixels + image * image_bytes, aligned + worker * plan.bytes, own.data(),
                team);
  };
  {
    py::gil_scoped_release released;
    run_stages({apart}, workers, [&](size_t, int64_t i, int worker) { run_image(i, worker, 1); });
    for (int64_t i = apart; i < count; ++i) run_image(i, 0, threads);
  }
  return results;
}

}  // namespace

void bind_engine(py::module_& module, Isa isa) {
  if (isa == Isa::kBase) return;
  const EngineKernels& kernels =
      isa == Isa::kAvx512 ? avx512::engine_kernels : avx2::engine_kernels;
  py::class_<Network>(module, "Network")
      .def(py::init([&kernels, isa](bool allows_vnni) {
             return new Network(kernels, allows_vnni && has_vnni(isa));
           }),
           py::arg("allows_vnni") = true)
      .def("quantise", &Network::quantise)
      .def("convolve", &convolve)
      .def("add",
           [](Network& network, Network::Source first, Network::Source second, float first_gain,
              float second_gain, float offset) {
             return network.add(first, second, {first_gain, second_gain, offset});
           })
      .def("enlarge", &Network::enlarge)
      .def("flatten", &Network::flatten)
      .def("dequantise", &Network::dequantise)
      .def("run", &run);
}

}  // namespace handrot
