#include <algorithm>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

namespace stoker::kernels::cuda {
namespace {

// A team of warps takes a row, and keeps it in registers: up to 6,144 channels of bf16.
constexpr int kHeldPacks = 3;
constexpr int64_t kMostNormSlices = 512;
constexpr int64_t kFewestRowsOfTeam = 2;

class Teams {
 public:
  Teams(int64_t rows, int64_t packs) : rows_(rows), packs_(packs) {
    while (warps() < kWarps && size() * kHeldPacks < packs) ++shift_;
  }

  __host__ __device__ int size() const { return warps() * kLanes; }
  __host__ __device__ int in_block() const { return kWarps >> shift_; }
  __host__ __device__ int64_t rows() const { return rows_; }
  __device__ int packs() const { return packs_; }
  __device__ int own() const { return WarpInBlock() >> shift_; }

  // A team that is past the last row gets nothing, but must keep its block's barriers.
  __device__ Share ShareOf(int64_t row) const {
    return {static_cast<int>(threadIdx.x) & (size() - 1), size(), row < rows_ ? packs_ : 0};
  }
  template <typename P>
  __device__ float Mean(float own_sum) const {
    return ReduceWarps<Sum>(own_sum, warps()) / static_cast<float>(packs_ * P::kWidth);
  }

 private:
  __host__ __device__ int warps() const { return 1 << shift_; }

  int64_t rows_;
  int packs_;
  int shift_ = 0;
};

template <typename P>
__global__ void NormRows(P* y, float* stats, const P* x, const P* weight, const P* bias,
                         Teams teams, NormOptions options) {
  const int64_t row = int64_t{blockIdx.x} * teams.in_block() + teams.own();
  const int64_t start = row * teams.packs();
  const Share share = teams.ShareOf(row);
  const auto own = Hold<kHeldPacks>(share, [=](int p) { return x[start + p]; });

  float mean = 0;
  if (options.kind == NormKind::kLayer) {
    own.ForEach([&](P pack, int, int) {
      const Floats<P> input = Widen(pack);
      for (int i = 0; i < P::kWidth; ++i) mean += input[i];
    });
    mean = teams.Mean<P>(mean);
  }
  float squares = 0;
  own.ForEach([&](P pack, int, int) {
    const Floats<P> input = Widen(pack);
    for (int i = 0; i < P::kWidth; ++i) squares += (input[i] - mean) * (input[i] - mean);
  });
  const float inverse_deviation = rsqrtf(teams.Mean<P>(squares) + options.epsilon);
  if (share.first == 0 && row < teams.rows()) {
    stats[2 * row] = mean;
    stats[2 * row + 1] = inverse_deviation;
  }
  own.ForEach([&](P pack, int p, int) {
    const Floats<P> input = Widen(pack);
    const Floats<P> gain = Widen(weight[p]);
    Floats<P> output = Widen(LoadOptional(bias, p));
    for (int i = 0; i < P::kWidth; ++i) {
      output[i] += (input[i] - mean) * inverse_deviation * gain[i];
    }
    y[start + p] = Narrow<P>(output);
  });
}

template <typename P>
struct NormShared {
  WarpResults results;
  Floats<P> of_thread[kThreads];
};

// Writes the sum over the block's teams of what each thread has for the packs that it holds.
template <typename P>
__device__ __forceinline__ void StoreSumOfTeams(Floats<P>* sums, const Floats<P> (&own)[kHeldPacks],
                                                Teams teams) {
  auto& shared = Shared<NormShared<P>>();
#pragma unroll
  for (int slot = 0; slot < kHeldPacks; ++slot) {
    shared.of_thread[threadIdx.x] = own[slot];
    __syncthreads();
    if (const int p = threadIdx.x + slot * teams.size(); teams.own() == 0 && p < teams.packs()) {
      Floats<P> sum = own[slot];
      for (int other = threadIdx.x + teams.size(); other < kThreads; other += teams.size()) {
        sum = Plus(sum, shared.of_thread[other]);
      }
      sums[p] = sum;
    }
    __syncthreads();  // The next slot is written here again.
  }
}

// With g = dy ⊙ weight, dx = (g - mean(g) - x̂ mean(g ⊙ x̂)) / deviation. RMS has no mean(g).
// A block takes a slice of the rows. On the way it sums dy ⊙ x̂ and dy over them, into its row of
// `weight_sums` and of `bias_sums`, each unless it is null.
template <typename P>
__global__ void __launch_bounds__(kThreads, 2)
    NormRowsBackward(P* dx, Floats<P>* weight_sums, Floats<P>* bias_sums, const P* dy,
                     const P* d_residual, const P* x, const float* stats, const P* weight,
                     Teams teams, NormKind kind) {
  struct Inputs {
    P dy, x, d_residual;
  };
  const int64_t own_sums = int64_t{blockIdx.x} * teams.packs();
  Floats<P> d_weight[kHeldPacks] = {};
  Floats<P> d_bias[kHeldPacks] = {};
  for (int64_t first = int64_t{blockIdx.x} * teams.in_block(); first < teams.rows();
       first += int64_t{gridDim.x} * teams.in_block()) {
    const int64_t row = first + teams.own();
    const int64_t start = row * teams.packs();
    const auto own = Hold<kHeldPacks>(teams.ShareOf(row), [=](int p) {
      return Inputs{dy[start + p], x[start + p], LoadOptional(d_residual, start + p)};
    });
    const float mean = row < teams.rows() ? stats[2 * row] : 0;
    const float inverse_deviation = row < teams.rows() ? stats[2 * row + 1] : 0;
    const auto normed = [&](P pack) {
      Floats<P> values = Widen(pack);
      for (int i = 0; i < P::kWidth; ++i) values[i] = (values[i] - mean) * inverse_deviation;
      return values;
    };
    // Only a team of the whole block has packs that it does not hold, so their sums have one owner.
    const auto add = [&](Floats<P>(&held)[kHeldPacks], Floats<P>* sums, int p, int slot,
                         Floats<P> term) {
      if (slot < kHeldPacks) {
        held[slot] = Plus(held[slot], term);
      } else if (sums != nullptr) {
        const bool is_first_row = row == blockIdx.x;
        sums[own_sums + p] = is_first_row ? term : Plus(sums[own_sums + p], term);
      }
    };

    float shift = 0;
    float slope = 0;
    own.ForEach([&](Inputs inputs, int p, int slot) {
      const Floats<P> gain = Widen(weight[p]);
      const Floats<P> gradient = Widen(inputs.dy);
      Floats<P> product = normed(inputs.x);
      for (int i = 0; i < P::kWidth; ++i) {
        product[i] *= gradient[i];
        shift += gradient[i] * gain[i];
        slope += product[i] * gain[i];
      }
      add(d_weight, weight_sums, p, slot, product);
      add(d_bias, bias_sums, p, slot, gradient);
    });
    shift = kind == NormKind::kLayer ? teams.Mean<P>(shift) : 0;
    slope = teams.Mean<P>(slope);
    own.ForEach([&](Inputs inputs, int p, int) {
      const Floats<P> gain = Widen(weight[p]);
      const Floats<P> gradient = Widen(inputs.dy);
      const Floats<P> input = normed(inputs.x);
      Floats<P> output = Widen(inputs.d_residual);
      for (int i = 0; i < P::kWidth; ++i) {
        output[i] += (gradient[i] * gain[i] - shift - input[i] * slope) * inverse_deviation;
      }
      dx[start + p] = Narrow<P>(output);
    });
  }
  if (weight_sums != nullptr) StoreSumOfTeams<P>(weight_sums + own_sums, d_weight, teams);
  if (bias_sums != nullptr) StoreSumOfTeams<P>(bias_sums + own_sums, d_bias, teams);
}

}  // namespace

void CudaOps::Norm(Tensor y, Tensor stats, ConstTensor x, Weights weights, NormOptions options) {
  const auto launch = [&]<typename P>(P) {
    const Teams teams(x.rows(), x.columns() / P::kWidth);
    Launch(stream(), NormRows<P>, BlocksSharing<WarpResults>(CeilDiv(x.rows(), teams.in_block())),
           y.as<P>(), stats.as<float>(), x.as<P>(), weights.weight.as<P>(), weights.bias.as<P>(),
           teams, options);
  };
  WithPack(x.dtype, x.columns(), {y.data, x.data, weights.weight.data, weights.bias.data}, launch);
}

void CudaOps::NormBackward(Tensor dx, Gradients gradients, ConstTensor dy, ConstTensor d_residual,
                           ConstTensor x, ConstTensor stats, Weights weights, NormKind kind) {
  const auto launch = [&]<typename P>(P) {
    const Teams teams(x.rows(), x.columns() / P::kWidth);
    const int64_t slices =
        std::min({kMostNormSlices, CeilDiv(x.rows(), kFewestRowsOfTeam * teams.in_block()),
                  Workspace::kBytes / (2 * x.columns() * SizeOf(DType::kF32))});
    const auto sums_for = [&](Tensor gradient, int64_t half) {
      if (!gradient.present()) return Tensor();
      return Tensor{workspace() + half * slices * x.columns(), DType::kF32, {slices, x.columns()}};
    };
    const Gradients sums = {sums_for(gradients.weight, 0), sums_for(gradients.bias, 1)};
    Launch(stream(), NormRowsBackward<P>, BlocksSharing<NormShared<P>>(slices), dx.as<P>(),
           sums.weight.as<Floats<P>>(), sums.bias.as<Floats<P>>(), dy.as<P>(), d_residual.as<P>(),
           x.as<P>(), stats.as<float>(), weights.weight.as<P>(), teams, kind);
    if (sums.weight.present()) AddSumsOfSlices(gradients.weight, sums.weight);
    if (sums.bias.present()) AddSumsOfSlices(gradients.bias, sums.bias);
  };
  WithPack(x.dtype, x.columns(), {dx.data, dy.data, d_residual.data, x.data, weights.weight.data},
           launch);
}

}  // namespace stoker::kernels::cuda
