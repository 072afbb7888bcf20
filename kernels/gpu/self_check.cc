#include "kernels/gpu/self_check.h"

#include <array>

#include "kernels/gpu/trial.h"
#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

constexpr int64_t kTrialBytes = 4 << 20;

struct Sizes {
  int64_t rows() const { return sequences * length; }
  Shape Rows(int64_t columns) const { return {sequences, length, columns}; }
  Shape Attended() const { return {sequences, length, heads.query, heads.size}; }
  Shape Qkv() const { return {sequences, length, heads.query + 2 * heads.key_value, heads.size}; }

  Tensor Positions(Trial& t) const { return packed ? t.Positions({sequences, length}) : Tensor(); }

  int64_t sequences;
  int64_t length;
  int64_t channels;
  int64_t outputs;  // Of a linear layer, and the vocabulary.
  Heads heads;
  int64_t rank;  // Of an adapter.
  bool packed;   // Whether a sequence is several records.
};

// Kernels differ by whether rows are aligned, and by the size of a head.
constexpr std::array<Sizes, 4> kSizes = {{{2, 72, 64, 96, {2, 1, 64}, 8, true},
                                          {1, 136, 8, 16, {1, 1, 72}, 8, true},
                                          {1, 19, 37, 301, {2, 2, 70}, 3, false},
                                          {1, 8, 272, 16, {1, 1, kMaxHeadSize}, 32, false}}};

void TryDequantize(Trial& t, const Sizes& s) {
  for (const int bits : {8, 4}) {
    const Tensor y = t.Values({s.outputs, s.channels});
    t.ops().Dequantize(y, t.Codes(y.elements(), bits));
    t.Keep("Dequantize's y", y);
  }
}

void TryEmbed(Trial& t, const Sizes& s) {
  const Tensor y = t.Values(s.Rows(s.channels));
  const Tensor tokens = t.Integers({s.sequences, s.length}, 0, s.outputs - 1);
  const Tensor positions = s.Positions(t);
  const Tensor token_table = t.Values({s.outputs, s.channels});
  const Tensor position_table = t.Values({s.length, s.channels});
  t.ops().Embed(y, tokens, positions, token_table, position_table);
  t.Keep("Embed's y", y);

  const Tensor d_token_table = t.Fp32(token_table.shape);
  const Tensor d_position_table = t.Fp32(position_table.shape);
  t.ops().Zero(d_position_table);
  t.Keep("Zero's x", d_position_table);
  t.ops().EmbedBackward(d_token_table, d_position_table, t.Values(y.shape), tokens, positions);
  t.Keep("EmbedBackward's d_token_table", d_token_table);
  t.Keep("EmbedBackward's d_position_table", d_position_table);
}

void TryNorm(Trial& t, const Sizes& s) {
  for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
    const Tensor x = t.Values(s.Rows(s.channels), -1, 3);
    const Tensor y = t.Values(x.shape);
    const Tensor stats = t.Fp32({s.rows(), 2});
    const Weights weights = {t.Values({s.channels}), t.Values({s.channels})};
    t.ops().Norm(y, stats, x, weights, {kind, 1e-5F});
    t.Keep("Norm's y", y);
    t.Keep("Norm's stats", stats);

    const Tensor dx = t.Values(x.shape);
    const Gradients gradients = {t.Fp32({s.channels}), t.Fp32({s.channels})};
    t.ops().NormBackward(dx, gradients, t.Values(x.shape), dx, x, stats, weights, kind);
    t.Keep("NormBackward's dx", dx);
    t.Keep("NormBackward's weight gradient", gradients.weight);
    t.Keep("NormBackward's bias gradient", gradients.bias);
  }
}

void TryLinear(Trial& t, const Sizes& s) {
  const Tensor x = t.Values(s.Rows(s.channels));
  const Tensor y = t.Values(s.Rows(s.outputs));
  const Weights weights = {t.Values({s.outputs, s.channels}), t.Values({s.outputs}, -4, 4)};
  t.ops().Linear(y, x, weights, {});
  t.Keep("Linear's y", y);
  t.ops().Linear(y, x, weights, t.Values(y.shape, -4, 4));
  t.Keep("Linear's y with a residual", y);
  t.ops().Linear(y, x, {weights.weight}, y);
  t.Keep("Linear's y in place", y);

  const Tensor dx = t.Values(x.shape);
  const Gradients gradients = {t.Fp32(weights.weight.shape, -4, 4), t.Fp32({s.outputs}, -4, 4)};
  t.ops().LinearBackward(dx, gradients, t.Values(y.shape), x, weights);
  t.Keep("LinearBackward's dx", dx);
  t.Keep("LinearBackward's weight gradient", gradients.weight);
  t.Keep("LinearBackward's bias gradient", gradients.bias);
}

void TryAdapt(Trial& t, const Sizes& s) {
  const AdapterOptions options = {.first_column = s.rank, .scale = 0.5F};
  const Tensor x = t.Values(s.Rows(s.channels));
  const Tensor y = t.Values(s.Rows(s.outputs + 2 * options.first_column));
  const Tensor narrow = t.Values(s.Rows(s.rank));
  const LowRank<ConstTensor> weights = {t.Values({s.rank, s.channels}),
                                        t.Values({s.outputs, s.rank})};
  t.ops().Adapt(y, narrow, x, weights, options);
  t.Keep("Adapt's narrow", narrow);
  t.Keep("Adapt's y", y);

  const Tensor dx = t.Values(x.shape, -4, 4);
  const LowRank<Tensor> gradients = {t.Fp32(weights.a.shape, -4, 4),
                                     t.Fp32(weights.b.shape, -4, 4)};
  const Tensor scratch = t.Values(narrow.shape);
  t.ops().AdaptBackward(dx, gradients, scratch, t.Values(y.shape), narrow, x, weights, options);
  t.Keep("AdaptBackward's dx", dx);
  t.Keep("AdaptBackward's gradient of a", gradients.a);
  t.Keep("AdaptBackward's gradient of b", gradients.b);
}

void TryRotate(Trial& t, const Sizes& s) {
  const Tensor qkv = t.Values(s.Qkv());
  const Tensor rotations = t.Fp32({s.length, 2, s.heads.size / 2});
  t.ops().Rotate(qkv, rotations, s.heads);
  t.Keep("Rotate's qkv", qkv);
  t.ops().RotateBackward(qkv, rotations, s.heads);
  t.Keep("RotateBackward's d_qkv", qkv);
}

void TryAttention(Trial& t, const Sizes& s) {
  const Tensor qkv = t.Values(s.Qkv(), -2, 2);
  const Tensor y = t.Values(s.Attended());
  const Tensor log_sum_exp = t.Fp32({s.sequences, s.heads.query, s.length});
  const Tensor positions = s.Positions(t);
  t.ops().Attention(y, log_sum_exp, qkv, positions, s.heads);
  t.Keep("Attention's y", y);
  t.Keep("Attention's log_sum_exp", log_sum_exp);

  const Tensor d_qkv = t.Values(qkv.shape);
  const Tensor scratch = t.Fp32(log_sum_exp.shape);
  t.ops().AttentionBackward(d_qkv, scratch, t.Values(y.shape), y, log_sum_exp, qkv, positions,
                            s.heads);
  t.Keep("AttentionBackward's d_qkv", d_qkv);

  const Tensor cache = t.Values({s.length, 2 * s.heads.key_value, s.heads.size});
  constexpr int64_t kNew = 3;
  const Tensor new_y = y.View({1, kNew, s.heads.query, s.heads.size});
  t.ops().AttendCached(new_y, cache, qkv.View({1, kNew, qkv.shape[2], s.heads.size}),
                       s.length - kNew - 1, s.heads);
  t.Keep("AttendCached's y", new_y);
  t.Keep("AttendCached's cache", cache);
}

void TryActivate(Trial& t, const Sizes& s) {
  for (const Activation activation : {Activation::kGelu, Activation::kSwiGlu}) {
    const Tensor x =
        t.Values(s.Rows(s.channels * (activation == Activation::kGelu ? 1 : 2)), -4, 4);
    const Tensor y = t.Values(s.Rows(s.channels));
    t.ops().Activate(y, x, activation);
    t.Keep("Activate's y", y);
    const Tensor dx = t.Values(x.shape);
    t.ops().ActivateBackward(dx, t.Values(y.shape), x, activation);
    t.Keep("ActivateBackward's dx", dx);
  }
}

void TryLoss(Trial& t, const Sizes& s) {
  const Tensor x = t.Values(s.Rows(s.channels));
  const Tensor head = t.Values({s.outputs, s.channels}, -0.25F, 0.25F);
  const Tensor targets = t.Integers({s.sequences, s.length}, kNoTarget, 9);
  const Tensor losses = t.Fp32({s.rows()});
  const Tensor dx = t.Values(x.shape);
  const Tensor d_head = t.Fp32(head.shape);
  const Tensor scratch = t.Values({s.rows() * 2 / 3, s.outputs});
  t.ops().Loss(losses, dx, d_head, scratch, x, head, targets, t.Fp32({1}, 0.4F, 0.6F));
  t.Keep("Loss's losses", losses);
  t.Keep("Loss's dx", dx);
  t.Keep("Loss's d_head", d_head);
}

void TrySplitVocabulary(Trial& t, const Sizes& s) {
  const auto renumbered = [&](int32_t least) {
    const Tensor ids = t.Integers({s.sequences, s.length}, least, 9);
    t.ops().Renumber(ids, 3, 4);
    return ids;
  };
  const Tensor y = t.Values(s.Rows(s.channels));
  const Tensor tokens = renumbered(0);
  t.ops().Embed(y, tokens, {}, t.Values({s.outputs, s.channels}), {});
  t.Keep("Embed's y after Renumber", y);

  const Tensor targets = renumbered(kNoTarget);
  const Tensor logits = t.Values({s.rows(), s.outputs}, -4, 4);
  const Tensor summaries = t.Fp32({2, s.rows(), 2});
  const Tensor losses = t.Fp32({s.rows()});
  t.ops().SummarizeLogits(summaries.View({s.rows(), 2}), logits, targets);
  t.Keep("SummarizeLogits's summary", summaries);
  t.ops().LossOfSummaries(losses, logits, summaries, targets, t.Fp32({1}, 0.4F, 0.6F));
  t.Keep("LossOfSummaries's logits", logits);
  t.Keep("LossOfSummaries's losses", losses);
  t.ops().Add(losses, t.Fp32(losses.shape));
  t.Keep("Add's y", losses);
}

void TryAdamW(Trial& t, const Sizes& s) {
  const Shape shape = {s.outputs, s.channels};
  const Tensor gradient = t.Fp32(shape);
  const Tensor squared_norm = t.Fp32({1});
  t.ops().SumOfSquares(squared_norm, gradient);
  t.Keep("SumOfSquares's sum", squared_norm);

  const Tensor weights = t.Values(shape);
  const bool is_rounded = t.dtype() == DType::kBF16;
  const AdamWState state = {t.Fp32(shape), t.Fp32(shape), t.Fp32(shape, 0.1F, 1),
                            is_rounded ? weights : Tensor()};
  t.ops().AdamW(state, gradient, squared_norm,
                {.learning_rate = 0.5F,
                 .beta1 = 0.9F,
                 .beta2 = 0.95F,
                 .epsilon = 1e-8F,
                 .weight_decay = 0.1F,
                 .max_grad_norm = 20,
                 .step = 3,
                 .decayed = shape.elements() / 2 + 1});
  t.Keep("AdamW's weights", is_rounded ? state.rounded : state.master);
  t.Keep("AdamW's first moment", state.first_moment);
  t.Keep("AdamW's second moment", state.second_moment);
}

absl::Status CheckIn(DType dtype, Ops& gpu, Ops& cpu) {
  ASSIGN_OR_RETURN(Trial on_gpu, Trial::Create(gpu, dtype, kTrialBytes));
  ASSIGN_OR_RETURN(Trial on_cpu, Trial::Create(cpu, DType::kF32, kTrialBytes));
  for (const Sizes& sizes : kSizes) {
    for (const auto run : {TryDequantize, TryEmbed, TryNorm, TryLinear, TryAdapt, TryRotate,
                           TryAttention, TryActivate, TryLoss, TrySplitVocabulary, TryAdamW}) {
      run(on_gpu, sizes);
      run(on_cpu, sizes);
      ASSIGN_OR_RETURN(const auto found, on_gpu.Finish());
      ASSIGN_OR_RETURN(const auto wanted, on_cpu.Finish());
      RETURN_IF_ERROR(CompareResults(found, wanted, dtype, "the CPU"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfCheck(Ops& gpu, Ops& cpu) {
  absl::Status status = CheckIn(DType::kF32, gpu, cpu);
  if (status.ok() && gpu.info().has_bf16) status = CheckIn(DType::kBF16, gpu, cpu);
  return status.ok() ? status : Within(gpu.info().name + " failed its self-check", status);
}

}  // namespace stoker::kernels
