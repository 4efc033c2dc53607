#include "isa.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace handrot {
namespace {

Isa widest_supported() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBase;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBase;
#endif
}

}  // namespace

const char* isa_name(Isa isa) {
  return isa == Isa::kAvx512 ? "avx512" : isa == Isa::kAvx2 ? "avx2" : "base";
}

Isa choose_isa() {
  const char* variable = std::getenv("HANDROT_ISA");
  const std::string cap = variable ? variable : "";
  if (cap.empty()) return widest_supported();
  for (Isa isa : {Isa::kBase, Isa::kAvx2, Isa::kAvx512}) {
    if (cap == isa_name(isa)) return std::min(isa, widest_supported());
  }
  throw std::invalid_argument("HANDROT_ISA must be base, avx2 or avx512, got '" + cap + "'");
}

}  // namespace handrot
