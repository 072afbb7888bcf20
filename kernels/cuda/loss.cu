#include <algorithm>

#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/softmax.cuh"

namespace stoker::kernels::cuda {
namespace {

// As many as leave registers for two blocks, so that one computes while the other loads.
constexpr int kHeldLogitPacks = 20;

// A block takes a row of logits, writes its loss, and if asked replaces it with its gradient.
// A row's last pack may reach past the vocabulary.
template <typename P>
__global__ void __launch_bounds__(kThreads, 2)
    CrossEntropy(float* losses, P* all_logits, Stray* stray, const int32_t* targets, int vocabulary,
                 int packs, const float* scale) {
  const bool wants_gradient = scale != nullptr;
  const int64_t row = blockIdx.x;
  P* logits = all_logits + row * packs;
  const int target = targets[row];
  if (target < 0 || target >= vocabulary) {
    if (target != kNoTarget) *stray = Stray::kToken;
    if (threadIdx.x == 0) losses[row] = 0;
    for (int p = threadIdx.x; p < packs && wants_gradient; p += kThreads) {
      logits[p] = Narrow<P>({});
    }
    return;
  }
  // Read before the reductions' barriers, since another thread overwrites it after them.
  const float target_logit = LogitAt(logits, target);
  // The thread that will read the padding makes it count for nothing.
  if (const int last = packs - 1; static_cast<int>(threadIdx.x) == last % kThreads) {
    Floats<P> values = Widen(logits[last]);
    for (int i = 0; i < P::kWidth; ++i) {
      if (last * P::kWidth + i >= vocabulary) values[i] = -INFINITY;
    }
    logits[last] = Narrow<P>(values);
  }
  const auto own = Hold<kHeldLogitPacks, kLogitPacksAtOnce>(ShareInBlock(packs),
                                                            [=](int p) { return logits[p]; });
  Exponentials exponentials;
  own.ForEach([&](P pack, int, int) { exponentials.Add(pack); });
  exponentials = exponentials.OfBlock();
  if (threadIdx.x == 0) losses[row] = logf(exponentials.sum) + (exponentials.max - target_logit);
  if (!wants_gradient) return;

  const LogitGradient gradient(exponentials, target, *scale);
  own.ForEach([&](P pack, int p, int) { logits[p] = gradient.Of(pack, p); });
}

}  // namespace

void CudaOps::Loss(Tensor losses, Tensor dx, Tensor d_head, Tensor scratch, ConstTensor x,
                   ConstTensor head, ConstTensor targets, ConstTensor scale) {
  const int64_t vocabulary = head.rows();
  const int64_t channels = head.columns();
  // Rows that start on 16 bytes admit cuBLASLt's fastest kernels, and wide accesses here.
  const int64_t pack = kWidestAccess / SizeOf(scratch.dtype);
  const int64_t padded = CeilDiv(vocabulary, pack) * pack;
  const bool can_pad = padded <= scratch.elements() && AdmitPacks<float>(0, {scratch.data});
  const int64_t stride = can_pad ? padded : vocabulary;
  const int64_t at_once = CeilDiv(x.rows(), CeilDiv(x.rows(), scratch.elements() / stride));
  const float* const wanted_scale = dx.present() || d_head.present() ? scale.as<float>() : nullptr;
  for (int64_t first = 0; first < x.rows(); first += at_once) {
    const int64_t rows = std::min(at_once, x.rows() - first);
    const ConstTensor inputs = x.View({rows, channels}, first * channels);
    const Tensor logits = scratch.View({rows, vocabulary});
    Multiply({.result = logits, .left = AsIs(inputs), .right = Transposed(head), .stride = stride});
    WithPack(logits.dtype, stride, {logits.data}, [&]<typename P>(P) {
      Launch(stream(), CrossEntropy<P>, BlocksSharing<WarpResults>(rows),
             losses.as<float>() + first, logits.as<P>(), stray(), targets.as<int32_t>() + first,
             static_cast<int>(vocabulary), static_cast<int>(stride / P::kWidth), wanted_scale);
    });
    const ConstTensor d_logits = logits;
    if (d_head.present()) {
      Multiply({d_head, Transposed(d_logits, stride), AsIs(inputs), /*addend=*/d_head});
    }
    if (dx.present()) {
      Multiply({dx.View({rows, channels}, first * channels), AsIs(d_logits, stride), AsIs(head)});
    }
  }
}

}  // namespace stoker::kernels::cuda
