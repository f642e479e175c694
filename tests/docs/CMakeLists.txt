add_executable(parse_job parse_job.c)
set_target_properties(parse_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(parse_job PRIVATE cd_launch)

set(places ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
cd_script_test(docs.runner faulty_pages.sh ${places})

file(GLOB pages CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/README.md
     ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/examples/README.md)
foreach(page ${pages})
  string(REGEX REPLACE "^docs/|/README|\\.md$" "" name ${page})
  cd_script_test(docs.${name} run_page.sh ${places} ${PROJECT_SOURCE_DIR}/${page})
endforeach()
if(NOT NIFTI_LIBRARY)
  set_tests_properties(docs.data docs.walkthroughs PROPERTIES DISABLED ON)
endif()
