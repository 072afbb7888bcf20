#pragma once

#include <cuda_runtime.h>

#include <functional>

#include "absl/status/status.h"
#include "tests/kernels/cuda/emulator/memory.h"

// What the doubles of cuBLASLt, cuDNN and NCCL need from that of the runtime.

namespace stoker::emulator {

// As 10 × major + minor. STOKER_EMULATED_GPU gives it (default 90), or is `none`, `no-driver`,
// `old-driver`, `other-driver` or `no-fabric`.
int Capability();

// There are as many as CUDA_VISIBLE_DEVICES lists, or one. A process uses only one of them.
int CurrentDevice();

Heap& DeviceMemory();

// Work runs as late as CUDA allows: when something waits for its stream. An error from it is
// printed, and breaks the context as a kernel's fault does.
cudaError_t Enqueue(cudaStream_t stream, std::function<absl::Status()> work);

}  // namespace stoker::emulator
