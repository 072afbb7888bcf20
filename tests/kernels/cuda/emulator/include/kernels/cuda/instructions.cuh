#pragma once

// Stands in for the kernels' file of this name, after the PTX manual's account of each instruction.

#include <cuda_runtime.h>

#include <cstdint>

namespace stoker::emulator {

void StartCopy(void* shared, const void* from, int bytes);  // Of zeros, if `from` is null.
void LoadMatrices(uint32_t (&pairs)[4], const void* row, bool transposed);

}  // namespace stoker::emulator

namespace stoker::kernels::cuda {

inline float FastExp2(float x) { return exp2f(x); }
inline float FastInverse(float x) { return 1 / x; }

template <int kBytes>
void StartCopy(void* shared, const void* from, bool exists) {
  emulator::StartCopy(shared, exists ? from : nullptr, kBytes);
}
void AwaitCopies();

template <bool kTransposed>
void LoadMatrices(uint32_t (&pairs)[4], const void* row) {
  emulator::LoadMatrices(pairs, row, kTransposed);
}
void MultiplyMatrices(float (&sums)[8], const uint32_t (&a)[4], const uint32_t (&b)[4]);

}  // namespace stoker::kernels::cuda
