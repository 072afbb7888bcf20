#include "workers/trainer/model/model.h"

#include <cmath>
#include <map>
#include <string>

namespace stoker::trainer {
namespace {

// The parameters within a flat vector, by name. One that the model lacks is absent.
template <typename T>
class Named {
 public:
  Named(const plan::ParameterTable& table, T flat) {
    if (!flat.present()) return;
    for (const auto& [name, shape, offset] : table.parameters) {
      views_[name] = shape.size() == 2 ? flat.View({shape[0], shape[1]}, offset)
                                       : flat.View({shape[0]}, offset);
    }
  }

  kernels::Affine<T> Layer(const std::string& name) {
    return {views_[name + ".weight"], views_[name + ".bias"]};
  }

  BlockParameters<T> Block(int64_t layer) {
    const std::string block = "blocks." + std::to_string(layer);
    return {Layer(block + ".attention_norm"), Layer(block + ".qkv"), Layer(block + ".out"),
            Layer(block + ".mlp_norm"),       Layer(block + ".up"),  Layer(block + ".down")};
  }

 private:
  std::map<std::string, T> views_;
};

// What block `layer` reads: the output of the one before it.
ConstTensor InputOf(const Model::Activations& a, int64_t layer) {
  return layer == 0 ? a.embedded : a.blocks[layer - 1].y;
}

}  // namespace

Model::Model(const plan::Decoder& decoder, ConstTensor weights, Tensor gradients,
             ConstTensor rotations)
    : decoder_(decoder), rotations_(rotations) {
  const plan::ParameterTable table = plan::ListParameters(decoder);
  Named named_weights(table, weights);
  Named named_gradients(table, gradients);
  const auto ends = [&]<typename T>(Named<T>& named) {
    return Ends<T>{.tokens = named.Layer("tokens").weight,
                   .positions = named.Layer("positions").weight,
                   .head = named.Layer(decoder.tied_head() ? "tokens" : "head").weight,
                   .final_norm = named.Layer("final_norm")};
  };
  weights_ = ends(named_weights);
  gradients_ = ends(named_gradients);
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    blocks_.emplace_back(decoder, named_weights.Block(layer), named_gradients.Block(layer));
  }
  for (const auto& [name, shape, offset] : table.parameters) {
    if (name.ends_with(".qkv.weight") || name == "head.weight") block_starts_.push_back(offset);
  }
}

void Model::Forward(Ops& ops, ConstTensor tokens, const Activations& a, Tensor caches,
                    int64_t position) const {
  const int64_t length = tokens.columns();
  Context context{.rotations = Slice(rotations_, position, length), .position = position};
  ops.Embed(a.embedded, tokens, weights_.tokens, Slice(weights_.positions, position, length));
  for (int64_t layer = 0; layer < decoder_.layers; ++layer) {
    if (const kernels::Shape& shape = caches.shape; caches.present()) {
      context.cache = Slice(caches, layer, 1).View({shape[1], shape[2], shape[3]});
    }
    blocks_[layer].Forward(ops, InputOf(a, layer), a.blocks[layer], context);
  }
  ops.Norm(a.normed, a.norm_stats, a.blocks.back().y, weights_.final_norm, NormOf(decoder_));
}

void Model::Logits(Ops& ops, Tensor logits, const Activations& a) const {
  ops.Linear(logits, a.normed, {.weight = weights_.head}, /*residual=*/{});
}

void Model::Losses(Ops& ops, Tensor losses, ConstTensor targets, const Pass& pass) const {
  ops.Loss(losses, /*dx=*/{}, /*d_head=*/{}, pass.logits, pass.activations.normed, weights_.head,
           targets, /*scale=*/0);
}

void Model::Backward(Ops& ops, Tensor losses, ConstTensor tokens, ConstTensor targets, float scale,
                     const Pass& pass, absl::FunctionRef<void(int64_t)> settled) const {
  const auto& [a, d, logits] = pass;
  ops.Loss(losses, d.branch, gradients_.head, logits, a.normed, weights_.head, targets, scale);
  // A tied head is the token table, whose gradient has more to come at the very end.
  if (!decoder_.tied_head()) settled(block_starts_.back());
  ops.NormBackward(d.stream, gradients_.final_norm, d.branch, /*d_residual=*/{}, a.blocks.back().y,
                   a.norm_stats, weights_.final_norm, NormOf(decoder_).kind);
  for (int64_t layer = decoder_.layers - 1; layer >= 0; --layer) {
    blocks_[layer].Backward(ops, InputOf(a, layer), a.blocks[layer], {.rotations = rotations_}, d);
    settled(block_starts_[layer]);
  }
  ops.EmbedBackward(gradients_.tokens, gradients_.positions, d.stream, tokens);
  settled(0);
}

absl::Status UploadRotations(Ops& ops, Tensor rotations) {
  if (!rotations.present()) return absl::OkStatus();
  const int64_t pairs = rotations.columns();
  std::vector<float> table(rotations.elements());
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency = std::pow(plan::Decoder::kRotaryBase, -1.0 * pair / pairs);
    for (int64_t position = 0; position < rotations.shape[0]; ++position) {
      table[2 * position * pairs + pair] = std::cos(position * frequency);
      table[(2 * position + 1) * pairs + pair] = std::sin(position * frequency);
    }
  }
  ops.Upload(rotations, table.data());
  return ops.Synchronize();
}

}  // namespace stoker::trainer
