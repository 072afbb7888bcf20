stoker_test(trainer
  SOURCES checkpoint_test.cc replicas_test.cc training_test.cc
  DEPS stoker::trainer)

add_executable(trainer_probe probe.cc)
target_link_libraries(trainer_probe PRIVATE stoker::trainer)
set_target_properties(trainer_probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
