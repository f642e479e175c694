add_library(cd_trials STATIC trial.c)
target_link_libraries(cd_trials PUBLIC cd_kernels PkgConfig::CMOCKA)

cd_test(reference USES cd_trials)

# kernels.table is the CPU's run of it.
add_library(cd_cases STATIC conv_cases.c map_cases.c gather_cases.c)
target_link_libraries(cd_cases PUBLIC cd_trials)
cd_test(table USES cd_cases)
add_test(NAME kernels.table_strict COMMAND test_kernels_table strict 10)
add_test(NAME kernels.table_cuda COMMAND test_kernels_table cuda)
set_tests_properties(kernels.table_cuda PROPERTIES SKIP_RETURN_CODE 77
                                                   ENVIRONMENT "${CD_TEST_ENVIRONMENT}")
set_property(TEST kernels.table kernels.table_cuda APPEND PROPERTY ENVIRONMENT
             CONVDIST_MODULES=${PROJECT_BINARY_DIR})

add_executable(draws_removing removing.c ../execute/draws.c ../execute/trial.c)
set_target_properties(draws_removing PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(draws_removing PRIVATE cd_random_job)
foreach(function issue_upload issue_download issue_host_read issue_host_write strict_open)
  target_link_options(draws_removing PRIVATE LINKER:--wrap=cd_${function})
endforeach()
cd_test(strict USES cd_process)
add_dependencies(test_kernels_strict draws_removing)
