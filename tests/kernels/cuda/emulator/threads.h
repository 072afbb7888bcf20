#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace stoker::emulator {

inline constexpr size_t kMostSharedBytes = 48 << 10;

// Calls `thread` as each CUDA thread of the grid, on a fiber. Blocks, warps and lanes run in an
// order drawn from STOKER_EMULATOR_SEED, and each warp as far ahead of the others as barriers let
// it. Shared memory starts as NaN. An error says which rule of the GPU the kernel broke.
absl::Status RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

inline constexpr unsigned kLanes = 32;
using Registers = std::array<uint32_t, 8>;

// In a kernel: waits for all the warp's lanes to get to `line`, and returns what each gave.
const std::array<Registers, kLanes>& ExchangeInWarp(const Registers& own, int line);

}  // namespace stoker::emulator
