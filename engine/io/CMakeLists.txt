cd_component(io USES cd_base)
