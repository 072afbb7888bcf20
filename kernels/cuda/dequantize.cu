#include <algorithm>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stoker::kernels::cuda {
namespace {

using Levels = Pack<float, kNormalFloats.size()>;

// The codes of a pack, which lies within one half of a quantized block.
template <typename P>
using Bytes = Pack<int8_t, P::kWidth>;

template <typename P>
__global__ void ScaleBytes(P* y, const Bytes<P>* codes, const float* scales, int64_t packs) {
  const int64_t p = ThreadInGrid();
  if (p >= packs) return;
  const Bytes<P> own = codes[p];
  const float scale = scales[p * P::kWidth / kQuantizedBlock];
  Floats<P> values;
  for (int i = 0; i < P::kWidth; ++i) values[i] = own[i] * scale;
  y[p] = Narrow<P>(values);
}

// So little is read for each pack that a thread takes several.
constexpr int kExpandedPacks = 4;

template <typename P>
__global__ void ScaleLevels(P* y, const Bytes<P>* codes, const float* scales, int64_t packs,
                            Levels normal_floats) {
  struct Coded {
    Bytes<P> pairs;
    float scale;
  };
  constexpr int kPacksAtOnce = kExpandedPacks * kThreads;
  constexpr int kHalf = kQuantizedBlock / 2 / P::kWidth;
  const int64_t first = int64_t{blockIdx.x} * kPacksAtOnce;
  const int count = packs - first < kPacksAtOnce ? packs - first : kPacksAtOnce;
  const Batch<kExpandedPacks, Coded> own(ShareInBlock(count), [=](int p) {
    const int64_t block = (first + p) / (2 * kHalf);
    return Coded{codes[block * kHalf + p % kHalf], scales[block]};
  });
  // Lanes that read different arguments take turns, but they read shared memory all at once.
  auto& levels = Shared<Levels>();
  if (threadIdx.x == 0) levels = normal_floats;
  __syncthreads();
  own.ForEach([&](Coded coded, int p, int) {
    const int shift = p / kHalf % 2 * 4;
    Floats<P> values;
    for (int i = 0; i < P::kWidth; ++i)
      values[i] = levels[coded.pairs[i] >> shift & 15] * coded.scale;
    y[first + p] = Narrow<P>(values);
  });
}

}  // namespace

void CudaOps::Dequantize(Tensor y, Quantized x) {
  Levels levels;
  std::copy(kNormalFloats.begin(), kNormalFloats.end(), levels.elements);
  WithPack(y.dtype, y.elements(), {y.data, x.codes.data}, [&]<typename P>(P) {
    const int64_t packs = y.elements() / P::kWidth;
    if (x.bits == 8) {
      Launch(stream(), ScaleBytes<P>, ThreadForEach(packs), y.as<P>(), x.codes.as<Bytes<P>>(),
             x.scales.as<float>(), packs);
    } else {
      Launch(stream(), ScaleLevels<P>,
             BlocksSharing<Levels>(CeilDiv(packs, kExpandedPacks * kThreads)), y.as<P>(),
             x.codes.as<Bytes<P>>(), x.scales.as<float>(), packs, levels);
    }
  });
}

}  // namespace stoker::kernels::cuda
