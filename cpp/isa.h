#pragma once

namespace handrot {

enum class Isa { kBase, kAvx2, kAvx512 };

// The widest instruction set that the CPU has and the HANDROT_ISA variable allows.
Isa choose_isa();

const char* isa_name(Isa isa);

}  // namespace handrot

// The build of kernel `name` for `isa`.
#ifdef __x86_64__
#define HANDROT_FOR_ISA(isa, name)                         \
  ((isa) == handrot::Isa::kAvx512 ? &handrot::avx512::name \
   : (isa) == handrot::Isa::kAvx2 ? &handrot::avx2::name   \
                                  : &handrot::base::name)
#else
#define HANDROT_FOR_ISA(isa, name) (&handrot::base::name)
#endif
