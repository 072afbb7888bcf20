#include "tests/kernels/cuda/emulator/runtime.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "libs/base/command_line.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "tests/kernels/cuda/emulator/threads.h"

struct CUgraph_st {
  std::vector<std::function<absl::Status()>> work;
  bool is_spoilt = false;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  size_t begun = 0;  // How much work has left its queue.
  std::unique_ptr<CUgraph_st> capture;
};
// The place in a stream's work at which it was last recorded.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t place = 0;
  std::shared_ptr<absl::Time> reached;  // Null unless it is timed.
};

namespace stoker::emulator {
namespace {

using Queue = std::vector<std::function<absl::Status()>>;

struct Context {
  Heap device{16 * kGiB, /*hidden=*/true};
  Heap pinned{4 * kGiB, /*hidden=*/false};
  std::atomic<cudaError_t> fault = cudaSuccess;  // Every later call returns it.
  std::atomic<int> current_device = 0;
  std::mutex mutex;
  std::map<cudaStream_t, Queue> streams;
};
Context& context = *new Context;

std::string Model() { return GetEnv("STOKER_EMULATED_GPU"); }

cudaError_t Availability() {
  const std::string model = Model();
  if (model == "no-driver" || model == "old-driver") return cudaErrorInsufficientDriver;
  if (model == "other-driver") return cudaErrorSystemDriverMismatch;
  if (model == "no-fabric") return cudaErrorSystemNotReady;
  return model == "none" ? cudaErrorNoDevice : context.fault.load();
}

void Break(cudaError_t error, const absl::Status& why) {
  PrintError(Within("emulated GPU", why));
  context.fault = error;
}

// Under capture, Stoker neither waits for a stream nor uses an event on it.
bool SpoilsCapture(cudaStream_t stream) {
  if (stream->capture) stream->capture->is_spoilt = true;
  return stream->capture != nullptr;
}

// Runs the stream's work up to that place.
cudaError_t Drain(cudaStream_t stream, size_t place = SIZE_MAX) {
  std::unique_lock lock(context.mutex);
  if (!context.streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (SpoilsCapture(stream)) return cudaErrorStreamCaptureUnsupported;
  Queue& waiting = context.streams[stream];
  const size_t count = std::min(waiting.size(), place - std::min(place, stream->begun));
  const Queue queue(waiting.begin(), waiting.begin() + count);
  waiting.erase(waiting.begin(), waiting.begin() + count);
  stream->begun += count;
  lock.unlock();
  if (queue.empty()) return context.fault;
  const bool intact = context.device.Reveal([&] {
    for (const auto& work : queue) {
      if (context.fault != cudaSuccess) return;
      if (const absl::Status status = work(); !status.ok()) Break(cudaErrorLaunchFailure, status);
    }
  });
  if (!intact) Break(cudaErrorIllegalAddress, Internal("a kernel wrote outside an allocation"));
  return context.fault;
}

cudaError_t Allocate(Heap& heap, void** data, size_t bytes) {
  if (const cudaError_t error = Availability()) return error;
  *data = bytes == 0 ? nullptr : heap.Allocate(bytes);
  return bytes > 0 && *data == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

// Freeing waits for the whole device.
cudaError_t Free(Heap& heap, void* data) {
  std::vector<cudaStream_t> streams;
  {
    const std::lock_guard lock(context.mutex);
    for (const auto& [stream, queue] : context.streams) streams.push_back(stream);
  }
  for (cudaStream_t stream : streams) Drain(stream);
  return data == nullptr || heap.Free(data) ? context.fault.load() : cudaErrorInvalidValue;
}

bool Fits(dim3 extents, dim3 limits) {
  return extents.x >= 1 && extents.y >= 1 && extents.z >= 1 && extents.x <= limits.x &&
         extents.y <= limits.y && extents.z <= limits.z;
}

struct Words {
  const char* name;
  const char* text;
};

Words WordsFor(cudaError_t error) {
  switch (error) {
    case cudaErrorInvalidValue:
      return {"cudaErrorInvalidValue", "an argument is not valid"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInvalidConfiguration:
      return {"cudaErrorInvalidConfiguration", "the grid or the block is out of range"};
    case cudaErrorInsufficientDriver:
      return {"cudaErrorInsufficientDriver", "the driver is older than the runtime"};
    case cudaErrorIllegalAddress:
      return {"cudaErrorIllegalAddress", "a kernel went outside its memory"};
    case cudaErrorLaunchFailure:
      return {"cudaErrorLaunchFailure", "a kernel failed"};
    default:
      return {"cudaError", "the emulated runtime refused"};
  }
}

}  // namespace

int Capability() { return Model().empty() ? 90 : std::stoi(Model()); }

int CompiledFor() {
  const std::string build = GetEnv("STOKER_EMULATED_BUILD");
  return build.empty() ? 90 : std::stoi(build);
}

int CurrentDevice() { return context.current_device; }

Heap& DeviceMemory() { return context.device; }

cudaError_t Enqueue(cudaStream_t stream, std::function<absl::Status()> work) {
  const std::lock_guard lock(context.mutex);
  // The default stream is refused too: it is not ordered with non-blocking ones.
  if (!context.streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  Queue& queue = stream->capture ? stream->capture->work : context.streams[stream];
  if (context.fault == cudaSuccess) queue.push_back(std::move(work));
  return context.fault;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const std::vector<const void*>& pointers,
                   std::function<void()> thread) {
  const dim3 block = config.blockDim;
  if (!Fits(config.gridDim, {INT_MAX, 65535, 65535}) || !Fits(block, {1024, 1024, 64}) ||
      block.x * block.y * block.z > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.dynamicSmemBytes > kMostSharedBytes) return cudaErrorInvalidValue;
  return Enqueue(config.stream, [=, thread = std::move(thread)] {
    for (size_t i = 0; i < pointers.size(); ++i) {
      const void* data = pointers[i];
      if (data == nullptr || context.device.Holds(data) || context.pinned.Holds(data)) continue;
      return Internal("argument {} of a kernel points to memory that a GPU cannot reach", i);
    }
    return RunGrid(config, thread);
  });
}

}  // namespace stoker::emulator

namespace emulator = stoker::emulator;
using emulator::context;

const char* cudaGetErrorName(cudaError_t error) { return emulator::WordsFor(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return emulator::WordsFor(error).text; }

cudaError_t cudaDriverGetVersion(int* version) {
  const std::string model = emulator::Model();
  *version = model == "no-driver" ? 0 : model == "old-driver" ? 12020 : 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (const cudaError_t error = emulator::Availability()) return error;
  *count = 1 + std::ranges::count(stoker::GetEnv("CUDA_VISIBLE_DEVICES"), ',');
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return error;
  if (device < 0 || device >= count) return cudaErrorInvalidDevice;
  context.current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t error = cudaSetDevice(device)) return error;
  *properties = {.major = emulator::Capability() / 10, .minor = emulator::Capability() % 10};
  std::snprintf(properties->name, sizeof(properties->name), "Emulated GPU");
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  context.fault = cudaSuccess;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = context.device.free_bytes();
  *total_bytes = context.device.capacity();
  return emulator::Availability();
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return emulator::Allocate(context.device, data, bytes);
}
cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return emulator::Allocate(context.pinned, data, bytes);
}
cudaError_t cudaFree(void* data) { return emulator::Free(context.device, data); }
cudaError_t cudaFreeHost(void* data) { return emulator::Free(context.pinned, data); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (const cudaError_t error = emulator::Availability()) return error;
  if (flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
  const std::lock_guard lock(context.mutex);
  *stream = new CUstream_st;
  context.streams[*stream];
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  if (lowest != nullptr) *lowest = 0;
  if (highest != nullptr) *highest = -5;
  return emulator::Availability();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t error = emulator::Drain(stream);
  const std::lock_guard lock(context.mutex);
  if (context.streams.erase(stream) > 0) delete stream;
  return error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return emulator::Drain(stream); }

// Each query lets one piece of work run.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const size_t begun = stream->begun;
  if (const cudaError_t error = emulator::Drain(stream, begun + 1)) return error;
  return stream->begun > begun ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (flags != 0) return cudaErrorInvalidValue;
  if (emulator::SpoilsCapture(stream)) return cudaErrorStreamCaptureUnsupported;
  return emulator::Enqueue(stream, [recorded = *event] {
    emulator::Drain(recorded.stream, recorded.place);
    return absl::OkStatus();
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  if (flags != cudaEventDisableTiming && flags != cudaEventDefault) return cudaErrorInvalidValue;
  *event = new CUevent_st;
  if (flags == cudaEventDefault) (*event)->reached = std::make_shared<absl::Time>();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(context.mutex);
  if (!context.streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (emulator::SpoilsCapture(stream)) return cudaErrorStreamCaptureUnsupported;
  if (event->reached) {
    context.streams[stream].emplace_back([reached = event->reached] {
      *reached = absl::Now();
      return absl::OkStatus();
    });
  }
  event->stream = stream;
  event->place = stream->begun + context.streams[stream].size();
  return context.fault;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end}) {
    if (!event->reached || event->stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (event->stream->begun < event->place) return cudaErrorNotReady;
  }
  *milliseconds = absl::ToDoubleMilliseconds(*end->reached - *start->reached);
  return context.fault;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capture) return cudaErrorInvalidValue;
  stream->capture = std::make_unique<CUgraph_st>();
  return context.fault;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  const std::string flaw = stoker::GetEnv("STOKER_EMULATED_GRAPHS");
  if (!captured) return cudaErrorInvalidValue;
  if (captured->is_spoilt || flaw == "refused") return cudaErrorStreamCaptureInvalidated;
  if (flaw == "wrong") captured->work.pop_back();
  *graph = captured.release();
  return context.fault;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, uint64_t flags) {
  if (graph == nullptr || flags != 0) return cudaErrorInvalidValue;
  *ready = new CUgraphExec_st{*graph};
  return context.fault;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  for (const auto& work : ready->work) {
    if (const cudaError_t error = emulator::Enqueue(stream, work)) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto is_on = [&](const void* data, bool device) {
    return device ? context.device.Holds(data, bytes)
                  : data != nullptr && !context.device.Holds(data);
  };
  const auto distance = std::abs(static_cast<const char*>(to) - static_cast<const char*>(from));
  if (!is_on(to, kind != cudaMemcpyDeviceToHost) || !is_on(from, kind != cudaMemcpyHostToDevice) ||
      std::cmp_less(distance, bytes)) {
    return cudaErrorInvalidValue;
  }
  return emulator::Enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (!context.device.Holds(data, bytes)) return cudaErrorInvalidValue;
  return emulator::Enqueue(stream, [=] {
    std::memset(data, value, bytes);
    return absl::OkStatus();
  });
}
