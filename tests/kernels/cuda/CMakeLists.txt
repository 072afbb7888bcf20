add_subdirectory(emulator)

# The module's sources, compiled for the CPU. A misaligned pack faults, as it does on a GPU, and so
# does an index outside an array.
set(real ${PROJECT_SOURCE_DIR}/kernels/cuda)
set(kernel_flags
  -Wno-unknown-pragmas -fno-strict-aliasing
  -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)
add_library(stoker_cuda_on_cpu STATIC emulated_kernels.cc
  ${real}/cuda_ops.cc ${real}/fast_attention.cc ${real}/graph.cc ${real}/matmul.cc ${real}/module.cc
  ${real}/nccl_channel.cc ${real}/phase_clock.cc ${real}/shortcuts.cc ${real}/stream.cc)
set_target_properties(stoker_cuda_on_cpu PROPERTIES UNITY_BUILD ON)
set_source_files_properties(emulated_kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(stoker_cuda_on_cpu PUBLIC stoker::cuda_emulator stoker::kernels_gpu)
target_compile_options(stoker_cuda_on_cpu PUBLIC ${kernel_flags})

# Makes tests/lib/NAME.so, for STOKER_CUDA_MODULE.
function(emulated_module name)
  add_library(${name} MODULE ${ARGN} ${real}/cuda_ops.h)
  target_link_libraries(${name} PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,stoker_cuda_on_cpu>")
  set_target_properties(${name} PROPERTIES
    LINKER_LANGUAGE CXX PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endfunction()

# The module with a fault planted in one FILE. Only SOURCE, which is or includes that file, is
# compiled again; it comes first, so the linker prefers its definitions.
function(mutant_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;FILE;OLD;NEW" "")
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${folder}/kernels/cuda/${arg_FILE}
    COMMAND ${CMAKE_COMMAND} -DFROM=${real}/${arg_FILE} -DTO=${folder}/kernels/cuda/${arg_FILE}
            "-DOLD=${arg_OLD}" "-DNEW=${arg_NEW}" -P ${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake
    DEPENDS ${real}/${arg_FILE} mutate.cmake
    VERBATIM)
  file(CONFIGURE OUTPUT ${folder}/mutant.cc CONTENT "#include \"kernels/cuda/${arg_SOURCE}\"\n")
  emulated_module(${name} ${folder}/mutant.cc ${folder}/kernels/cuda/${arg_FILE})
  set_source_files_properties(${folder}/kernels/cuda/${arg_FILE} PROPERTIES HEADER_FILE_ONLY ON)
  set_source_files_properties(${folder}/mutant.cc PROPERTIES
    OBJECT_DEPENDS ${folder}/kernels/cuda/${arg_FILE})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${name} BEFORE PRIVATE ${folder})
  target_link_options(${name} PRIVATE LINKER:--allow-multiple-definition)
endfunction()

emulated_module(cuda_emulated)
mutant_module(cuda_without_barrier SOURCE attention.cu FILE attention_tiles.cuh
  OLD "__syncthreads... +// Nobody still reads the chunks." NEW "")
mutant_module(cuda_transposed_tile SOURCE attention.cu FILE attention_tiles.cuh
  OLD "At.RowOf.i., ScoreColumnOf.j.." NEW "At(ScoreColumnOf(j), RowOf(i))")
mutant_module(cuda_leaking_records SOURCE attention.cu FILE attention_shape.cuh
  OLD "positions != nullptr" NEW "false")
mutant_module(cuda_unawaited_copies SOURCE attention_on_tensor_cores.cu FILE attention_fragments.cuh
  OLD "AwaitCopies.." NEW "if (turn == turns - 1) AwaitCopies()")
# The same shape read in the other order, so cuBLASLt has no size to object to.
mutant_module(cuda_transposed_weight SOURCE linear.cu FILE linear.cu
  OLD "Transposed.weights.weight."
  NEW "AsIs(weights.weight.View({x.columns(), y.columns()}))")

stoker_test(cuda_kernels SOURCES kernels_test.cc DEPS stoker::kernels stoker::kernels_suite)
add_dependencies(cuda_kernels_test cuda_emulated)

stoker_test(cuda_device SOURCES device_test.cc DEPS stoker::kernels)
add_dependencies(cuda_device_test
  cuda_emulated cuda_without_barrier cuda_transposed_tile cuda_leaking_records
  cuda_transposed_weight cuda_unawaited_copies)

stoker_test(cuda_emulator SOURCES emulator_test.cc DEPS stoker::cuda_emulator)
target_compile_options(cuda_emulator_test PRIVATE -O0)

if(STOKER_CUDA)
  find_package(CUDAToolkit REQUIRED)
  find_path(NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NCCL_HEADERS)
    add_library(nccl_declarations OBJECT nccl_declarations.cc)
    target_include_directories(nccl_declarations SYSTEM PRIVATE ${NCCL_HEADERS})
    target_link_libraries(nccl_declarations PRIVATE stoker::ops CUDA::toolkit)
  endif()
endif()

add_executable(cuda_kernel_times kernel_times.cc)
target_link_libraries(cuda_kernel_times PRIVATE stoker::kernels)
set_target_properties(cuda_kernel_times PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
