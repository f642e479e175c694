set(CONVDIST_ONNX_TEST_DATA /usr/share/libonnx-testdata/data
    CACHE PATH "The folder of the conformance data of ONNX")

add_library(cd_test_models STATIC models.c)
target_link_libraries(cd_test_models PUBLIC cd_test_cases cd_model)

cd_test(conformance SOURCES conformance.c USES cd_test_models)
target_compile_definitions(test_onnx_conformance PRIVATE ONNX_TEST_DATA="${CONVDIST_ONNX_TEST_DATA}")
cd_test(files USES cd_test_models cd_running)
cd_test(exchange USES cd_test_models cd_running cd_launch)
