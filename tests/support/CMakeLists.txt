# Folders, files, arrays and small jobs.
add_library(cd_support STATIC folder.c array.c job.c)
target_link_libraries(cd_support PUBLIC cd_base PkgConfig::CMOCKA PkgConfig::HDF5_SERIAL
                                        PkgConfig::JANSSON m)

add_executable(measure measure.c)
set_target_properties(measure PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The same, and running programs. A test that runs convdist itself uses cd_running.
add_library(cd_process STATIC process.c)
target_link_libraries(cd_process PUBLIC cd_support)
list(JOIN CD_MPI_SETTINGS "\",\"" settings)
target_compile_definitions(cd_process PRIVATE CD_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                              CD_MPI_SETTINGS="${settings}")
add_dependencies(cd_process measure)

add_library(cd_running INTERFACE)
target_link_libraries(cd_running INTERFACE cd_process)
add_dependencies(cd_running convdist)

cd_test(support USES cd_process)
