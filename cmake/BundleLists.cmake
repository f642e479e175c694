# The CMakeLists.txt of a bundle. It builds only the GPU modules, which need none of the program's
# libraries, and puts them beside the program: cmake -S . -B modules && cmake --build modules
cmake_minimum_required(VERSION 3.22)
project(convdist_modules LANGUAGES C)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/build)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Components)

foreach(folder base kernels/cuda comm/nccl)
  add_subdirectory(${folder})
endforeach()
if(NOT TARGET convdist_cuda)
  message(FATAL_ERROR "CUDA, NVRTC, cuBLASLt or cuDNN is missing: docs/gpus.md says where they are sought")
endif()
