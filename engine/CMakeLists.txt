add_subdirectory(io)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
cd_component(engine FOLDERS execute store USES cd_io cd_partition cd_kernels cd_comm
             PkgConfig::JANSSON)
