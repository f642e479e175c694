find_package(MPI REQUIRED COMPONENTS C)
cd_component(comm USES cd_base MPI::MPI_C)
add_subdirectory(nccl)
