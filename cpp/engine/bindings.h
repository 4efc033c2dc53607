#pragma once

#include <pybind11/pybind11.h>

#include "../isa.h"

namespace handrot {

// Adds the class `Network`, unless the engine has no kernels for `isa`.
void bind_engine(pybind11::module_& module, Isa isa);

}  // namespace handrot
