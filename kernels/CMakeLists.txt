cd_component(kernels FOLDERS reference strict cpu USES cd_base)
include(cpu/Sources.cmake)
add_subdirectory(cuda)
