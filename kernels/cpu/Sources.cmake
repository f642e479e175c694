# Adds to cd_kernels the CPU back end's inner loops, once for each instruction set.

find_package(OpenMP REQUIRED COMPONENTS C)
target_link_libraries(cd_kernels PRIVATE OpenMP::OpenMP_C)

function(cd_vector_routines name)
  set(source ${CMAKE_CURRENT_LIST_DIR}/vector/${name}.c)
  target_sources(cd_kernels PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;${ARGN}")
endfunction()

cd_vector_routines(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  cd_vector_routines(avx2 -mavx2 -mfma)
  cd_vector_routines(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma
                     -mprefer-vector-width=512)
endif()

find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(convdist_onednn MODULE ${CMAKE_CURRENT_LIST_DIR}/onednn/module.c)
set_target_properties(convdist_onednn PROPERTIES PREFIX "" INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(convdist_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(convdist_onednn PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C)
add_dependencies(cd_kernels convdist_onednn)
install(TARGETS convdist_onednn LIBRARY DESTINATION lib/convdist)
