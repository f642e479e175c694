pkg_search_module(HDF5_SERIAL REQUIRED IMPORTED_TARGET GLOBAL hdf5-serial hdf5)
add_executable(convdist-generate generate.c)
target_link_libraries(convdist-generate PRIVATE cd_base PkgConfig::HDF5_SERIAL)
