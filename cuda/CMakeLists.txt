set(HANDROT_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if nvcc is found")
set(HANDROT_CUDA_ARCHITECTURES "" CACHE STRING "release, or as CMAKE_CUDA_ARCHITECTURES")
set(HANDROT_CUDA_STRICT OFF CACHE BOOL "Fail on any nvcc warning, register spills included")
string(TOUPPER "${HANDROT_CUDA}" wanted)
if(NOT wanted)
  return()
endif()

if(WIN32)
  if(NOT wanted STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA kernels cannot be built on Windows, where nvcc needs MSVC")
  endif()
  return()
endif()

if(wanted STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No working nvcc: building without the CUDA kernels")
    return()
  endif()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  if(NOT wanted STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA kernels need nvcc 12 or later, not ${CMAKE_CUDA_COMPILER_VERSION}")
  endif()
  message(STATUS "nvcc is older than 12: building without the CUDA kernels")
  return()
endif()

if(HANDROT_CUDA_ARCHITECTURES STREQUAL "release")
  # Code for X.0 runs on every X.y. The virtual 8.0 serves whatever else is newer than that.
  set(architectures 75-real 80 90-real 100-real 120-real)
elseif(HANDROT_CUDA_ARCHITECTURES)
  set(architectures ${HANDROT_CUDA_ARCHITECTURES})
elseif(CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
  set(architectures native)
else()
  # No GPU in sight. These build quickly, and the driver finishes them for whichever turns up.
  set(architectures 75-virtual 80-virtual)
endif()
message(STATUS "CUDA architectures: ${architectures}")

pybind11_add_module(_cuda NO_EXTRAS
    bindings.cpp
    box_iou_rotated.cu
    depthwise.cu
    derotate.cu
    derotate_backward.cu
    hog.cu
    nms.cu
    resize.cu
    score_windows.cu
    upright_patches.cu
)
# With the runtime linked in, the module imports where there is no driver.
set_target_properties(_cuda PROPERTIES
    CUDA_ARCHITECTURES "${architectures}"
    CUDA_RUNTIME_LIBRARY Static
    CUDA_STANDARD 17
)
target_include_directories(_cuda PRIVATE ${PROJECT_SOURCE_DIR}/cpp)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# Kernels fuse multiplies and adds only where they say so, as on the CPU.
target_compile_options(_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xptxas=--warn-on-spills;-Xfatbin=-compress-all>"
)
if(HANDROT_CUDA_STRICT)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
install(TARGETS _cuda DESTINATION handrot)
