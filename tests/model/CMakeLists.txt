add_executable(commands commands.c)
set_target_properties(commands PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(commands PRIVATE cd_launch)

add_library(cd_test_cases STATIC batch.c fixture.c)
target_link_libraries(cd_test_cases PUBLIC cd_process)
target_compile_definitions(cd_test_cases PRIVATE CD_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                 CD_BINARY_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(cd_test_cases commands)

cd_test(layers USES cd_test_cases cd_launch)
cd_test(training USES cd_test_cases)
cd_test(rules USES cd_test_cases)
# The other tests take the same code through the sanitizers, on fewer ranks.
set_tests_properties(model.training PROPERTIES LABELS unsanitized)
