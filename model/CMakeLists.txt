cd_component(model FOLDERS graph layers losses USES cd_base)
