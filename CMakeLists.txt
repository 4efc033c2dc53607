cmake_minimum_required(VERSION 3.24)
if(CMAKE_HOST_WIN32)
  include(cmake/zig.cmake)
endif()
project(handrot LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Lower than requires-python, because scripts/check-gpu.sh builds with Python 3.12.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_subdirectory(cpp)
add_subdirectory(python/handrot/sliding)
add_subdirectory(cuda)
