find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)

stoker_library(cuda_emulator
  SOURCES cublaslt.cc cudnn.cc instructions.cc memory.cc nccl.cc runtime.cc threads.cc
  DEPS stoker::base stoker::kernels_cpu Boost::context)
target_include_directories(stoker_cuda_emulator BEFORE PUBLIC include)
set_source_files_properties(cublaslt.cc instructions.cc PROPERTIES COMPILE_OPTIONS -O3)
# Each module that links this is a GPU of its own. The address and thread sanitizers cannot follow
# its fibers.
target_compile_options(stoker_cuda_emulator PUBLIC
  -fvisibility=hidden -fno-sanitize=address,thread)
