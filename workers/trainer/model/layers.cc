#include "workers/trainer/model/layers.h"

namespace stoker::trainer {
namespace {

static_assert(plan::kElementsOfAScale == kernels::kQuantizedBlock);

template <typename T>
T ViewOf(T flat, const plan::Parameter& parameter, int64_t offset) {
  if (!flat.present()) return {};
  const std::vector<int64_t>& shape = parameter.shape;
  return shape.size() == 2 ? flat.View({shape[0], shape[1]}, offset)
                           : flat.View({shape[0]}, offset);
}

}  // namespace

Layers::Layers(const plan::Holding& holding, const ModelMemory& memory)
    : unpacked_(memory.frozen.unpacked),
      adapted_(plan::AdaptedProjectionsOf(holding.part.decoder)) {
  for (const plan::Held& held : holding.trained) {
    const plan::Parameter& own = held.own;
    weights_[own.name] = ViewOf(memory.trained, own, own.offset);
    // Peers sum the gradients of what they all have. Each has a term of an adapter's, but would
    // find the whole of a norm's.
    if (held.is_copy && !own.is_matrix() && holding.part.place.tensor > 0) continue;
    gradients_[own.name] = ViewOf(memory.gradients, own, own.offset);
  }
  if (const std::optional<plan::Lora>& lora = holding.part.decoder.lora) {
    scale_ = static_cast<float>(lora->scale());
    AddFrozen(holding.frozen, lora->base_bits, memory.frozen);
  }
}

void Layers::AddFrozen(const plan::FrozenLayout& layout, int bits,
                       const plan::FrozenBuffers<Tensor>& frozen) {
  for (const plan::Portion& portion : layout.portions) {
    const plan::Parameter& parameter = portion.own;
    if (!layout.IsQuantized(parameter.offset)) {
      weights_[parameter.name] =
          ViewOf(frozen.plain, parameter, layout.PlainOffset(parameter.offset));
      continue;
    }
    weights_[parameter.name] = ViewOf(unpacked_, parameter, 0);
    const int64_t block_bytes = kernels::kQuantizedBlock * bits / 8;
    const int64_t first = (parameter.offset - layout.first_quantized) / kernels::kQuantizedBlock;
    const int64_t blocks = CeilDiv(parameter.elements(), kernels::kQuantizedBlock);
    quantized_[parameter.name] = {Slice(frozen.codes, first * block_bytes, blocks * block_bytes),
                                  Slice(frozen.scales, first, blocks), bits};
  }
}

Layer Layers::Plain(const std::string& name) {
  return {.weights = {weights_[name + ".weight"], weights_[name + ".bias"]},
          .gradients = {gradients_[name + ".weight"], gradients_[name + ".bias"]}};
}

Linear Layers::LinearIn(const std::string& block, const std::string& name) {
  Linear linear{.layer = Plain(block + name)};
  if (const auto found = quantized_.find(block + name + ".weight"); found != quantized_.end()) {
    linear.quantized = found->second;
    linear.unpacked = unpacked_.View(linear.layer.weights.weight.shape);
  }
  for (size_t number = 0; number < adapted_.size(); ++number) {
    const plan::Projection& projection = adapted_[number];
    if (projection.layer != name) continue;
    const std::string a = block + projection.name + plan::kAdapterA;
    const std::string b = block + projection.name + plan::kAdapterB;
    linear.adapters.push_back({.weights = {weights_[a], weights_[b]},
                               .gradients = {gradients_[a], gradients_[b]},
                               .options = {.first_column = projection.first_row, .scale = scale_},
                               .number = number});
  }
  return linear;
}

}  // namespace stoker::trainer
