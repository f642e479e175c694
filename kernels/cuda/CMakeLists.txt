include(Cuda)
if(NOT (TARGET nvidia::cudnn AND TARGET nvidia::nvrtc AND TARGET nvidia::cublasLt))
  return()
endif()

# NVRTC compiles our kernels at run time, for the card at hand, from these files as strings.
file(GLOB arithmetic RELATIVE ${PROJECT_SOURCE_DIR} ../arithmetic/*.h)
set(embedded "")
foreach(name kernels/cuda/entry.cu kernels/cuda/program.h kernels/cuda/compiled.h
             kernels/cuda/map_thread.h kernels/cuda/gather_thread.h ${arithmetic}
             base/number.h base/box.h base/kernel.h base/random.h base/device.h base/status.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name})
  file(READ ${PROJECT_SOURCE_DIR}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text ${hex})
  string(APPEND embedded "{\"${name}\", \"${text}\"},\n")
endforeach()
file(CONFIGURE OUTPUT cuda_sources.inc CONTENT "@embedded@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(cd_cuda OBJECT ${sources})
target_include_directories(cd_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cd_cuda PUBLIC cd_base nvidia::cudart nvidia::nvrtc nvidia::cublasLt
                                     nvidia::cudnn)
cd_module(cuda USES cd_cuda)
