# What `cmake --install` and CPack take. Nothing installed names its prefix, so that can be moved.

include(GNUInstallDirs)

# convdist_help(TOPIC FILE FOLDER): installs what `convdist help TOPIC` prints.
function(convdist_help topic file folder)
  set(path ${PROJECT_BINARY_DIR}/help/${file})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/help)
  add_custom_command(OUTPUT ${path} COMMAND convdist help ${topic} > ${path} DEPENDS convdist)
  add_custom_target(help_${topic} ALL DEPENDS ${path})
  install(FILES ${path} DESTINATION ${folder})
endfunction()

convdist_help(manual convdist.1 ${CMAKE_INSTALL_MANDIR}/man1)
convdist_help(completion convdist ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
convdist_help(schema job.schema.json ${CMAKE_INSTALL_DATADIR}/convdist)

# What a user needs, without the tests and benchmarks.
add_custom_target(program)
foreach(target convdist convdist-generate convdist_onednn convdist_cuda convdist_nccl)
  if(TARGET ${target})
    add_dependencies(program ${target})
  endif()
endforeach()

install(TARGETS convdist convdist-generate)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/convdist USE_SOURCE_PERMISSIONS
        FILES_MATCHING PATTERN train.yaml PATTERN prepare PATTERN README.md PATTERN *.sbatch
        PATTERN runs EXCLUDE)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The convdist project")
set(CPACK_PACKAGE_FILE_NAME convdist-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION
    "It splits layers over MPI ranks and into tiles, so that a network fits a memory\n"
    "limit and gives the same result under any split.")
string(REPLACE ";" "" CPACK_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)

set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/DebianDepends.cmake)
set(CPACK_CONVDIST_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_CONVDIST_LOADED ${PNG_LIBRARY} ${JPEG_LIBRARY} ${TIFF_LIBRARY} ${NIFTI_LIBRARY})
include(CPack)
