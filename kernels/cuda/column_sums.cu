#include <algorithm>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stoker::kernels::cuda {
namespace {

constexpr int64_t kMostSlices = 256;
constexpr int64_t kFewestRowsInSlice = 64;
// The slices' sums are few, so only strips as narrow as a sector of memory make enough blocks.
constexpr int kFloatsOfSector = 8;

template <typename P>
struct ThreadSums {
  Floats<P> of_thread[kThreads];
};

// Rows are dealt into slices, and a block sums kStrip packs of one slice's rows into that slice's
// row of `sums`. One slice alone is the whole sum, which is added to what is there.
template <typename P, int kStrip>
__global__ void SumSlices(Floats<P>* sums, const P* x, int rows, int64_t packs, int slices) {
  constexpr int kRowsAtOnce = kThreads / kStrip;
  const int64_t strips = CeilDiv(packs, kStrip);
  const int slice = blockIdx.x / strips;
  const int64_t p = blockIdx.x % strips * kStrip + threadIdx.x % kStrip;
  const int first_row = slice * kRowsAtOnce + threadIdx.x / kStrip;
  Floats<P> sum = {};
  ForEachLoaded<8>(
      {first_row, slices * kRowsAtOnce, p < packs ? rows : 0},
      [=](int row) { return x[row * packs + p]; },
      [&](P term, int) { sum = Plus(sum, Widen(term)); });
  auto& shared = Shared<ThreadSums<P>>();
  shared.of_thread[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= kStrip || p >= packs) return;
  for (int i = 1; i < kRowsAtOnce; ++i) sum = Plus(sum, shared.of_thread[i * kStrip + threadIdx.x]);
  sums[slice * packs + p] = slices == 1 ? Plus(sums[p], sum) : sum;
}

template <typename P, int kStrip>
void LaunchSlices(Stream& stream, Tensor sums, int slices, ConstTensor x) {
  const int64_t packs = x.columns() / P::kWidth;
  Launch(stream, SumSlices<P, kStrip>,
         BlocksSharing<ThreadSums<P>>(slices * CeilDiv(packs, kStrip)), sums.as<Floats<P>>(),
         x.as<P>(), static_cast<int>(x.rows()), packs, slices);
}

}  // namespace

void CudaOps::AddColumnSums(Tensor sums, ConstTensor x) {
  const int slices = std::clamp<int64_t>(
      std::min(x.rows() / kFewestRowsInSlice, Workspace::kBytes / sums.bytes()), 1, kMostSlices);
  const Tensor of_slices =
      slices == 1 ? sums : Tensor{workspace(), DType::kF32, {slices, x.columns()}};
  WithPack(x.dtype, x.columns(), {of_slices.data, x.data},
           [&]<typename P>(P) { LaunchSlices<P, kLanes>(stream(), of_slices, slices, x); });
  if (slices > 1) AddSumsOfSlices(sums, of_slices);
}

void CudaOps::AddSumsOfSlices(Tensor sums, ConstTensor of_slices) {
  LaunchSlices<Pack<float, 1>, kFloatsOfSector>(stream(), sums, 1, of_slices);
}

}  // namespace stoker::kernels::cuda
