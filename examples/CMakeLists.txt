add_executable(convdist-generate generate.c)
target_link_libraries(convdist-generate PRIVATE cd_base PkgConfig::HDF5_SERIAL)
