add_executable(convdist-layers EXCLUDE_FROM_ALL layers.c)
target_link_libraries(convdist-layers PRIVATE cd_kernels)

find_package(OpenMP REQUIRED COMPONENTS C)
add_executable(convdist-peak EXCLUDE_FROM_ALL peak.c)
target_compile_options(convdist-peak PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(convdist-peak PRIVATE cd_base OpenMP::OpenMP_C)
