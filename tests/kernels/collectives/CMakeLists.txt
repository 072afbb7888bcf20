stoker_test(collectives SOURCES gang_test.cc DEPS stoker::collectives)

add_executable(reducer_check reducer_check.cc)
target_link_libraries(reducer_check PRIVATE stoker::kernels)
set_target_properties(reducer_check PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
