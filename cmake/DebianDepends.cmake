# Read by CPack: what the .deb depends on. CPack's own search would add CUDA for the optional
# modules, and miss the image libraries, which are loaded when a file first needs them.

if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

set(folder ${CPACK_CONVDIST_BUILD}/_CPack_Packages/depends)
file(WRITE ${folder}/debian/control "") # dpkg-shlibdeps runs only where there is one
file(GLOB binaries ${CPACK_CONVDIST_BUILD}/convdist ${CPACK_CONVDIST_BUILD}/convdist_onednn.so)
execute_process(COMMAND dpkg-shlibdeps -O ${binaries}
                WORKING_DIRECTORY ${folder} OUTPUT_VARIABLE depends
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" depends "${depends}")

foreach(library ${CPACK_CONVDIST_LOADED})
  file(REAL_PATH ${library} path)
  execute_process(COMMAND dpkg-query --search ${path} OUTPUT_VARIABLE owner
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" owner ${owner})
  string(APPEND depends ", ${owner}")
endforeach()

set(CPACK_DEBIAN_PACKAGE_DEPENDS "${depends}, openmpi-bin")
