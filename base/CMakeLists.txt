cd_component(base USES m ${CMAKE_DL_LIBS})

# A module reports its errors through the program that loaded it.
target_link_options(cd_base INTERFACE "LINKER:--export-dynamic-symbol=cd_error_*")
