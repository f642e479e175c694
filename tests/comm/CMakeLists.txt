add_executable(exercise exercise.c)
set_target_properties(exercise PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(exercise PRIVATE cd_engine)

cd_test(ranks USES cd_jobs)
add_dependencies(test_comm_ranks exercise)
