// Times each operation alone on the GPU. scripts/gpu-check runs it.

#include <cstdlib>
#include <functional>
#include <tuple>

#include "absl/time/clock.h"
#include "kernels/device/device.h"
#include "kernels/gpu/trial.h"
#include "libs/base/command_line.h"
#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

constexpr int kHeadSize = 64;

struct Model {
  int64_t batch;
  int64_t length;
  int64_t channels;
  int64_t vocabulary;

  int64_t rows() const { return batch * length; }
};

// What the GPU does at its best, as the first operation of that kind measures it.
struct Ceiling {
  const char* unit;
  double rate = 0;
};
Ceiling bandwidth = {"GB/s"};
Ceiling matrix_rate = {"TFLOP/s"};

// The least that an operation must move or compute.
struct Work {
  double amount;
  Ceiling& ceiling;
};
Work Bytes(double bytes) { return {bytes / 1e9, bandwidth}; }
Work Flops(double flops) { return {flops / 1e12, matrix_rate}; }

// After a warm-up, queues twice as many calls each time until they last long enough to time.
void Time(Ops& ops, const char* name, Work work, const std::function<void()>& call) {
  const auto seconds_of = [&](int calls) {
    const absl::Time start = absl::Now();
    for (int i = 0; i < calls; ++i) call();
    if (const absl::Status status = ops.Synchronize(); !status.ok()) {
      std::exit(ExitCodeOf(Within(name, status)));
    }
    return absl::ToDoubleSeconds(absl::Now() - start);
  };
  seconds_of(1);
  int calls = 1;
  double seconds = seconds_of(calls);
  while (seconds < 0.1) seconds = seconds_of(calls *= 2);
  const double rate = work.amount * calls / seconds;
  if (work.ceiling.rate == 0) work.ceiling.rate = rate;
  fmt::print("  {:20}{:12.1f} µs{:10.1f} {:8}{:5.0f}%\n", name, 1e6 * seconds / calls, rate,
             work.ceiling.unit, 100 * rate / work.ceiling.rate);
}

void TimeCeilings(Trial& t, const Model& m) {
  const int64_t side = 12 * m.channels;
  const Tensor a = t.Values({side, side});
  const Tensor b = t.Values(a.shape);
  const Tensor c = t.Values(a.shape);
  Time(t.ops(), "copy", Bytes(2 * a.bytes()), [&] { t.ops().Convert(c, a); });
  Time(t.ops(), "square product", Flops(2.0 * side * a.elements()),
       [&] { t.ops().Linear(c, a, {b}, {}); });
}

void TimeMemoryBound(Trial& t, const Model& m) {
  Ops& ops = t.ops();
  const Tensor up = t.Values({m.batch, m.length, 4 * m.channels});
  const Tensor hidden = t.Values(up.shape);
  const Tensor d_up = t.Values(up.shape);
  const Tensor gated = hidden.View({m.rows(), 2 * m.channels});
  const int64_t wide = up.bytes();
  Time(ops, "GELU", Bytes(2 * wide), [&] { ops.Activate(hidden, up, Activation::kGelu); });
  Time(ops, "GELU backward", Bytes(3 * wide),
       [&] { ops.ActivateBackward(d_up, hidden, up, Activation::kGelu); });
  Time(ops, "SwiGLU", Bytes(1.5 * wide), [&] { ops.Activate(gated, up, Activation::kSwiGlu); });
  Time(ops, "SwiGLU backward", Bytes(2.5 * wide),
       [&] { ops.ActivateBackward(d_up, gated, up, Activation::kSwiGlu); });

  const Shape shape = {m.batch, m.length, m.channels};
  const auto [x, y, dx] = std::tuple(up.View(shape), hidden.View(shape), d_up.View(shape));
  const Tensor stats = t.Fp32({m.rows(), 2});
  const Weights weights = {t.Values({m.channels}), t.Values({m.channels})};
  const Gradients gradients = {t.Fp32({m.channels}), t.Fp32({m.channels})};
  Time(ops, "norm", Bytes(2 * x.bytes()), [&] {
    ops.Norm(y, stats, x, weights, {NormKind::kLayer, 1e-5F});
  });
  Time(ops, "norm backward", Bytes(4 * x.bytes()),
       [&] { ops.NormBackward(dx, gradients, y, dx, x, stats, weights, NormKind::kLayer); });

  const Tensor tokens = t.Integers({m.batch, m.length}, 0, m.vocabulary - 1);
  const Tensor table = t.Values({m.vocabulary, m.channels});
  const Tensor gradient = t.Fp32(table.shape);
  Time(ops, "embed", Bytes(2 * x.bytes()), [&] { ops.Embed(y, tokens, {}, table, {}); });
  Time(ops, "embed backward", Bytes(x.bytes() + 8 * x.elements()),
       [&] { ops.EmbedBackward(gradient, {}, y, tokens, {}); });

  const Quantized codes = t.Codes(table.elements(), 4);
  Time(ops, "dequantize", Bytes(table.bytes() + codes.codes.bytes()),
       [&] { ops.Dequantize(table, codes); });

  const Tensor squared_norm = t.Fp32({1});
  const AdamWState state = {t.Fp32(table.shape), t.Fp32(table.shape), t.Fp32(table.shape, 0, 1),
                            t.dtype() == DType::kBF16 ? table : Tensor()};
  Time(ops, "sum of squares", Bytes(gradient.bytes()),
       [&] { ops.SumOfSquares(squared_norm, gradient); });
  Time(ops, "AdamW", Bytes(7 * gradient.bytes() + state.rounded.bytes()), [&] {
    ops.AdamW(state, gradient, squared_norm, {6e-4F, 0.9F, 0.95F, 1e-8F, 0.1F, 0, 1});
  });
}

void TimeAttention(Trial& t, const Model& m) {
  Ops& ops = t.ops();
  const int count = m.channels / kHeadSize;
  const Heads heads = {count, count, kHeadSize};
  const Tensor qkv = t.Values({m.batch, m.length, 3 * count, kHeadSize});
  const Tensor d_qkv = t.Values(qkv.shape);
  const Tensor y = t.Values({m.batch, m.length, count, kHeadSize});
  const Tensor dy = t.Values(y.shape);
  const Tensor log_sum_exp = t.Fp32({m.batch, count, m.length});
  const Tensor scratch = t.Fp32(log_sum_exp.shape);
  const Tensor rotations = t.Fp32({m.length, 2, kHeadSize / 2}, -0.7F, 0.7F);
  const Tensor cache = d_qkv.View({m.length, 2 * count, kHeadSize});
  Time(ops, "rotate", Bytes(4 * y.bytes()), [&] { ops.Rotate(d_qkv, rotations, heads); });
  Time(ops, "attend cached", Bytes(cache.bytes()), [&] {
    ops.AttendCached(y.View({1, 1, count, kHeadSize}), cache,
                     qkv.View({1, 1, 3 * count, kHeadSize}), m.length - 1, heads);
  });
  // The causal half of two products forward, and of four backward.
  const double flops = 2.0 * y.elements() * m.length;
  Time(ops, "attention", Flops(flops), [&] { ops.Attention(y, log_sum_exp, qkv, {}, heads); });
  Time(ops, "attention backward", Flops(2 * flops),
       [&] { ops.AttentionBackward(d_qkv, scratch, dy, y, log_sum_exp, qkv, {}, heads); });
  // Positions keep the work from cuDNN. Each sequence is one record, so the work is the same.
  const Tensor positions = t.Positions({m.batch, m.length}, /*share_of_starts=*/0);
  Time(ops, "on records", Flops(flops),
       [&] { ops.Attention(y, log_sum_exp, qkv, positions, heads); });
  Time(ops, "on records, backward", Flops(2 * flops),
       [&] { ops.AttentionBackward(d_qkv, scratch, dy, y, log_sum_exp, qkv, positions, heads); });
}

void TimeProducts(Trial& t, const Model& m) {
  Ops& ops = t.ops();
  const Tensor x = t.Values({m.rows(), m.channels});
  const Tensor dx = t.Values(x.shape);
  const Tensor y = t.Values({m.rows(), 4 * m.channels});
  const Weights weights = {t.Values({y.columns(), m.channels}), t.Values({y.columns()})};
  const Gradients gradients = {t.Fp32(weights.weight.shape), t.Fp32(weights.bias.shape)};
  const double flops = 2.0 * y.elements() * m.channels;
  Time(ops, "linear", Flops(flops), [&] { ops.Linear(y, x, weights, {}); });
  Time(ops, "linear backward", Flops(2 * flops),
       [&] { ops.LinearBackward(dx, gradients, y, x, weights); });

  constexpr int64_t kRank = 8;
  const Tensor narrow = t.Values({m.rows(), kRank});
  const Tensor scratch = t.Values(narrow.shape);
  const LowRank<ConstTensor> adapter = {t.Values({kRank, m.channels}),
                                        t.Values({y.columns(), kRank})};
  const LowRank<Tensor> d_adapter = {t.Fp32(adapter.a.shape), t.Fp32(adapter.b.shape)};
  Time(ops, "adapter", Bytes(x.bytes() + 2 * y.bytes()), [&] {
    ops.Adapt(y, narrow, x, adapter, {0, 1});
  });
  Time(ops, "adapter backward", Bytes(3 * x.bytes() + y.bytes()), [&] {
    ops.AdaptBackward(dx, d_adapter, scratch, y, narrow, x, adapter, {0, 1});
  });

  const Tensor head = t.Values({m.vocabulary, m.channels}, -0.05F, 0.05F);
  const Tensor d_head = t.Fp32(head.shape);
  const Tensor targets = t.Integers({m.rows()}, 0, m.vocabulary - 1);
  const Tensor losses = t.Fp32({m.rows()});
  const Tensor scale = t.Fp32({1});
  const Tensor logits = t.Values({4 * m.length, m.vocabulary});
  Time(ops, "loss and gradients", Flops(6.0 * m.rows() * head.elements()),
       [&] { ops.Loss(losses, dx, d_head, logits, x, head, targets, scale); });
  // With so few channels, what is left is to write the logits and their gradient, and read both.
  const auto thin = [](Tensor wide) { return wide.View({wide.rows(), 8}); };
  Time(ops, "loss of 8 channels", Bytes(4.0 * m.rows() * m.vocabulary * SizeOf(t.dtype())),
       [&] { ops.Loss(losses, thin(dx), {}, logits, thin(x), thin(head), targets, scale); });
}

absl::Status TimeAll(const Model& m) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ops> ops, OpenDevice(DeviceChoice::kCuda, 1));
  const DType dtype = ops->info().has_bf16 ? DType::kBF16 : DType::kF32;
  fmt::print(
      "{}, in {}: {} sequences of {} tokens, {} channels, a vocabulary of {}\n"
      "The last column is the share of the copy's bandwidth, or of the square product's rate.\n",
      ops->info().name, dtype == DType::kBF16 ? "bf16" : "fp32", m.batch, m.length, m.channels,
      m.vocabulary);
  ops->TakeShortcuts({dtype, /*deterministic=*/false});
  const int64_t floats =
      std::max(864 * m.channels * m.channels,
               28 * m.rows() * m.channels + m.vocabulary * (7 * m.channels + 4 * m.length));
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(*ops, dtype, 4 * floats + (1 << 20)));
  for (const auto time : {TimeCeilings, TimeMemoryBound, TimeAttention, TimeProducts}) {
    time(trial, m);
    RETURN_IF_ERROR(trial.Finish());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace stoker::kernels

int main(int argc, char** argv) {
  using stoker::kernels::Model;
  constexpr Model kGpt2 = {32, 1024, 768, 50257};
  constexpr Model kTiny = {2, 64, 64, 256};
  bool tiny = false;
  stoker::Program program("cuda_kernel_times", "Times each operation at GPT-2 124M's sizes.",
                          "cuda_kernel_times");
  program.Flag("--tiny", tiny, "Use sizes that suit the emulator").Action([&] {
    return stoker::ExitCodeOf(stoker::kernels::TimeAll(tiny ? kTiny : kGpt2));
  });
  return program.Run(argc, argv);
}
