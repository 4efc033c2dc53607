#include "engine/bindings.h"

#include <pybind11/pybind11.h>

#include "common/tensor_caster.h"
#include "isa.h"
#include "kernels.h"

namespace py = pybind11;

PYBIND11_MODULE(_cpu, module) {
  module.doc() = "Private CPU kernels, which trust their arguments. Use handrot.ops.";
  const handrot::Isa isa = handrot::choose_isa();
  module.def("instruction_set", [isa] { return handrot::isa_name(isa); });
#define HANDROT_BIND(Signature, name) \
  module.def(#name, HANDROT_FOR_ISA(isa, name), py::call_guard<py::gil_scoped_release>());
  HANDROT_KERNELS(HANDROT_BIND)
#ifdef __x86_64__
  handrot::bind_engine(module, isa);
#endif
}
