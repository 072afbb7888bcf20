#include "libs/plan/footprint.h"

#include <algorithm>
#include <set>

#include "libs/base/units.h"

namespace stoker::plan {
namespace {

// Measured on a CPU: the program with its libraries and the data's resident pages, each thread's
// packed matrices, and Gloo's scratch for each way in which replicas are joined.
constexpr int64_t kProgramBytes = 18 * kMiB;
constexpr int64_t kThreadBytes = 2 * kMiB;
constexpr int64_t kGlooOverhead = 2 * kMiB;
// A tokenizer's tables and files, and what tokenizing takes before the buffers exist.
constexpr int64_t kTokenizerBytesOfAToken = 256;
constexpr int64_t kTokenizingBytes = 32 * kMiB;
constexpr int64_t kTokenizingThreadBytes = 16 * kMiB;
// Frozen weights are read in pieces of this size.
constexpr int64_t kLoadingBytes = 4 * kMiB;
// Estimates for the CUDA context, cuBLASLt, cuDNN and their workspaces, on the host and on the
// device.
constexpr int64_t kGpuHostOverhead = 1536 * kMiB;
constexpr int64_t kGpuDeviceOverhead = 1280 * kMiB;
// And for NCCL's code and buffers on both sides, again for each way.
constexpr int64_t kNcclOverhead = 512 * kMiB;

template <typename LayOut>
int64_t BytesOf(LayOut lay_out) {
  Cursor cursor;
  lay_out(cursor);
  return cursor.bytes();
}

int ChannelsOf(const Workload& workload) {
  const Layout& layout = workload.layout;
  const bool has_tied_ends =
      layout.pipeline > 1 && workload.decoder.tied_head && !workload.decoder.lora;
  return std::ranges::count(
      std::array{layout.tensor > 1, layout.data > 1, layout.pipeline > 1, has_tied_ends}, true);
}

// What the host holds for the job on any device. With LoRA no large staging copy lends its room to
// loading, or to the adapters that the export gathers.
int64_t BesideTheBuffers(const Workload& workload) {
  const Decoder& decoder = workload.decoder;
  int64_t bytes = workload.has_tokenizer ? decoder.vocab_size * kTokenizerBytesOfAToken : 0;
  if (!decoder.lora) return bytes;
  for (const Projection& projection : AdaptedProjectionsOf(decoder)) {
    bytes += decoder.layers * decoder.lora->rank * (projection.rows + projection.width) * 4;
  }
  return bytes + kLoadingBytes;
}

Footprint FootprintOfRank(const Workload& workload, const Holding& holding) {
  const int64_t arena = BytesOf([&](Cursor& at) { LayOutTraining(at, workload, holding); });
  const int64_t host = BytesOf([&](Cursor& at) { LayOutHost(at, workload, holding); });
  MemoryByPart memory = {
      .weights = BytesOf([&](Cursor& at) {
        at.Take(workload.precision, {holding.weight_elements});
        LayOutFrozen(at, workload, holding.frozen);
      }),
      .gradients = BytesOf([&](Cursor& at) { at.Take(Element::kF32, {holding.weight_elements}); }),
      .optimizer = BytesOf([&](Cursor& at) {
        TrainingBuffers<int64_t> unused{};
        LayOutOptimizer(unused, at, workload, holding);
      })};
  memory.activations = arena - memory.total();

  Footprint footprint{.arena_bytes = arena, .saved_bytes = 3 * 4 * holding.owned_elements};
  const int64_t beside = BesideTheBuffers(workload);
  if (workload.on_gpu) {
    const int64_t nccl = ChannelsOf(workload) * kNcclOverhead;
    footprint.host_bytes = host + beside + kGpuHostOverhead + nccl;
    footprint.device_bytes = arena + kGpuDeviceOverhead + nccl;
  } else {
    const int64_t tokenizing =
        kTokenizingBytes +
        std::min(workload.threads, kMostTokenizingThreads) * kTokenizingThreadBytes;
    const int64_t training =
        host + arena + workload.threads * kThreadBytes + ChannelsOf(workload) * kGlooOverhead;
    footprint.host_bytes =
        kProgramBytes + beside + std::max(training, workload.has_tokenizer ? tokenizing : 0);
    if (workload.layout.offload) {
      memory.optimizer +=
          BytesOf([&](Cursor& at) { LayOutState(at, workload, holding.state_elements); });
    }
  }
  memory.overhead =
      (workload.on_gpu ? footprint.device_bytes : footprint.host_bytes) - memory.total();
  footprint.memory = memory;
  return footprint;
}

}  // namespace

// The ends have the vocabulary, and the second stage any extra block with many passes in flight.
// The first tensor peer has what only one of them does, and the last the most tokens.
std::vector<Holding> FullestHoldings(const Decoder& decoder, const Layout& layout) {
  std::vector<Holding> holdings;
  for (const int stage : std::set{0, std::min(1, layout.pipeline - 1), layout.pipeline - 1}) {
    const bool is_end = stage == 0 || stage == layout.pipeline - 1;
    for (const int peer : std::set{0, is_end ? layout.tensor - 1 : 0}) {
      holdings.push_back(
          HoldingOf(decoder, layout, layout.RankAt({.tensor = peer, .stage = stage})));
    }
  }
  return holdings;
}

Footprint FootprintOf(const Workload& workload, std::span<const Holding> fullest) {
  Footprint most;
  for (const Holding& holding : fullest) {
    const Footprint own = FootprintOfRank(workload, holding);
    most = {.memory = std::ranges::max(most.memory, own.memory, {}, &MemoryByPart::total),
            .host_bytes = std::max(most.host_bytes, own.host_bytes),
            .device_bytes = std::max(most.device_bytes, own.device_bytes),
            .arena_bytes = std::max(most.arena_bytes, own.arena_bytes),
            .saved_bytes = std::max(most.saved_bytes, own.saved_bytes)};
  }
  return most;
}

Footprint FootprintOf(const Workload& workload) {
  return FootprintOf(workload, FullestHoldings(workload.decoder, workload.layout));
}

}  // namespace stoker::plan
