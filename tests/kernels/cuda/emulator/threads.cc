#include "tests/kernels/cuda/emulator/threads.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <span>

#include "libs/base/command_line.h"
#include "libs/base/status.h"
#include "tests/kernels/cuda/emulator/memory.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr size_t kSharedGuardBytes = 1024;
}
float4 dynamic_shared_memory[(stoker::emulator::kMostSharedBytes + kSharedGuardBytes) /
                             sizeof(float4)];

namespace stoker::emulator {
namespace {

// Not a power of two, or the tops of all the stacks would compete for one set of the cache.
constexpr size_t kStackBytes = (64 << 10) + 320;

// Where a thread has paused.
struct Stop {
  enum Kind : uint8_t { kEnd, kBarrier, kWarpExchange };
  bool operator==(const Stop&) const = default;
  std::string Describe() const {
    if (kind == kEnd) return "has returned";
    return fmt::format("waits at the {} on line {}", kind == kBarrier ? "barrier" : "shuffle",
                       line);
  }

  Kind kind = kEnd;
  int line = 0;
};

dim3 Unflatten(uint64_t index, dim3 extents) {
  return dim3(index % extents.x, index / extents.x % extents.y, index / extents.x / extents.y);
}

class Scheduler {
 public:
  Scheduler() {
    const std::string seed = GetEnv("STOKER_EMULATOR_SEED");
    if (!seed.empty()) random_.seed(std::stoul(seed));
  }

  absl::Status RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
    const std::lock_guard lock(mutex_);
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    body_ = &thread;
    const unsigned count = blockDim.x * blockDim.y * blockDim.z;
    while (threads_.size() < count) AddThread();
    for (unsigned i = 0; i < count; ++i) threads_[i].index = Unflatten(i, blockDim);

    for (const unsigned block : Shuffled(gridDim.x * gridDim.y * gridDim.z)) {
      blockIdx = Unflatten(block, gridDim);
      const absl::Status status = RunBlock(count, config.dynamicSmemBytes);
      if (status.ok()) continue;
      threads_.clear();  // Some are stuck in the kernel.
      return Within(fmt::format("block {}", block), status);
    }
    return absl::OkStatus();
  }

  void Pause(Stop stop) {
    Thread& self = *running_;
    self.stop = stop;
    self.other_side = std::move(self.other_side).resume();
  }

  // Gives `words` to the warp, and returns what each lane gave.
  const std::array<Registers, kLanes>& Exchange(unsigned mask, const Registers& words, int line) {
    if (mask != ~0U || lanes_ != kLanes) partial_exchange_ = true;
    given_[lane_] = words;
    Pause({Stop::kWarpExchange, line});
    return received_;
  }
  unsigned lane() const { return lane_; }

 private:
  struct Thread {
    boost::context::fiber fiber;       // The thread, while the scheduler runs.
    boost::context::fiber other_side;  // The scheduler, while the thread runs.
    dim3 index;
    Stop stop;
  };

  void AddThread() {
    Thread& thread = threads_.emplace_back();
    thread.fiber = {std::allocator_arg, boost::context::fixedsize_stack(kStackBytes),
                    [this, &thread](boost::context::fiber&& scheduler) -> boost::context::fiber {
                      thread.other_side = std::move(scheduler);
                      while (true) {
                        (*body_)();
                        Pause({Stop::kEnd});
                      }
                    }};
  }

  std::vector<unsigned> Shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  absl::Status CheckTogether(unsigned a, unsigned b) const {
    if (threads_[a].stop == threads_[b].stop) return absl::OkStatus();
    return Internal("thread {} {}, but thread {} {}", a, threads_[a].stop.Describe(), b,
                    threads_[b].stop.Describe());
  }

  absl::Status RunBlock(unsigned count, size_t shared_bytes) {
    const std::span shared(reinterpret_cast<std::byte*>(dynamic_shared_memory),
                           shared_bytes + kSharedGuardBytes);
    Poison(shared);
    const unsigned warps = (count + kLanes - 1) / kLanes;
    do {
      for (const unsigned warp : Shuffled(warps)) {
        RETURN_IF_ERROR(RunWarp(warp * kLanes, std::min(kLanes, count - warp * kLanes)));
      }
      for (unsigned warp = 1; warp < warps; ++warp)
        RETURN_IF_ERROR(CheckTogether(0, warp * kLanes));
    } while (threads_[0].stop.kind != Stop::kEnd);
    if (!IsPoison(shared.subspan(shared_bytes))) {
      return Internal("a thread wrote past its {} bytes of shared memory", shared_bytes);
    }
    return absl::OkStatus();
  }

  // Until the warp reaches a barrier or its end.
  absl::Status RunWarp(unsigned first, unsigned lanes) {
    lanes_ = lanes;
    do {
      // An odd stride visits every lane, and is much cheaper than a shuffle.
      const unsigned start = random_();
      const unsigned stride = random_() | 1;
      for (unsigned turn = 0; turn < kLanes; ++turn) {
        lane_ = (start + turn * stride) % kLanes;
        if (lane_ >= lanes) continue;
        running_ = &threads_[first + lane_];
        threadIdx = running_->index;
        running_->fiber = std::move(running_->fiber).resume();
      }
      if (std::exchange(partial_exchange_, false)) return Internal("a shuffle leaves out lanes");
      for (unsigned lane = 1; lane < lanes; ++lane) {
        RETURN_IF_ERROR(CheckTogether(first, first + lane));
      }
      received_ = given_;
    } while (threads_[first].stop.kind == Stop::kWarpExchange);
    return absl::OkStatus();
  }

  std::mutex mutex_;
  std::mt19937 random_;
  std::deque<Thread> threads_;
  const std::function<void()>* body_ = nullptr;
  Thread* running_ = nullptr;
  unsigned lane_ = 0;
  unsigned lanes_ = 0;
  bool partial_exchange_ = false;
  std::array<Registers, kLanes> given_ = {};
  std::array<Registers, kLanes> received_ = {};
};

Scheduler& scheduler = *new Scheduler;

}  // namespace

absl::Status RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  return scheduler.RunGrid(config, thread);
}

const std::array<Registers, kLanes>& ExchangeInWarp(const Registers& own, int line) {
  return scheduler.Exchange(~0U, own, line);
}

}  // namespace stoker::emulator

using stoker::emulator::kLanes;
using stoker::emulator::scheduler;

void __syncthreads(int line) { scheduler.Pause({stoker::emulator::Stop::kBarrier, line}); }

float __shfl_xor_sync(unsigned mask, float value, int lane_mask, int line) {
  const auto& lanes = scheduler.Exchange(mask, {std::bit_cast<uint32_t>(value)}, line);
  return std::bit_cast<float>(lanes.at(scheduler.lane() ^ lane_mask)[0]);
}

unsigned __ballot_sync(unsigned mask, int predicate, int line) {
  const auto& lanes = scheduler.Exchange(mask, {predicate != 0 ? 1U : 0U}, line);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) votes |= lanes[lane][0] << lane;
  return votes;
}
