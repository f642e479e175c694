pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

cd_component(launch USES cd_engine PkgConfig::YAML PkgConfig::JANSSON)
target_compile_definitions(cd_launch PRIVATE CD_VERSION="${PROJECT_VERSION}")

add_executable(convdist main.c)
target_link_libraries(convdist PRIVATE cd_launch)
