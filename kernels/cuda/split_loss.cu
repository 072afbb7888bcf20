#include <cfloat>

#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/softmax.cuh"

namespace stoker::kernels::cuda {
namespace {

__global__ void RenumberIds(int32_t* ids, int64_t all, int32_t first, int32_t count) {
  const int64_t i = ThreadInGrid();
  if (i >= all || ids[i] == kNoTarget) return;
  ids[i] = ids[i] >= first && ids[i] - first < count ? ids[i] - first : kElsewhere;
}

// A block takes a row of logits.
template <typename P>
__global__ void Summarize(float* summary, Stray* stray, const P* all_logits, const int32_t* targets,
                          int packs) {
  const int64_t row = blockIdx.x;
  const P* logits = all_logits + row * packs;
  Exponentials own;
  ForEachLoaded<kLogitPacksAtOnce>(
      ShareInBlock(packs), [=](int p) { return logits[p]; }, [&](P pack, int) { own.Add(pack); });
  const auto [row_max, row_sum] = own.OfBlock();
  if (threadIdx.x != 0) return;
  const int target = targets[row];
  const bool is_here = target >= 0 && target < packs * P::kWidth;
  if (!is_here && target != kNoTarget && target != kElsewhere) *stray = Stray::kToken;
  summary[2 * row] = row_max + logf(row_sum);
  summary[2 * row + 1] = is_here ? LogitAt(logits, target) : 0;
}

// So it does here, where each thread joins the few summaries for itself.
template <typename P>
__global__ void JoinSummaries(float* losses, P* all_logits, const float* summaries,
                              const int32_t* targets, const float* scale, int parts, int packs) {
  const int64_t row = blockIdx.x;
  const auto of = [&](int64_t part) { return summaries + 2 * (part * gridDim.x + row); };
  float max = -FLT_MAX;
  for (int part = 0; part < parts; ++part) max = fmaxf(max, of(part)[0]);
  float sum = 0;
  float target_logit = 0;
  for (int part = 0; part < parts; ++part) {
    sum += expf(of(part)[0] - max);
    target_logit += of(part)[1];
  }
  const int target = targets[row];
  if (threadIdx.x == 0) losses[row] = target == kNoTarget ? 0 : max - target_logit + logf(sum);
  if (scale == nullptr) return;

  const LogitGradient gradient({max, sum}, target, target == kNoTarget ? 0 : *scale);
  P* logits = all_logits + row * packs;
  ForEachLoaded<kLogitPacksAtOnce>(
      ShareInBlock(packs), [=](int p) { return logits[p]; },
      [&](P pack, int p) { logits[p] = gradient.Of(pack, p); });
}

}  // namespace

void CudaOps::Renumber(Tensor ids, int32_t first, int32_t count) {
  Launch(stream(), RenumberIds, ThreadForEach(ids.elements()), ids.as<int32_t>(), ids.elements(),
         first, count);
}

void CudaOps::SummarizeLogits(Tensor summary, ConstTensor logits, ConstTensor targets) {
  WithPack(logits.dtype, logits.columns(), {logits.data}, [&]<typename P>(P) {
    Launch(stream(), Summarize<P>, BlocksSharing<WarpResults>(logits.rows()), summary.as<float>(),
           stray(), logits.as<P>(), targets.as<int32_t>(),
           static_cast<int>(logits.columns() / P::kWidth));
  });
}

void CudaOps::LossOfSummaries(Tensor losses, Tensor logits, ConstTensor summaries,
                              ConstTensor targets, ConstTensor scale) {
  WithPack(logits.dtype, logits.columns(), {logits.data}, [&]<typename P>(P) {
    Launch(stream(), JoinSummaries<P>, Grid{logits.rows()}, losses.as<float>(), logits.as<P>(),
           summaries.as<float>(), targets.as<int32_t>(), scale.as<float>(),
           static_cast<int>(summaries.shape[0]), static_cast<int>(logits.columns() / P::kWidth));
  });
}

}  // namespace stoker::kernels::cuda
