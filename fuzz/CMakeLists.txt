# With CONVDIST_FUZZ the targets are libFuzzer's. Otherwise each is a test that reads its seeds,
# among them the inputs in seeds/ that once found a fault.
add_library(cd_fuzz STATIC harness.c)
target_link_libraries(cd_fuzz PUBLIC cd_launch)

# fuzz_target(NAME GLOB...): the globs name its seeds beside those in seeds/NAME.
function(fuzz_target name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/* ${ARGN})
  list(JOIN seeds "," list)
  file(WRITE ${folder}/seeds.txt "${list}")
  add_executable(fuzz_${name} ${name}.c)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fuzz_${name} PRIVATE cd_fuzz)
  if(CONVDIST_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${seeds} WORKING_DIRECTORY ${folder})
  endif()
endfunction()

set(tests ${PROJECT_SOURCE_DIR}/tests)
fuzz_target(job ${PROJECT_SOURCE_DIR}/examples/*/train.yaml)
target_link_options(fuzz_job PRIVATE -Wl,--wrap=glob)
fuzz_target(safetensors ${tests}/engine/*.safetensors)
fuzz_target(checkpoint ${tests}/engine/checkpoint-*.h5)
fuzz_target(onnx ${tests}/*/*.onnx ${tests}/*/*/*.onnx
            /usr/share/libonnx-testdata/data/pytorch-*/*/model.onnx)
