# How every folder becomes a target, and the flags that all C code shares.

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes>")
if(CONVDIST_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror>)
endif()
if(CONVDIST_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=address,undefined)
endif()
if(CONVDIST_FUZZ)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-fsanitize=fuzzer-no-link>)
endif()

# cd_component(NAME [FOLDERS sub...] [USES target...]): the static library cd_NAME, made of the C
# files in the current folder and in FOLDERS, but for main.c.
function(cd_component name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;USES" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND "/*.c")
  file(GLOB sources CONFIGURE_DEPENDS *.c ${ARG_FOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  file(GLOB headers CONFIGURE_DEPENDS *.h)
  add_library(cd_${name} STATIC ${sources} ${headers})
  set_target_properties(cd_${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(cd_${name} PUBLIC ${ARG_USES})
endfunction()
