cd_component(launch USES cd_engine)
