cd_test(formats USES cd_engine cd_support)
set_property(TEST engine.formats APPEND PROPERTY ENVIRONMENT
             LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/damaged_hdf5.supp)
cd_test(folder USES cd_engine cd_process)
cd_test(settings USES cd_engine cd_support)

add_library(cd_jobs STATIC jobs.c)
target_link_libraries(cd_jobs PUBLIC cd_running)

cd_test(train USES cd_jobs)
cd_test(resume USES cd_jobs)
cd_test(infer USES cd_jobs)
cd_test(meaning USES cd_jobs cd_test_sets)
cd_test(peaks USES cd_jobs)
set_tests_properties(engine.peaks PROPERTIES LABELS unsanitized)

# The program itself, but for a transport that spoils some of what it moves.
add_executable(convdist_spoiling spoiling.c ${PROJECT_SOURCE_DIR}/launch/main.c)
target_link_libraries(convdist_spoiling PRIVATE cd_launch -Wl,--wrap=cd_transport_open)
set_target_properties(convdist_spoiling PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                   ${PROJECT_BINARY_DIR}/tests)
cd_test(verify USES cd_jobs)
add_dependencies(test_engine_verify convdist_spoiling)
