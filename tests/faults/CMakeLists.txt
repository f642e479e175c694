# It is preloaded into mpirun too, which has no sanitizer's runtime.
add_library(faulty MODULE faulty.c)
target_compile_options(faulty PRIVATE -fno-sanitize=all)
target_link_options(faulty PRIVATE -fno-sanitize=all)
target_link_libraries(faulty PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

cd_test(files USES cd_jobs)
add_dependencies(test_faults_files faulty)
cd_test(stopping USES cd_jobs)
cd_test(kills USES cd_jobs)
cd_test(slurm USES cd_jobs SOURCES network.c)
cd_test(hosts USES cd_jobs SOURCES network.c)
set_tests_properties(faults.slurm faults.hosts PROPERTIES LABELS unsanitized)
