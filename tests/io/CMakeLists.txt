add_library(cd_test_sets STATIC sets.c)
target_link_libraries(cd_test_sets PUBLIC cd_io cd_support)

foreach(name axes hdf5 sampler results window)
  cd_test(${name} USES cd_test_sets)
endforeach()
cd_test(formats USES cd_test_sets ${PNG_LIBRARY} ${TIFF_LIBRARY})
if(NIFTI_LIBRARY)
  target_link_libraries(test_io_formats PRIVATE ${NIFTI_LIBRARY})
endif()
cd_test(pack USES cd_test_sets cd_launch)
cd_test(commands USES cd_test_sets cd_running)

# For the test that runs docs/walkthroughs.md.
add_executable(walkthrough_files walkthrough_files.c)
target_link_libraries(walkthrough_files PRIVATE cd_test_sets)
set_target_properties(walkthrough_files PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
