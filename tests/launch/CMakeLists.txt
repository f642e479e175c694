cd_script_test(launch.arrows arrows.sh ${PROJECT_SOURCE_DIR})

cd_test(job USES cd_launch cd_support)
cd_test(layers USES cd_launch cd_support)
cd_test(arguments USES cd_launch cd_support)
cd_test(views USES cd_launch cd_support)

cd_test(program USES cd_launch cd_running)
add_dependencies(test_launch_program convdist-generate)
cd_test(examples USES cd_running)
set_tests_properties(launch.examples PROPERTIES LABELS unsanitized)
cd_script_test(launch.installed installed.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
