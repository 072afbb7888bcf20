#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stoker::kernels::cuda {
namespace {

template <typename P>
__global__ void AddBias(P* y, const P* residual, const P* bias, int64_t all_packs, int64_t packs) {
  const int64_t i = ThreadInGrid();
  if (i < all_packs)
    y[i] = Narrow<P>(Plus(Widen(LoadOptional(residual, i)), Widen(bias[i % packs])));
}

}  // namespace

void CudaOps::Linear(Tensor y, ConstTensor x, Weights weights, ConstTensor residual) {
  Product product = {y, AsIs(x), Transposed(weights.weight), residual, weights.bias};
  if (weights.bias.present() && !resources_.multiplier.CanAddBias(product)) {
    WithPack(y.dtype, y.columns(), {y.data, residual.data, weights.bias.data}, [&]<typename P>(P) {
      const int64_t all_packs = y.elements() / P::kWidth;
      Launch(stream(), AddBias<P>, ThreadForEach(all_packs), y.as<P>(), residual.as<P>(),
             weights.bias.as<P>(), all_packs, y.columns() / P::kWidth);
    });
    product.addend = y;
    product.bias = {};
  }
  Multiply(product);
}

void CudaOps::LinearBackward(Tensor dx, Gradients gradients, ConstTensor dy, ConstTensor x,
                             Weights weights) {
  if (gradients.weight.present()) {
    Multiply({gradients.weight, Transposed(dy), AsIs(x), /*addend=*/gradients.weight});
  }
  if (gradients.bias.present()) AddColumnSums(gradients.bias, dy);
  Multiply({dx, AsIs(dy), AsIs(weights.weight)});
}

}  // namespace stoker::kernels::cuda
