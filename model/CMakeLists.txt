pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_SCHEMA_FOLDER onnx.proto PATH_SUFFIXES onnx REQUIRED)

# The generated code is not ours to warn about or to lint.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${ONNX_SCHEMA_FOLDER} --c_out=${generated} onnx.proto
  DEPENDS ${ONNX_SCHEMA_FOLDER}/onnx.proto
  VERBATIM)
add_library(cd_onnx_schema STATIC ${generated}/onnx.pb-c.c)
set_target_properties(cd_onnx_schema PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(cd_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(cd_onnx_schema PUBLIC PkgConfig::PROTOBUF_C)

cd_component(model FOLDERS graph layers losses onnx USES cd_base cd_onnx_schema m)
