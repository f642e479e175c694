cmake_minimum_required(VERSION 3.22)
project(convdist VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Trains and runs convolutional networks too big for one device")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Libraries from outside the system's folders are found again after installing.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

option(CONVDIST_TESTS "Build the tests" ON)
option(CONVDIST_WERROR "Treat compiler warnings as errors" OFF)
option(CONVDIST_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(CONVDIST_FUZZ "Build for libFuzzer, with clang" OFF)

find_package(PkgConfig REQUIRED)
include(Components)

foreach(folder base model partition kernels comm engine launch examples bench)
  add_subdirectory(${folder})
endforeach()

include(Packaging)

if(CONVDIST_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(fuzz)
endif()
