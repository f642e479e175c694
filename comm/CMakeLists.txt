cd_component(comm USES cd_base)
