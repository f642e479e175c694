add_test(NAME launch.arrows COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/arrows.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(launch.arrows PROPERTIES LABELS unsanitized)
