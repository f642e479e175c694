cd_component(partition USES cd_base cd_model)
