#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "common/tensor_caster.h"
#include "kernels.h"

namespace py = pybind11;

namespace handrot::gpu {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that the next call starts afresh.
  throw std::runtime_error(std::string("CUDA error in ") + doing + ": " +
                           cudaGetErrorString(status));
}

namespace {

// Python passes the device, its stream, and a function that returns a tensor of so many bytes.
template <class... Arguments>
auto on_stream(void (*launcher)(const Queue&, Arguments...)) {
  return [launcher](int device, uintptr_t stream, py::function allocate, Arguments... arguments) {
    // This module has its own copy of the CUDA runtime, which torch's choice may not have reached.
    check(cudaSetDevice(device), "selecting the device");
    std::vector<py::object> scratch;
    const auto allocate_and_hold = [&](size_t bytes) {
      return scratch.emplace_back(allocate(bytes)).template cast<Tensor>().data;
    };
    launcher({reinterpret_cast<cudaStream_t>(stream), allocate_and_hold}, arguments...);
  };
}

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "reading the driver's version");
  return version;
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.doc() = "Private: trusts its arguments. Use handrot.ops.";
  module.attr("toolkit_version") = CUDART_VERSION;
  module.def("driver_version", driver_version, "1000 * major + 10 * minor, or 0 with no driver.");
  module.def("hog", on_stream(hog));
  module.def("score_windows", on_stream(score_windows));
  module.def("nms", on_stream(nms));
  module.def("box_iou_rotated", on_stream(box_iou_rotated));
  module.def("derotate", on_stream(derotate));
  module.def("derotate_backward", on_stream(derotate_backward));
  module.def("upright_patches", on_stream(upright_patches));
  module.def("resize", on_stream(resize));
  module.def("depthwise", on_stream(depthwise));
}

}  // namespace handrot::gpu
