cd_component(model FOLDERS graph layers USES cd_base)
