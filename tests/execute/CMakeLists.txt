# One launch runs many draws: `mpirun -np 4 tests/draws FIRST COUNT`.
add_executable(draws draws.c random_job.c trial.c)
set_target_properties(draws PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(draws PRIVATE cd_launch)

cd_test(property USES cd_process)
add_dependencies(test_execute_property draws)
