cd_component(base USES m)
