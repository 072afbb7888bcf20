#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

namespace stoker::kernels::cuda {
namespace {

constexpr int64_t kMostPartialSums = 1024;
using Single = Pack<float, 1>;

// Each block sums its share of x, or of x², into sums[block].
template <typename P>
__global__ void SumShares(float* sums, const P* x, int64_t packs, bool squared) {
  P own = {};
  for (int64_t p = ThreadInGrid(); p < packs; p += int64_t{gridDim.x} * kThreads) {
    const P values = x[p];
    for (int i = 0; i < P::kWidth; ++i) own[i] += squared ? values[i] * values[i] : values[i];
  }
  float sum = 0;
  for (int i = 0; i < P::kWidth; ++i) sum += own[i];
  sum = ReduceWarps<Sum>(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// What is the same for every weight, worked out in double precision on the host.
struct StepFactors {
  float decay;
  float step_size;          // The learning rate, with the first moment's bias correction.
  float second_correction;  // 1 / √(1 - β₂ᵗ)
};

template <typename P, typename Rounded>
__global__ void Update(P* master, P* first_moment, P* second_moment, Rounded* rounded,
                       const P* gradient, const float* squared_norm, int64_t packs,
                       AdamWOptions options, StepFactors factors) {
  const int64_t p = ThreadInGrid();
  const float norm = sqrtf(*squared_norm);
  const bool is_finite = norm <= FLT_MAX;
  if (p >= packs || !is_finite) return;
  const float clip =
      options.max_grad_norm > 0 ? fminf(1, options.max_grad_norm / (norm + 1e-6F)) : 1;

  const P unclipped = gradient[p];
  P weight = master[p];
  P m = first_moment[p];
  P v = second_moment[p];
  for (int i = 0; i < P::kWidth; ++i) {
    const float g = unclipped[i] * clip;
    m[i] = options.beta1 * m[i] + (1 - options.beta1) * g;
    v[i] = options.beta2 * v[i] + (1 - options.beta2) * g * g;
    const float denominator = sqrtf(v[i]) * factors.second_correction + options.epsilon;
    const float decay = p * P::kWidth + i < options.decayed ? factors.decay : 1;
    weight[i] = weight[i] * decay - factors.step_size * m[i] / denominator;
  }
  master[p] = weight;
  first_moment[p] = m;
  second_moment[p] = v;
  if (rounded != nullptr) rounded[p] = Narrow<Rounded>(weight);
}

}  // namespace

void CudaOps::SumOfSquares(Tensor sum, ConstTensor x) {
  WithPackOf<float>(x.elements(), {x.data}, [&]<typename P>(P) {
    const int64_t packs = x.elements() / P::kWidth;
    const int64_t blocks = std::min(kMostPartialSums, CeilDiv(packs, kThreads));
    Launch(stream(), SumShares<P>, BlocksSharing<WarpResults>(blocks), workspace(), x.as<P>(),
           packs, /*squared=*/true);
    Launch(stream(), SumShares<Single>, BlocksSharing<WarpResults>(1), sum.as<float>(),
           reinterpret_cast<const Single*>(workspace()), blocks, /*squared=*/false);
  });
}

void CudaOps::AdamW(AdamWState state, ConstTensor gradient, ConstTensor squared_norm,
                    AdamWOptions options) {
  const double rate = options.learning_rate;
  const auto correction = [&](double beta) { return 1 - std::pow(beta, options.step); };
  const StepFactors factors = {static_cast<float>(1 - rate * options.weight_decay),
                               static_cast<float>(rate / correction(options.beta1)),
                               static_cast<float>(1 / std::sqrt(correction(options.beta2)))};
  WithPackOf<float>(gradient.elements(),
                    {state.master.data, state.first_moment.data, state.second_moment.data,
                     state.rounded.data, gradient.data},
                    [&]<typename P>(P) {
                      using Rounded = Pack<BFloat16, P::kWidth>;
                      const int64_t packs = gradient.elements() / P::kWidth;
                      Launch(stream(), Update<P, Rounded>, ThreadForEach(packs),
                             state.master.as<P>(), state.first_moment.as<P>(),
                             state.second_moment.as<P>(), state.rounded.as<Rounded>(),
                             gradient.as<P>(), squared_norm.as<float>(), packs, options, factors);
                    });
}

}  // namespace stoker::kernels::cuda
