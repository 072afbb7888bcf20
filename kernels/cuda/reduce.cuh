#pragma once

#include "kernels/cuda/launch.cuh"

// Reductions in a fixed order. Every thread of the warp or block must take part, and each gets the
// same bits.

namespace stoker::kernels::cuda {

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each group of `kGroup` neighbouring lanes.
template <typename Combine, int kGroup = kLanes>
__device__ float ReduceLanes(float value) {
  for (int distance = kGroup / 2; distance > 0; distance /= 2) {
    value = Combine()(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

struct WarpResults {
  float of_warp[kWarps];
};

// Over each group of `warps` neighbouring warps, a power of two, in a kernel whose shared memory
// starts with WarpResults.
template <typename Combine>
__device__ float ReduceWarps(float value, int warps = kWarps) {
  value = ReduceLanes<Combine>(value);
  if (warps == 1) return value;
  auto& results = Shared<WarpResults>();
  if (Lane() == 0) results.of_warp[WarpInBlock()] = value;
  __syncthreads();
  const float* group = results.of_warp + (WarpInBlock() & -warps);
  value = group[0];
#pragma unroll 1
  for (int warp = 1; warp < warps; ++warp) value = Combine()(value, group[warp]);
  __syncthreads();  // The next reduction writes here again.
  return value;
}

}  // namespace stoker::kernels::cuda
