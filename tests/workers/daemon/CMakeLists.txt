add_library(fake_nvml SHARED fake_nvml.cc)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake_nvml)

stoker_test(node SOURCES node_test.cc DEPS stoker::node)
target_compile_definitions(node_test PRIVATE STOKER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
