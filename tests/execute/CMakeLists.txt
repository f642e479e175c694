add_library(cd_random_job STATIC random_job.c)
target_link_libraries(cd_random_job PUBLIC cd_launch)

# One launch runs many draws: `mpirun -np 4 tests/draws FIRST COUNT`.
add_executable(draws draws.c trial.c)
set_target_properties(draws PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(draws PRIVATE cd_random_job)

cd_test(property USES cd_process TIMEOUT 1800)
add_dependencies(test_execute_property draws)

cd_test(splitting USES cd_running)

cd_test(fitting USES cd_running TIMEOUT 1800)
add_dependencies(test_execute_fitting convdist-generate)
set_tests_properties(execute.fitting PROPERTIES LABELS unsanitized)
