#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stoker::kernels::cuda {
namespace {

// A function's value and its derivative at one point.
struct Tangent {
  float value;
  float slope;
};

__device__ float Sigmoid(float x) { return FastInverse(1 + FastExp(-x)); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and loses nothing in the negative tail.
__device__ Tangent Gelu(float x) {
  constexpr float kScale = 1.5957691216057308F;  // 2 √(2 / π)
  constexpr float kCubic = 0.044715F;
  const float s = Sigmoid(kScale * x * (1 + kCubic * x * x));
  return {x * s, s + x * s * (1 - s) * kScale * (1 + 3 * kCubic * x * x)};
}

__device__ Tangent Silu(float x) {
  const float s = Sigmoid(x);
  return {x * s, s + x * s * (1 - s)};
}

// A thread takes a pack of y. A row of y has `packs` of them, and a row of gated x twice as many.
__device__ int64_t GateIndex(int64_t index, int64_t packs) { return index + index / packs * packs; }

template <typename P>
__global__ void ActivatePacks(P* y, const P* x, int64_t all_packs, int64_t packs,
                              Activation activation) {
  const int64_t index = ThreadInGrid();
  if (index >= all_packs) return;
  Floats<P> output;
  if (activation == Activation::kGelu) {
    const Floats<P> input = Widen(x[index]);
    for (int i = 0; i < P::kWidth; ++i) output[i] = Gelu(input[i]).value;
  } else {
    const int64_t at = GateIndex(index, packs);
    const Floats<P> gate = Widen(x[at]);
    const Floats<P> up = Widen(x[at + packs]);
    for (int i = 0; i < P::kWidth; ++i) output[i] = Silu(gate[i]).value * up[i];
  }
  y[index] = Narrow<P>(output);
}

template <typename P>
__global__ void ActivatePacksBackward(P* dx, const P* dy, const P* x, int64_t all_packs,
                                      int64_t packs, Activation activation) {
  const int64_t index = ThreadInGrid();
  if (index >= all_packs) return;
  Floats<P> gradient = Widen(dy[index]);
  if (activation == Activation::kGelu) {
    const Floats<P> input = Widen(x[index]);
    for (int i = 0; i < P::kWidth; ++i) gradient[i] *= Gelu(input[i]).slope;
    dx[index] = Narrow<P>(gradient);
    return;
  }
  const int64_t at = GateIndex(index, packs);
  const Floats<P> gate = Widen(x[at]);
  const Floats<P> up = Widen(x[at + packs]);
  Floats<P> d_gate;
  Floats<P> d_up;
  for (int i = 0; i < P::kWidth; ++i) {
    const Tangent silu = Silu(gate[i]);
    d_gate[i] = gradient[i] * up[i] * silu.slope;
    d_up[i] = gradient[i] * silu.value;
  }
  dx[at] = Narrow<P>(d_gate);
  dx[at + packs] = Narrow<P>(d_up);
}

}  // namespace

void CudaOps::Activate(Tensor y, ConstTensor x, Activation activation) {
  WithPack(y.dtype, y.columns(), {y.data, x.data}, [&]<typename P>(P) {
    const int64_t all_packs = y.elements() / P::kWidth;
    Launch(stream(), ActivatePacks<P>, ThreadForEach(all_packs), y.as<P>(), x.as<P>(), all_packs,
           y.columns() / P::kWidth, activation);
  });
}

void CudaOps::ActivateBackward(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation) {
  WithPack(dy.dtype, dy.columns(), {dx.data, dy.data, x.data}, [&]<typename P>(P) {
    const int64_t all_packs = dy.elements() / P::kWidth;
    Launch(stream(), ActivatePacksBackward<P>, ThreadForEach(all_packs), dx.as<P>(), dy.as<P>(),
           x.as<P>(), all_packs, dy.columns() / P::kWidth, activation);
  });
}

}  // namespace stoker::kernels::cuda
