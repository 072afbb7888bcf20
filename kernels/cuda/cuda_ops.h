#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "kernels/cuda/fast_attention.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/phase_clock.h"
#include "kernels/cuda/stream.h"
#include "kernels/ops.h"

namespace stoker::kernels::cuda {

// An index that a kernel has found out of range, and skipped.
enum class Stray : uint8_t { kNone, kToken, kPosition };

// What the operations hold on the GPU.
struct Resources {
  static absl::StatusOr<Resources> Acquire();

  Stream stream;
  Stream behind;  // For ReadBehind.
  Stream ahead;   // For UploadAhead.
  Event uploaded;
  Workspace workspace;
  Multiplier multiplier;
  Memory stray;  // A Stray in pinned memory, for kernels to set.
};

// The operations on one GPU. Each is defined in the file of its name, below its kernels.
class CudaOps final : public Ops {
 public:
  CudaOps(int ordinal, DeviceInfo info, Resources resources);
  ~CudaOps() override;

  const DeviceInfo& info() const override { return info_; }
  absl::Status Synchronize() override;
  void TakeShortcuts(ShortcutOptions options) override;
  std::unique_ptr<Routine> NewRoutine() override;
  void Enter(Phase phase) override { clock_.Change(stream(), phase); }
  PhaseSeconds TakePhaseSeconds() override { return clock_.Take(stream()); }
  absl::StatusOr<std::unique_ptr<Channel>> Connect(Group& group,
                                                   std::span<const int> members) override;

  absl::StatusOr<Memory> Allocate(int64_t bytes) override;
  absl::StatusOr<Memory> AllocateHost(int64_t bytes) override;
  void Upload(Tensor to, const void* host) override;
  void Download(void* host, ConstTensor from) override;
  void UploadAhead(Tensor to, const void* host) override;
  absl::Status ReadBehind(void* host, ConstTensor from) override;
  void Zero(Tensor x) override;
  void Convert(Tensor y, ConstTensor x) override;
  void Add(Tensor y, ConstTensor x) override;
  void Dequantize(Tensor y, Quantized x) override;

  void Embed(Tensor y, ConstTensor tokens, ConstTensor positions, ConstTensor token_table,
             ConstTensor position_table) override;
  void EmbedBackward(Tensor d_token_table, Tensor d_position_table, ConstTensor dy,
                     ConstTensor tokens, ConstTensor positions) override;
  void Norm(Tensor y, Tensor stats, ConstTensor x, Weights weights, NormOptions options) override;
  void NormBackward(Tensor dx, Gradients gradients, ConstTensor dy, ConstTensor d_residual,
                    ConstTensor x, ConstTensor stats, Weights weights, NormKind kind) override;
  void Linear(Tensor y, ConstTensor x, Weights weights, ConstTensor residual) override;
  void LinearBackward(Tensor dx, Gradients gradients, ConstTensor dy, ConstTensor x,
                      Weights weights) override;
  void Adapt(Tensor y, Tensor narrow, ConstTensor x, LowRank<ConstTensor> weights,
             AdapterOptions options) override;
  void AdaptBackward(Tensor dx, LowRank<Tensor> gradients, Tensor scratch, ConstTensor dy,
                     ConstTensor narrow, ConstTensor x, LowRank<ConstTensor> weights,
                     AdapterOptions options) override;
  void Rotate(Tensor qkv, ConstTensor rotations, Heads heads) override;
  void RotateBackward(Tensor d_qkv, ConstTensor rotations, Heads heads) override;
  void Attention(Tensor y, Tensor log_sum_exp, ConstTensor qkv, ConstTensor positions,
                 Heads heads) override;
  void AttentionBackward(Tensor d_qkv, Tensor scratch, ConstTensor dy, ConstTensor y,
                         ConstTensor log_sum_exp, ConstTensor qkv, ConstTensor positions,
                         Heads heads) override;
  void AttendCached(Tensor y, Tensor cache, ConstTensor qkv, int64_t position,
                    Heads heads) override;
  void Activate(Tensor y, ConstTensor x, Activation activation) override;
  void ActivateBackward(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation) override;
  void Loss(Tensor losses, Tensor dx, Tensor d_head, Tensor scratch, ConstTensor x,
            ConstTensor head, ConstTensor targets, ConstTensor scale) override;
  void Renumber(Tensor ids, int32_t first, int32_t count) override;
  void SummarizeLogits(Tensor summary, ConstTensor logits, ConstTensor targets) override;
  void LossOfSummaries(Tensor losses, Tensor logits, ConstTensor summaries, ConstTensor targets,
                       ConstTensor scale) override;
  void SumOfSquares(Tensor sum, ConstTensor x) override;
  void AdamW(AdamWState state, ConstTensor gradient, ConstTensor squared_norm,
             AdamWOptions options) override;

 private:
  // sums[c] += Σₙ x[n, c].
  void AddColumnSums(Tensor sums, ConstTensor x);
  // The same for a few hundred rows in fp32, which may lie in the workspace.
  void AddSumsOfSlices(Tensor sums, ConstTensor of_slices);
  void Multiply(const Product& product);
  // Whether cuDNN has taken the call.
  bool AttendsFast(const AttentionCall& call, ConstTensor positions);
  // Whether Stoker's kernels for tensor cores have.
  bool AttendsOnTensorCores(Tensor y, Tensor log_sum_exp, ConstTensor qkv, ConstTensor positions,
                            Heads heads);
  bool AttendsBackwardOnTensorCores(const AttentionCall& call, Tensor scratch,
                                    ConstTensor positions);
  static bool IsBuiltForTensorCores();

  Stream& stream() { return resources_.stream; }
  float* workspace() const { return static_cast<float*>(resources_.workspace.memory.get()); }
  Stray* stray() const { return static_cast<Stray*>(resources_.stray.get()); }

  const int ordinal_;
  const DeviceInfo info_;
  const bool is_built_for_tensor_cores_ = IsBuiltForTensorCores();
  Resources resources_;
  std::mutex behind_mutex_;
  PhaseClock clock_;
  std::optional<FastAttention> fast_attention_;
  absl::Status graphs_allowed_ = absl::UnknownError("they have not been tried");
};

}  // namespace stoker::kernels::cuda
