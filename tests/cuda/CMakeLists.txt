# The CUDA back end, checked without a card. What this machine cannot build reports skipped.
function(cd_skipped_test name)
  add_test(NAME ${name} COMMAND sh -c "exit 77")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

if(NOT TARGET convdist_cuda)
  cd_skipped_test(cuda.not_built)
  return()
endif()
cd_test(compile USES cd_cuda)

# Earlier releases of cuDNN make no plans without a card.
get_filename_component(toolkit_libraries ${CD_cudart_LIBRARY} DIRECTORY)
find_file(CD_DRIVER_STUB stubs/libcuda.so PATHS ${toolkit_libraries} NO_DEFAULT_PATH)
if(NOT TARGET convdist_nccl OR NOT CD_DRIVER_STUB OR CD_cudnn_VERSION VERSION_LESS 9.11)
  cd_skipped_test(cuda.no_stand_in)
  return()
endif()

# A misaligned access, which a card would trap, ends the process.
file(GLOB sources CONFIGURE_DEPENDS stand_in/*.c)
find_package(MPI REQUIRED COMPONENTS C)
add_library(cd_stand_in SHARED ${sources})
set_target_properties(cd_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(cd_stand_in SYSTEM PRIVATE ${CD_cudart_INCLUDE} ${CD_cudnn_INCLUDE}
                           ${CD_nvrtc_INCLUDE} ${CD_cublasLt_INCLUDE} ${CD_nccl_INCLUDE})
target_compile_definitions(cd_stand_in PRIVATE CD_CUDNN_LIBRARY="${CD_cudnn_LIBRARY}"
                           CD_NVRTC_LIBRARY="${CD_nvrtc_LIBRARY}"
                           CD_CUBLAS_LIBRARY="${CD_cublasLt_LIBRARY}"
                           CD_DRIVER_STUB="${CD_DRIVER_STUB}")
target_compile_options(cd_stand_in PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error
                                           -ffp-contract=off)
target_link_libraries(cd_stand_in PRIVATE cd_kernels MPI::MPI_C)
target_link_options(cd_stand_in PRIVATE LINKER:--exclude-libs,ALL)

# The stand-in comes first among the libraries. cuda.plans is the H100's run.
cd_test(plans USES cd_stand_in cd_cuda cd_launch cd_cases)
add_test(NAME cuda.plans_turing COMMAND test_cuda_plans turing)

cd_test(runs USES cd_jobs)
add_dependencies(test_cuda_runs cd_stand_in convdist_cuda convdist_nccl draws exercise
                 test_kernels_table)
set_tests_properties(cuda.plans cuda.plans_turing cuda.runs PROPERTIES LABELS unsanitized)
