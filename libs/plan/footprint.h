#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "libs/plan/arena.h"

namespace stoker::plan {

// The one thread that reads keeps no more busy, and each has a memory of words.
inline constexpr int kMostTokenizingThreads = 16;

// What is on the device that computes: the GPU, or without one the whole process at its peak.
struct MemoryByPart {
  int64_t weights = 0;  // With the frozen ones.
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t overhead = 0;  // The only estimate. On a CPU, it has the checkpoint's staging copy too.

  int64_t total() const { return weights + gradients + optimizer + activations + overhead; }
};

// Of the fullest replica. A size that no machine has comes out as a few times kMostBytes at most.
struct Footprint {
  MemoryByPart memory;
  int64_t host_bytes = 0;    // The whole process's peak, with the checkpoint's staging copy.
  int64_t device_bytes = 0;  // On the GPU; 0 without one.
  int64_t arena_bytes = 0;   // The exact part of `memory`, which is allocated at the start.
  int64_t saved_bytes = 0;   // Its share of one checkpoint.
};

// The few ranks among which the fullest is, whatever the micro-batch, `recompute` and `offload`.
std::vector<Holding> FullestHoldings(const Decoder& decoder, const Layout& layout);

Footprint FootprintOf(const Workload& workload, std::span<const Holding> fullest);
Footprint FootprintOf(const Workload& workload);

}  // namespace stoker::plan
