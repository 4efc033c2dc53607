set(kernel_sources
    box_iou_rotated.cpp
    derotate.cpp
    fold_red_blue.cpp
    grey_level.cpp
    hog.cpp
    nms.cpp
    resize.cpp
    score_survivors.cpp
    score_windows.cpp
    upright_patches.cpp
)

set(HANDROT_SANITIZE "" CACHE STRING "Sanitizers for the CPU module, such as address,undefined")

# Kernels fuse multiplies and adds only where they say so: NMS and HOG round as their references do.
set(options -ffp-contract=off -fno-math-errno  -Wall -Wextra -Wno-psabi)

# Link-time optimisation (one of the "extras") would mix the instruction sets.
pybind11_add_module(_cpu NO_EXTRAS bindings.cpp isa.cpp threads.cpp)
find_package(Threads REQUIRED)
target_link_libraries(_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

if(HANDROT_SANITIZE)
  list(APPEND options -fsanitize=${HANDROT_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  target_link_options(_cpu PRIVATE -fsanitize=${HANDROT_SANITIZE})
endif()
target_compile_options(_cpu PRIVATE ${options})

function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  set_target_properties(kernels_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_compile_definitions(kernels_${name} PRIVATE HANDROT_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE ${options} ${ARGN})
  target_link_libraries(_cpu PRIVATE kernels_${name})
endfunction()

add_instruction_set(base)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" HANDROT_TARGET_IS_X86)
if(HANDROT_TARGET_IS_X86)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_sources(kernels_avx2 PRIVATE engine/kernels.cpp)
  target_sources(kernels_avx512 PRIVATE engine/kernels.cpp)
  target_sources(_cpu PRIVATE engine/bindings.cpp engine/network.cpp engine/packing.cpp)
endif()

install(TARGETS _cpu DESTINATION handrot)
