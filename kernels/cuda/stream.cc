#include "kernels/cuda/stream.h"

#include <algorithm>

#include "kernels/out_of_memory.h"
#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::kernels::cuda {
namespace {

const char* HintFor(cudaError_t error) {
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorUnsupportedPtxVersion:
      return "\nhint: update the NVIDIA driver, or build with the CUDA toolkit that matches it";
    case cudaErrorNoKernelImageForDevice:
      return "\nhint: build again with this GPU among CMAKE_CUDA_ARCHITECTURES";
    case cudaErrorDevicesUnavailable:
    case cudaErrorMemoryAllocation:
      return "\nhint: `nvidia-smi` shows what else is using the GPU";
    case cudaErrorSystemNotReady:
      return "\nhint: on a host with NVSwitch, start the service nvidia-fabricmanager";
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return "\nhint: libcuda is not the loaded driver's; restart the host after an upgrade, and "
             "take any CUDA compatibility folder out of LD_LIBRARY_PATH";
    default:
      return "";
  }
}

}  // namespace

absl::Status ToStatus(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return absl::OkStatus();
  const std::string message = fmt::format("cannot {}: {} ({}){}", action, cudaGetErrorString(error),
                                          cudaGetErrorName(error), HintFor(error));
  return error == cudaErrorMemoryAllocation ? OutOfMemory(absl::ResourceExhaustedError(message))
                                            : absl::InternalError(message);
}

// Both take at least a byte, since a null pointer would read as an absent tensor.

absl::StatusOr<Memory> AllocateDevice(int64_t bytes) {
  void* data = nullptr;
  const std::string action = fmt::format("allocate {} on the GPU", FormatBytes(bytes));
  RETURN_IF_ERROR(ToStatus(cudaMalloc(&data, std::max<int64_t>(bytes, 1)), action.c_str()));
  return Memory(data, Destroyer<cudaFree>());
}

absl::StatusOr<Memory> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  if (const cudaError_t error = cudaMallocHost(&data, std::max<int64_t>(bytes, 1))) {
    return absl::ResourceExhaustedError(fmt::format("cannot pin {} of host memory: {}",
                                                    FormatBytes(bytes), cudaGetErrorString(error)));
  }
  return Memory(data, Destroyer<cudaFreeHost>());
}

absl::StatusOr<Event> CreateEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaEventCreateWithFlags(&event, flags), "create a GPU event"));
  return Event(event);
}

absl::StatusOr<Stream> Stream::Create(Priority priority) {
  int highest = 0;
  RETURN_IF_ERROR(ToStatus(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "query the GPU"));
  cudaStream_t handle = nullptr;
  RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking,
                                            priority == Priority::kHighest ? highest : 0),
               "create a GPU stream"));
  Stream stream;
  stream.handle_.reset(handle);
  return stream;
}

void Stream::Copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) {
  if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, kind, get()), "copy GPU memory");
}

void Stream::Follow(cudaStream_t other, const Event& event) {
  Check(cudaEventRecord(event.get(), other), "record a GPU event");
  Check(cudaStreamWaitEvent(get(), event.get(), 0), "order GPU streams");
}

void Stream::Check(cudaError_t error, const char* action) { Fail(ToStatus(error, action)); }

absl::Status Stream::Synchronize() {
  Check(cudaStreamSynchronize(get()), "finish the work on the GPU");
  return TakeFailure();
}

}  // namespace stoker::kernels::cuda
