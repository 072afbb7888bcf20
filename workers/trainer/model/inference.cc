#include "workers/trainer/model/inference.h"

#include <numeric>

#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::trainer {

using plan::Element;

template <typename Allocator>
Inference::Buffers<typename Allocator::Buffer> Inference::LayOut(Allocator& arena,
                                                                 const plan::Decoder& decoder,
                                                                 Limits limits, bool on_gpu) {
  const auto [sequences, length, cached] = limits;
  const auto each_token = [&](Element type) {
    return arena.Take(type, {limits.sequences, limits.length});
  };
  const int64_t logit_rows =
      cached > 0 ? 1 : plan::LogitRows(decoder.vocab_size, sequences * length, on_gpu);
  return {.weights = arena.Take(Element::kF32, {plan::ListWeights(decoder).elements}),
          .rotations = plan::LayOutRotations(arena, decoder, std::max(length, cached)),
          .tokens = each_token(Element::kI32),
          .positions = each_token(Element::kI32),
          .targets = each_token(Element::kI32),
          .losses = each_token(Element::kF32),
          .logits = arena.Take(Element::kF32, {logit_rows, decoder.vocab_size}),
          .caches = cached == 0
                        ? typename Allocator::Buffer{}
                        : arena.Take(Element::kF32, {decoder.layers, cached, 2 * decoder.kv_heads,
                                                     decoder.head_size})};
}

absl::StatusOr<Inference> Inference::Create(Ops& ops, const plan::Decoder& decoder,
                                            const FlatReader& weights, Limits limits) {
  const kernels::DeviceInfo& device = ops.info();
  plan::Cursor size;
  LayOut(size, decoder, limits, device.is_gpu);
  plan::LayOutActivations(size, decoder, Element::kF32, limits.sequences, limits.length,
                          plan::Kept::kNothing);
  if (device.free_bytes > 0 && size.bytes() > device.free_bytes) {
    return Refused("the model needs {} of memory in fp32, and {} has {} free",
                   FormatBytes(size.bytes()), device.name, FormatBytes(device.free_bytes));
  }
  ASSIGN_OR_RETURN(kernels::Memory memory, ops.Allocate(size.bytes()));
  Inference inference(ops, decoder, limits, std::move(memory));
  RETURN_IF_ERROR(UploadRotations(ops, inference.buffers_.rotations, decoder.frequencies));
  RETURN_IF_ERROR(UploadFlat(ops, inference.buffers_.weights, weights));
  return inference;
}

Inference::Inference(Ops& ops, const plan::Decoder& decoder, Limits limits, kernels::Memory memory)
    : ops_(&ops),
      decoder_(decoder),
      limits_(limits),
      memory_(std::move(memory)),
      rest_(memory_.get()),
      buffers_(LayOut(rest_, decoder, limits, ops.info().is_gpu)),
      model_(plan::HoldingOf(decoder),
             {.trained = buffers_.weights, .rotations = buffers_.rotations}) {}

Tensor Inference::Upload(Tensor buffer, std::span<const int32_t> values, int64_t length) {
  if (values.empty()) return {};
  const Tensor filled = buffer.View({std::ssize(values) / length, length});
  ops_->Upload(filled, values.data());
  return filled;
}

Model::Activations Inference::Forward(const Sequences& input, Tensor caches, int64_t position) {
  Carver arena = rest_;
  Model::Activations a =
      plan::LayOutActivations(arena, decoder_, Element::kF32, input.tokens.rows(),
                              input.tokens.columns(), plan::Kept::kNothing);
  model_.Forward(*ops_, input, a, caches, position);
  return a;
}

absl::StatusOr<double> Inference::Loss(std::span<const int32_t> tokens,
                                       std::span<const int32_t> positions,
                                       std::span<const int32_t> targets) {
  const Sequences input{.tokens = Upload(buffers_.tokens, tokens, limits_.length),
                        .positions = Upload(buffers_.positions, positions, limits_.length),
                        .targets = Upload(buffers_.targets, targets, limits_.length)};
  const Tensor losses = buffers_.losses.View(input.tokens.shape);
  model_.Losses(*ops_, losses, input, Forward(input).normed, {.logits = buffers_.logits});
  results_.resize(losses.elements());
  ops_->Download(results_.data(), losses);
  RETURN_IF_ERROR(ops_->Synchronize());
  return std::accumulate(results_.begin(), results_.end(), 0.0);
}

absl::StatusOr<std::span<const float>> Inference::Next(std::span<const int32_t> text) {
  if (std::ssize(text) - first_ > limits_.cached_positions) {
    first_ = end_ = std::ssize(text) - CeilDiv(limits_.cached_positions, 2);
  }
  Tensor last_row;
  while (end_ < std::ssize(text)) {
    const int64_t count = std::min(limits_.length, std::ssize(text) - end_);
    const Tensor tokens = Upload(buffers_.tokens, text.subspan(end_, count), count);
    const Tensor normed = Forward({.tokens = tokens}, buffers_.caches, end_ - first_).normed;
    last_row = normed.View({1, normed.columns()}, (count - 1) * normed.columns());
    end_ += count;
  }
  model_.Logits(*ops_, buffers_.logits, last_row);
  results_.resize(decoder_.vocab_size);
  ops_->Download(results_.data(), buffers_.logits);
  RETURN_IF_ERROR(ops_->Synchronize());
  return results_;
}

}  // namespace stoker::trainer
