add_executable(storage_probe probe.cc)
target_link_libraries(storage_probe PRIVATE stoker::storage nlohmann_json::nlohmann_json)
set_target_properties(storage_probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
