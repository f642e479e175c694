pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
# cmocka 2 deprecates assertions whose successors version 1 does not have.
target_compile_options(PkgConfig::CMOCKA INTERFACE -Wno-deprecated-declarations)

# Lets every test start more ranks than there are cores, as any user, under Open MPI 4 and 5.
set(CD_MPI_SETTINGS
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMP_WAIT_POLICY=passive)
# GCC 12's leak check misreads the thread-local blocks of a loaded module, and crashes on them.
set(CD_TEST_ENVIRONMENT ${CD_MPI_SETTINGS} ASAN_OPTIONS=intercept_tls_get_addr=0)
# Tests spill to their folders, which must be on a disk; /tmp may be memory.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tmp)
list(APPEND CD_TEST_ENVIRONMENT TMPDIR=${CMAKE_CURRENT_BINARY_DIR}/tmp)

# cd_test(NAME [USES target...] [SOURCES file...] [TIMEOUT seconds]): builds test_NAME.c of the
# current folder as the test FOLDER.NAME. A test that cannot run on this machine exits with 77.
function(cd_test name)
  cmake_parse_arguments(ARG "" "TIMEOUT" "USES;SOURCES" ${ARGN})
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(target test_${folder}_${name})
  if(NOT ARG_TIMEOUT)
    set(ARG_TIMEOUT 900)
  endif()
  add_executable(${target} test_${name}.c ${ARG_SOURCES})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${target} PRIVATE PkgConfig::CMOCKA ${ARG_USES})
  target_compile_definitions(${target} PRIVATE CD_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               CD_BINARY_DIR="${PROJECT_BINARY_DIR}")
  add_test(NAME ${folder}.${name} COMMAND ${target})
  set_tests_properties(${folder}.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${ARG_TIMEOUT}
                                                    ENVIRONMENT "${CD_TEST_ENVIRONMENT}")
endfunction()

# cd_script_test(NAME SCRIPT argument...): a script of the current folder, left out of the run under
# the sanitizers.
function(cd_script_test name script)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS unsanitized
                                          ENVIRONMENT "${CD_TEST_ENVIRONMENT}")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
