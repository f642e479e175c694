cd_component(kernels FOLDERS reference cpu USES cd_base)
