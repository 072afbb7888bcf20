#pragma once

#include "kernels/cuda/instructions.cuh"

namespace stoker::kernels::cuda {

inline constexpr float kLog2OfE = 1.4426950408889634F;

__device__ inline float FastExp(float x) { return FastExp2(x * kLog2OfE); }

}  // namespace stoker::kernels::cuda
