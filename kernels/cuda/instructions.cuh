#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Instructions that CUDA has no plain name for. The emulator has a file of its own in this one's
// place.

// What only bf16 needs is left out for the GPUs that have none.
#if __CUDA_ARCH__ >= 800
#define STOKER_SINCE_AMPERE(...) asm volatile(__VA_ARGS__)
#else
#define STOKER_SINCE_AMPERE(...) __trap()
#endif

namespace stoker::kernels::cuda {

// Each is one instruction, within a rounding or two, and gives 0 for a subnormal result.

__device__ inline float FastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float FastInverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline uint32_t SharedAddress(const void* data) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(data));
}

// Starts to copy kBytes, 4 or 16, into shared memory; or zeros, where the source does not exist.
template <int kBytes>
__device__ void StartCopy(void* shared, const void* from, bool exists) {
  if constexpr (kBytes == 16) {
    STOKER_SINCE_AMPERE(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)), "l"(from),
        "r"(exists ? kBytes : 0)
        : "memory");
  } else {
    STOKER_SINCE_AMPERE("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(SharedAddress(shared)),
                        "l"(from), "r"(exists ? kBytes : 0)
                        : "memory");
  }
}

// Waits for the copies that this thread started.
__device__ inline void AwaitCopies() { STOKER_SINCE_AMPERE("cp.async.wait_all;" ::: "memory"); }

// The warp loads four matrices of 8 × 8 bf16, whose rows in shared memory its lanes name in turn.
// Of each matrix, or of its transpose, lane n gets the nth pair of elements.
template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&pairs)[4], const void* row) {
  if constexpr (kTransposed) {
    STOKER_SINCE_AMPERE("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                        : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                        : "r"(SharedAddress(row))
                        : "memory");
  } else {
    STOKER_SINCE_AMPERE("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                        : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                        : "r"(SharedAddress(row))
                        : "memory");
  }
}

// sums += a bᵀ, on matrices of 16 × 16 that the warp holds by quarters, as LoadMatrices gives them.
// The quarters of `a` and `sums` go down and then across; those of `b` go across and then down.
__device__ inline void MultiplyMatrices(float (&sums)[8], const uint32_t (&a)[4],
                                        const uint32_t (&b)[4]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    STOKER_SINCE_AMPERE(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[4 * half]), "+f"(sums[4 * half + 1]), "+f"(sums[4 * half + 2]),
          "+f"(sums[4 * half + 3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]));
  }
}

}  // namespace stoker::kernels::cuda
