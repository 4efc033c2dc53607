#include "isa.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace handrot {
namespace {

#ifdef __x86_64__
bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Zig, the compiler on Windows, lacks the library behind __builtin_cpu_supports.
Isa widest_supported() {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA))
    return Isa::kBase;
  // The registers that the operating system saves when it switches threads.
  constexpr unsigned kYmm = 0x06, kZmm = 0xe0;
  unsigned saved;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has_all(saved, kYmm) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2))
    return Isa::kBase;
  const bool avx512 = has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  return avx512 && has_all(saved, kZmm) ? Isa::kAvx512 : Isa::kAvx2;
}
#else
Isa widest_supported() { return Isa::kBase; }
#endif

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
