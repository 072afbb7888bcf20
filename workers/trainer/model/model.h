#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "workers/trainer/model/block.h"

namespace stoker::trainer {

// A decoder's forward and backward passes, over memory that the caller owns. Nothing here allocates
// or waits for the device after construction.
class Model {
 public:
  using Activations = plan::Activations<Tensor>;
  using Pass = plan::PassBuffers<Tensor>;

  // `weights` and `gradients` are flat, as plan::ListParameters lays them out; only Backward needs
  // the gradients. `rotations` has been through UploadRotations.
  Model(const plan::Decoder& decoder, ConstTensor weights, Tensor gradients, ConstTensor rotations);

  // From tokens [B, T] to a.normed. With `caches` [layers, positions, 2 KV, D], `tokens` is the one
  // token at `position`.
  void Forward(Ops& ops, ConstTensor tokens, const Activations& a, Tensor caches = {},
               int64_t position = 0) const;

  // Each of these follows Forward. `targets` and `losses` are [B, T].
  void Logits(Ops& ops, Tensor logits, const Activations& a) const;
  void Losses(Ops& ops, Tensor losses, ConstTensor targets, const Pass& pass) const;
  // Also adds the gradient of scale × Σ losses to the weights' gradients. As it goes, it calls
  // `settled` with the element from which on it is done with the matrices, and at the end with 0.
  void Backward(Ops& ops, Tensor losses, ConstTensor tokens, ConstTensor targets, float scale,
                const Pass& pass, absl::FunctionRef<void(int64_t)> settled) const;

 private:
  // What lies outside the blocks. A tied head is the token table again.
  template <typename T>
  struct Ends {
    T tokens, positions, head;
    kernels::Affine<T> final_norm;
  };

  plan::Decoder decoder_;
  ConstTensor rotations_;
  Ends<ConstTensor> weights_;
  Ends<Tensor> gradients_;
  std::vector<Block> blocks_;
  // Where each block's matrices start in the flat vector, and then an untied head.
  std::vector<int64_t> block_starts_;
};

// Fills in the cosines and sines of rotary positions, unless `rotations` is absent.
absl::Status UploadRotations(Ops& ops, Tensor rotations);

}  // namespace stoker::trainer
