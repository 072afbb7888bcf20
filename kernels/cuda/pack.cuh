#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <initializer_list>

#include "kernels/tensor.h"

namespace stoker::kernels::cuda {

using BFloat16 = __nv_bfloat16;

inline constexpr int kWidestAccess = 16;  // Bytes.

// Neighbouring elements that a thread loads or stores at once. Kernels that are bound by memory
// take pointers to packs, count in packs, and compute on the Floats of a pack.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < kWidestAccess ? sizeof(T) * kCount : kWidestAccess) Pack {
  using Element = T;
  static constexpr int kWidth = kCount;

  __device__ T& operator[](int i) { return elements[i]; }
  __device__ const T& operator[](int i) const { return elements[i]; }

  T elements[kCount];
};

// As words, since nvcc would give each element a register of its own.
template <int kCount>
  requires(kCount > 1)
struct alignas(2 * kCount) Pack<BFloat16, kCount> {
  using Element = BFloat16;
  static constexpr int kWidth = kCount;

  uint32_t pairs[kCount / 2];
};

template <typename P>
concept Paired = requires { &P::pairs; };

template <typename P>
using Floats = Pack<float, P::kWidth>;

// Takes the pack by value, which makes its load one instruction.
template <typename P>
__device__ Floats<P> Widen(P pack) {
  Floats<P> floats;
  for (int i = 0; i < P::kWidth; ++i) {
    if constexpr (Paired<P>) {
      const uint32_t pair = pack.pairs[i / 2];
      floats[i] = __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    } else {
      floats[i] = static_cast<float>(pack[i]);
    }
  }
  return floats;
}

// Zeros where the operand is absent.
template <typename P>
__device__ P LoadOptional(const P* packs, int64_t index) {
  return packs == nullptr ? P{} : packs[index];
}

__device__ inline uint32_t NarrowPair(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  uint32_t word = 0;
  memcpy(&word, &pair, sizeof(word));
  return word;
}

// Rounds to nearest even.
template <typename P>
__device__ P Narrow(Floats<P> floats) {
  P pack;
  if constexpr (Paired<P>) {
    for (int i = 0; i < P::kWidth; i += 2) pack.pairs[i / 2] = NarrowPair(floats[i], floats[i + 1]);
  } else {
    for (int i = 0; i < P::kWidth; ++i) pack[i] = static_cast<typename P::Element>(floats[i]);
  }
  return pack;
}

template <typename F>
__device__ F Plus(F a, F b) {
  for (int i = 0; i < F::kWidth; ++i) a[i] += b[i];
  return a;
}

// Calls `function` with a value of the element type.
template <typename Function>
void WithElement(DType dtype, Function function) {
  if (dtype == DType::kBF16) return function(BFloat16{});
  function(float{});
}

// Whether the widest packs of T fill a run of `length` elements, and every operand is aligned for
// them.
template <typename T>
bool AdmitPacks(int64_t length, std::initializer_list<const void*> operands) {
  uintptr_t addresses = length * sizeof(T);
  for (const void* operand : operands) addresses |= reinterpret_cast<uintptr_t>(operand);
  return addresses % kWidestAccess == 0;
}

// Calls `function` with the widest pack of T where that is admitted, or else with a pack of one.
template <typename T, typename Function>
void WithPackOf(int64_t length, std::initializer_list<const void*> operands, Function function) {
  if (AdmitPacks<T>(length, operands)) return function(Pack<T, kWidestAccess / sizeof(T)>{});
  function(Pack<T, 1>{});
}

template <typename Function>
void WithPack(DType dtype, int64_t length, std::initializer_list<const void*> operands,
              Function function) {
  WithElement(dtype, [&]<typename T>(T) { WithPackOf<T>(length, operands, function); });
}

}  // namespace stoker::kernels::cuda
