add_library(stoker_ops INTERFACE)
add_library(stoker::ops ALIAS stoker_ops)
target_include_directories(stoker_ops INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(stoker_ops INTERFACE absl::statusor absl::time)

add_subdirectory(collectives)
add_subdirectory(cpu)
add_subdirectory(gpu)
if(STOKER_CUDA)
  add_subdirectory(cuda)
endif()

stoker_library(kernels
  SOURCES checked_ops.cc device.cc operands.cc
  DEPS stoker::base stoker::kernels_cpu stoker::kernels_gpu stoker::ops)
