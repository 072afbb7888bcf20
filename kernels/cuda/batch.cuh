#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/cuda/launch.cuh"

// Memory reaches its bandwidth only with tens of KiB on the way to each multiprocessor. A loop that
// waits for each load in turn has too little, so these start several before they use the first.

namespace stoker::kernels::cuda {

// What one thread takes of a range.
struct Share {
  __device__ Share After(int count) const { return {first + count * stride, stride, end}; }

  int first;
  int stride;
  int end;
};

// Of a range that the whole block takes.
__device__ inline Share ShareInBlock(int count) {
  return {static_cast<int>(threadIdx.x), kThreads, count};
}

// What `load` gives for the first kCount indices of a share, in registers.
template <int kCount, typename Value>
class Batch {
 public:
  template <typename Load>
  __device__ __forceinline__ Batch(Share share, Load load) : share_(share) {
#pragma unroll
    for (int slot = 0; slot < kCount; ++slot) {
      const int index = share.After(slot).first;
      values_[slot] = index < share.end ? load(index) : Value{};
    }
  }

  // Calls use(value, index, slot), in order.
  template <typename Use>
  __device__ __forceinline__ void ForEach(Use use) const {
#pragma unroll
    for (int slot = 0; slot < kCount; ++slot) {
      const int index = share_.After(slot).first;
      if (index < share_.end) use(values_[slot], index, slot);
    }
  }

 private:
  Share share_;
  Value values_[kCount];
};

// Calls use(load(index), index) for each index of the share, in order.
template <int kAtOnce, typename Load, typename Use>
__device__ __forceinline__ void ForEachLoaded(Share share, Load load, Use use) {
#pragma unroll 1
  for (; share.first < share.end; share = share.After(kAtOnce)) {
    Batch<kAtOnce, decltype(load(0))>(share, load).ForEach([&](auto value, int index, int) {
      use(value, index);
    });
  }
}

// A share that is gone through more than once. The first kHeld values stay in registers, and any
// others are loaded again each time.
template <int kHeld, int kAtOnce, typename Load>
class Held {
 public:
  __device__ __forceinline__ Held(Share share, Load load)
      : held_(share, load), others_(share.After(kHeld)), load_(load) {}

  // Calls use(value, index, slot), where the slot is kHeld for a value that is not held.
  template <typename Use>
  __device__ __forceinline__ void ForEach(Use use) const {
    held_.ForEach(use);
    ForEachLoaded<kAtOnce>(others_, load_,
                           [&](auto value, int index) { use(value, index, kHeld); });
  }

 private:
  Batch<kHeld, std::invoke_result_t<Load, int>> held_;
  Share others_;
  Load load_;
};

template <int kHeld, int kAtOnce = 1, typename Load>
__device__ __forceinline__ Held<kHeld, kAtOnce, Load> Hold(Share share, Load load) {
  return {share, load};
}

}  // namespace stoker::kernels::cuda
