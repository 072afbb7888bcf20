#include "workers/trainer/learner.h"

#include <array>
#include <cmath>
#include <numeric>

#include "libs/base/status.h"
#include "workers/trainer/model/pieces.h"

namespace stoker::trainer {
namespace {

using kernels::Phase;
using Vector = Optimizer::Vector;

static_assert(Batch::kParts == plan::kBatchParts);

constexpr std::array kStateVectors = {Vector::kMaster, Vector::kFirstMoment, Vector::kSecondMoment};

plan::TrainingBuffers<Tensor> CarveDevice(Carver arena, const plan::Workload& workload,
                                          const plan::Holding& holding) {
  return plan::LayOutTraining(arena, workload, holding);
}

plan::HostBuffers<Tensor> CarveHost(Carver arena, const plan::Workload& workload,
                                    const plan::Holding& holding) {
  return plan::LayOutHost(arena, workload, holding);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Learner>> Learner::Create(Ops& ops, kernels::Group& group,
                                                         const plan::Workload& workload,
                                                         bool packed) {
  plan::Holding holding = plan::HoldingOf(workload.decoder, workload.layout, group.self().rank);
  plan::Cursor device_size;
  plan::LayOutTraining(device_size, workload, holding);
  ASSIGN_OR_RETURN(kernels::Memory device_memory, ops.Allocate(device_size.bytes()));
  plan::Cursor host_size;
  plan::LayOutHost(host_size, workload, holding);
  ASSIGN_OR_RETURN(kernels::Memory host_memory, ops.AllocateHost(host_size.bytes()));
  ASSIGN_OR_RETURN(Mesh mesh, Mesh::Connect(ops, group, holding));

  std::unique_ptr<Learner> learner(new Learner(ops, group, workload, std::move(holding),
                                               std::move(device_memory), std::move(host_memory),
                                               std::move(mesh), packed));
  RETURN_IF_ERROR(UploadRotations(ops, learner->device_.rotations, workload.decoder.frequencies));
  return learner;
}

Learner::Learner(Ops& ops, kernels::Group& group, plan::Workload workload, plan::Holding holding,
                 kernels::Memory device_memory, kernels::Memory host_memory, Mesh mesh, bool packed)
    : ops_(ops),
      group_(group),
      workload_(std::move(workload)),
      holding_(std::move(holding)),
      owned_(plan::OwnedPieces(holding_)),
      copied_(plan::CopiedRuns(holding_)),
      packed_(packed),
      device_memory_(std::move(device_memory)),
      host_memory_(std::move(host_memory)),
      device_(CarveDevice(Carver(device_memory_.get()), workload_, holding_)),
      host_(CarveHost(Carver(host_memory_.get()), workload_, holding_)),
      mesh_(std::move(mesh)),
      copies_(Copies::Create(ops, mesh_.copies.get(), holding_, device_.weights, device_.gradient)),
      relay_(ops, mesh_.stages.get(), holding_.layout.pipeline),
      model_(holding_,
             {.trained = device_.weights,
              .gradients = device_.gradient,
              .frozen = device_.frozen,
              .rotations = device_.rotations},
             {mesh_.peers.get(), holding_.part.place.tensor}, copies_.get()),
      optimizer_(ops, holding_, device_, host_),
      passes_are_silent_(!mesh_.peers && !mesh_.stages &&
                         holding_.layout.shard != plan::Sharding::kAll),
      of_pass_{ops.NewRoutine(), ops.NewRoutine()},
      of_remainder_{ops.NewRoutine(), ops.NewRoutine()} {}

absl::Status Learner::LoadFrozen(const FlatReader& read) {
  return UploadFrozen(ops_, holding_, device_.frozen,
                      ReaderOfPieces(plan::FrozenPieces(holding_), read));
}

absl::Status Learner::LoadState(const FlatReader& read, bool has_moments) {
  const int64_t elements = plan::ListParameters(workload_.decoder).elements;
  for (int64_t start = 0; const Vector vector : kStateVectors) {
    RETURN_IF_ERROR(
        optimizer_.Load(vector, ReaderOfPieces(plan::KeptPieces(holding_), read, start)));
    if (!has_moments) break;
    start += elements;
  }
  if (!has_moments) optimizer_.ClearMoments();
  copies_->AfterUpdate();
  RETURN_IF_ERROR(mesh_.Finish());
  return ops_.Synchronize();
}

Collector Learner::NewCollector() const {
  return {group_, owned_, std::bind_front(&Optimizer::Read, &optimizer_, Vector::kMaster),
          plan::ListParameters(workload_.decoder).elements};
}

absl::StatusOr<std::span<const float>> Learner::StageShare() const {
  std::span<float> rest = staging();
  for (const Vector vector : kStateVectors) {
    for (const plan::Piece& piece : owned_) {
      RETURN_IF_ERROR(optimizer_.Read(vector, piece, 0, rest.first(piece.elements())));
      rest = rest.subspan(piece.elements());
    }
  }
  return staging();
}

// To keep step with the others, a copy makes passes over its padding, which add nothing: one, or
// where every pass needs the other copies' weights, as many as they may.
int64_t Learner::PassesOver(const Batch& batch) const {
  if (holding_.layout.shard == plan::Sharding::kAll) return workload_.passes();
  return std::max<int64_t>(1, CeilDiv(batch.sequences, workload_.micro_batch_size));
}

bool Learner::IsRemainder(int64_t pass) const {
  return (pass + 1) * workload_.micro_batch_size > workload_.batch_size;
}

const Learner::Pass& Learner::BuffersOf(int64_t pass) const {
  return IsRemainder(pass) ? device_.last_pass : device_.passes[pass % device_.passes.size()];
}

Sequences Learner::InputIn(const Pass& buffers) const {
  return {buffers.tokens, packed_ ? buffers.positions : Tensor(), buffers.targets};
}

void Learner::Forward(const Batch& batch, int64_t pass) {
  const plan::Part& part = holding_.part;
  const Pass& buffers = BuffersOf(pass);
  relay_.Receive(part.place.stage - 1, buffers.activations.input);

  ops_.Enter(Phase::kData);
  const int64_t first = pass * workload_.micro_batch_size;
  const auto fetch = [&](Tensor into, Tensor all, std::span<const int32_t> on_host) {
    const Tensor arrived = Slice(all, first, into.shape[0]);
    ops_.UploadAhead(arrived, &on_host[first * workload_.sequence_length]);
    ops_.Convert(into, arrived);
  };
  fetch(buffers.tokens, device_.tokens, batch.tokens);
  if (packed_) fetch(buffers.positions, device_.positions, batch.positions);
  fetch(buffers.targets, device_.targets, batch.targets);
  for (const Tensor ids : {buffers.tokens, buffers.targets}) {
    if (mesh_.peers) ops_.Renumber(ids, part.first_token, part.decoder.vocab_size);
  }

  ops_.Enter(Phase::kForward);
  const auto forward = [&] { model_.Forward(ops_, InputIn(buffers), buffers.activations); };
  const Routines& routines = IsRemainder(pass) ? of_remainder_ : of_pass_;
  passes_are_silent_ ? routines.forward->Run(forward) : forward();
  relay_.Send(part.place.stage + 1, buffers.activations.blocks.back().y);
}

void Learner::Backward(int64_t pass, bool is_last) {
  const int stage = holding_.part.place.stage;
  const Pass& buffers = BuffersOf(pass);
  relay_.Receive(stage + 1, buffers.scratch.gradients.stream);

  ops_.Enter(Phase::kBackward);
  copies_->Expect(is_last);
  const auto backward = [&] {
    model_.Backward(ops_, buffers.losses, InputIn(buffers), device_.loss_scale, buffers.activations,
                    buffers.scratch);
  };
  const Routines& routines = IsRemainder(pass) ? of_remainder_ : of_pass_;
  passes_are_silent_ && !(is_last && mesh_.copies) ? routines.backward->Run(backward) : backward();
  relay_.Send(stage - 1, buffers.scratch.gradients.stream);
  FetchLosses(pass);
}

void Learner::FetchLosses(int64_t pass) {
  if (!reports_losses()) return;
  ops_.Download(Slice(host_.losses, pass * workload_.micro_batch_size, 1).data,
                BuffersOf(pass).losses);
}

absl::Status Learner::ComputeGradient(const Batch& batch) {
  // Each pass is scaled by the count of all the copies, so no split weighs any token more.
  batch_ = &batch;
  counted_ = reports_losses() ? batch.counted : 0;
  ops_.Enter(Phase::kCommunication);
  RETURN_IF_ERROR(group_.Sum({&counted_, 1}));
  ops_.Enter(Phase::kOptimizer);
  *host_.loss_scale.as<float>() = static_cast<float>(1.0 / counted_);
  ops_.Upload(device_.loss_scale, host_.loss_scale.data);
  ops_.Zero(device_.gradient);

  const int64_t passes = PassesOver(batch);
  RunPasses(
      relay_, holding_.part.place.stage, holding_.layout.pipeline, passes,
      [&](int64_t pass) { Forward(batch, pass); },
      [&](int64_t pass) { Backward(pass, /*is_last=*/pass == passes - 1); });
  return absl::OkStatus();
}

void Learner::SumSharedGradients() {
  if (mesh_.copies) mesh_.copies->Await();
  for (const plan::Run& run : copied_) {
    mesh_.peers->StartSum(Slice(device_.gradient, run.weights_offset, run.elements));
  }
  if (mesh_.peers) mesh_.peers->Await();
  if (!mesh_.ends) return;
  const plan::Held& table = *std::ranges::find_if(holding_.trained, &plan::Held::is_tied);
  mesh_.ends->StartSum(Slice(device_.gradient, table.weights_offset, table.slice_elements));
  mesh_.ends->Await();
}

absl::StatusOr<Learner::StepResult> Learner::Update(const OptimizerSettings& settings,
                                                    int64_t step) {
  ops_.Enter(Phase::kCommunication);
  SumSharedGradients();
  ops_.Enter(Phase::kOptimizer);
  optimizer_.StartMeasuring();
  ASSIGN_OR_RETURN(const Losses losses, AwaitLosses(*batch_));
  ops_.Enter(Phase::kCommunication);
  std::array sums = {losses.sum, optimizer_.OwnedSquares()};
  RETURN_IF_ERROR(group_.Sum(sums));
  const auto squared_norm = static_cast<float>(sums[1]);
  ops_.Enter(Phase::kOptimizer);
  RETURN_IF_ERROR(optimizer_.Update(settings, step, squared_norm));
  ops_.Enter(Phase::kCommunication);
  copies_->AfterUpdate();
  RETURN_IF_ERROR(mesh_.Finish());
  return StepResult{.loss = static_cast<float>(sums[0] / counted_),
                    .grad_norm = std::sqrt(squared_norm),
                    .counted = static_cast<int64_t>(counted_),
                    .seconds = ops_.TakePhaseSeconds()};
}

absl::StatusOr<Learner::Losses> Learner::Evaluate(const Batch& batch) {
  for (int64_t pass = 0; pass < PassesOver(batch); ++pass) {
    Forward(batch, pass);
    if (!holding_.part.predicts) continue;
    const Pass& buffers = BuffersOf(pass);
    model_.Losses(ops_, buffers.losses, InputIn(buffers), buffers.activations.normed,
                  buffers.scratch);
    FetchLosses(pass);
  }
  relay_.Flush();
  ASSIGN_OR_RETURN(const Losses losses, AwaitLosses(batch));
  ops_.TakePhaseSeconds();  // This is no part of a step.
  return losses;
}

absl::StatusOr<Learner::Losses> Learner::AwaitLosses(const Batch& batch) {
  RETURN_IF_ERROR(mesh_.Finish());
  RETURN_IF_ERROR(ops_.Synchronize());
  if (!reports_losses()) return Losses{};
  const std::span<float> losses = ElementsOf<float>(Slice(host_.losses, 0, batch.sequences));
  return Losses{std::accumulate(losses.begin(), losses.end(), 0.0),
                static_cast<double>(batch.counted)};
}

}  // namespace stoker::trainer
