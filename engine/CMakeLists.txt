add_subdirectory(io)
cd_component(engine FOLDERS execute USES cd_io cd_partition cd_kernels cd_comm)
