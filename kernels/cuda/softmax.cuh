#pragma once

#include <cfloat>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// The softmax of a row of logits, which one block takes.

namespace stoker::kernels::cuda {

inline constexpr int kLogitPacksAtOnce = 4;

template <typename P>
__device__ float LogitAt(const P* logits, int column) {
  return static_cast<float>(reinterpret_cast<const typename P::Element*>(logits)[column]);
}

// Of the logits so far.
struct Exponentials {
  template <typename P>
  __device__ __forceinline__ void Add(P pack) {
    const Floats<P> logits = Widen(pack);
    const float old_max = max;
    for (int i = 0; i < P::kWidth; ++i) max = fmaxf(max, logits[i]);
    sum *= FastExp(old_max - max);
    for (int i = 0; i < P::kWidth; ++i) sum += FastExp(logits[i] - max);
  }

  // In a kernel launched with BlocksSharing<WarpResults>.
  __device__ Exponentials OfBlock() const {
    const float block_max = ReduceWarps<Max>(max);
    return {block_max, ReduceWarps<Sum>(sum * FastExp(max - block_max))};
  }

  float max = -FLT_MAX;
  float sum = 0;  // Of exp(logit - max).
};

// The gradient of factor × the row's loss, a pack at a time.
class LogitGradient {
 public:
  __device__ LogitGradient(Exponentials row, int target, float factor)
      : max_(row.max), scale_(factor / row.sum), target_(target), factor_(factor) {}

  template <typename P>
  __device__ __forceinline__ P Of(P pack, int p) const {
    Floats<P> values = Widen(pack);
    for (int i = 0; i < P::kWidth; ++i) values[i] = FastExp(values[i] - max_) * scale_;
    if (static_cast<unsigned>(target_) / P::kWidth == static_cast<unsigned>(p)) {
      for (int i = 0; i < P::kWidth; ++i) values[i] -= i == target_ % P::kWidth ? factor_ : 0;
    }
    return Narrow<P>(values);
  }

 private:
  float max_;
  float scale_;
  int target_;
  float factor_;
};

}  // namespace stoker::kernels::cuda
