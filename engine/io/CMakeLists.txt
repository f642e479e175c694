find_package(Threads REQUIRED)
pkg_search_module(HDF5_SERIAL REQUIRED IMPORTED_TARGET GLOBAL hdf5-serial hdf5)
pkg_check_modules(INFLATE REQUIRED IMPORTED_TARGET GLOBAL zlib libdeflate liblzf)

cd_component(io FOLDERS formats pack
             USES cd_base cd_comm PkgConfig::HDF5_SERIAL PkgConfig::INFLATE Threads::Threads
                  ${CMAKE_DL_LIBS})
target_compile_definitions(cd_io PRIVATE H5_USE_110_API)

# A library that is loaded when a file first needs it. CD_NAME_SONAME is what the loader is asked
# for: the name that linking to it would have recorded.
function(cd_loaded_library name library header)
  find_library(${name}_LIBRARY ${library} ${ARGN})
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES nifti ${ARGN})
  if(NOT ${name}_LIBRARY OR NOT ${name}_INCLUDE_DIR)
    message(STATUS "lib${library} is not found: building without its format")
    return()
  endif()
  file(REAL_PATH ${${name}_LIBRARY} path)
  string(REGEX MATCH "[^/]+\\.so\\.[0-9]+" soname ${path})
  target_include_directories(cd_io SYSTEM PUBLIC ${${name}_INCLUDE_DIR})
  target_compile_definitions(cd_io PUBLIC CD_${name}_SONAME="${soname}")
endfunction()

cd_loaded_library(PNG png16 png.h REQUIRED)
cd_loaded_library(JPEG jpeg jpeglib.h REQUIRED)
cd_loaded_library(TIFF tiff tiffio.h REQUIRED)
cd_loaded_library(NIFTI nifti2 nifti2_io.h) # which conda-forge does not have
