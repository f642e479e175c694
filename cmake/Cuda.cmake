# Finds NVIDIA's libraries, and makes the modules that the program loads at run time.
#
# The toolkit is the one in CUDAToolkit_ROOT or CUDA_HOME, else the one whose nvcc is on PATH, else
# /usr/local/cuda. What it lacks is sought in CONVDIST_NVIDIA_PATHS, such as Python's wheels.
include_guard(GLOBAL)

option(CONVDIST_CUDA "Build the CUDA back end where its libraries are found" ON)
set(CONVDIST_NVIDIA_PATHS "" CACHE STRING "Folders with an include/ and a lib/ of NVIDIA's")

set(nvcc_root "")
find_program(CD_NVCC nvcc)
if(CD_NVCC)
  file(REAL_PATH ${CD_NVCC} nvcc_root)
  get_filename_component(nvcc_root ${nvcc_root}/../.. ABSOLUTE)
endif()
set(roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} ${nvcc_root})

# Makes the target nvidia::NAME if both the header and one of the libraries are there.
function(cd_find_nvidia name header)
  set(where HINTS ${roots} PATHS /usr/local/cuda ${CONVDIST_NVIDIA_PATHS})
  set(target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(CD_${name}_INCLUDE ${header} ${where} PATH_SUFFIXES include ${target}/include)
  find_library(CD_${name}_LIBRARY NAMES ${ARGN} NAMES_PER_DIR ${where} PATH_SUFFIXES lib64 lib)
  if(CD_${name}_INCLUDE AND CD_${name}_LIBRARY)
    add_library(nvidia::${name} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(nvidia::${name} PROPERTIES
      IMPORTED_LOCATION ${CD_${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${CD_${name}_INCLUDE})
  else()
    message(STATUS "Not found: ${name}, so what needs it of the CUDA back end is left out")
  endif()
endfunction()

# The number that a header gives a macro.
function(cd_read_macro result header macro)
  file(STRINGS ${header} line REGEX "^#define +${macro} +[0-9]+" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+" number "${line}")
  set(${result} ${number} PARENT_SCOPE)
endfunction()

if(CONVDIST_CUDA)
  cd_find_nvidia(cudart cuda_runtime_api.h cudart libcudart.so.13 libcudart.so.12)
endif()
if(TARGET nvidia::cudart)
  cd_read_macro(cuda_version ${CD_cudart_INCLUDE}/cuda_runtime_api.h CUDART_VERSION)
  math(EXPR cuda_major "${cuda_version} / 1000")
  if(cuda_major LESS 12)
    message(WARNING "The CUDA back end is left out: it needs CUDA 12, and this is ${cuda_major}")
    return()
  endif()
  cd_find_nvidia(nvrtc nvrtc.h nvrtc libnvrtc.so.${cuda_major})
  cd_find_nvidia(cublasLt cublasLt.h cublasLt libcublasLt.so.${cuda_major})
  cd_find_nvidia(cudnn cudnn_graph.h cudnn libcudnn.so.9)
  cd_find_nvidia(nccl nccl.h nccl libnccl.so.2)
endif()
if(TARGET nvidia::cudnn)
  cd_read_macro(major ${CD_cudnn_INCLUDE}/cudnn_version.h CUDNN_MAJOR)
  cd_read_macro(minor ${CD_cudnn_INCLUDE}/cudnn_version.h CUDNN_MINOR)
  set(CD_cudnn_VERSION ${major}.${minor} CACHE INTERNAL "")
endif()

# cd_module(NAME SOURCE... USES target...): convdist_NAME.so. Its search path is an RPATH, which,
# unlike a RUNPATH, also serves the libraries that cuDNN and NVRTC load themselves.
function(cd_module name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  add_library(convdist_${name} MODULE ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(convdist_${name} PRIVATE cd_base ${ARG_USES})
  target_link_options(convdist_${name} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(convdist_${name} PROPERTIES PREFIX "" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS convdist_${name} LIBRARY DESTINATION lib/convdist)
endfunction()
