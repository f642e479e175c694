add_executable(convdist-layers EXCLUDE_FROM_ALL layers.c)
target_link_libraries(convdist-layers PRIVATE cd_kernels)
