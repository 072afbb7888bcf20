#include "workers/trainer/train.h"

#include <functional>

#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/spec/defaults.h"
#include "workers/trainer/checkpoint/keeper.h"
#include "workers/trainer/checkpoint/state_reader.h"
#include "workers/trainer/export.h"
#include "workers/trainer/model/initialize.h"
#include "workers/trainer/resume.h"
#include "workers/trainer/stop.h"
#include "workers/trainer/workload.h"

namespace stoker::trainer {
namespace {

absl::Status LoadStart(Learner& learner, const v1::TrainSpec& train,
                       const std::optional<Checkpoint>& resumed) {
  if (resumed) {
    ASSIGN_OR_RETURN(const StateReader reader, StateReader::Open(*resumed));
    return learner.LoadState(reader);
  }
  InitialWeights weights(learner.workload().decoder, train.seed());
  return learner.LoadWeights([&](int64_t, std::span<float> into) {
    weights.Draw(into);
    return absl::OkStatus();
  });
}

// From the device, since this node's folder may hold only its own part of the last checkpoint.
absl::Status ExportTrained(const Learner& learner, const Path& folder) {
  return Export(learner.workload().decoder, std::bind_front(&Learner::ReadWeights, &learner),
                folder, learner.staging());
}

absl::Status ExportSaved(const Checkpoint& checkpoint, const Path& folder) {
  ASSIGN_OR_RETURN(const StateReader reader, StateReader::Open(checkpoint));
  return Export(checkpoint.manifest.decoder, reader, folder);
}

}  // namespace

absl::StatusOr<Outcome> Train(v1::JobSpec job, const Path& job_folder, const Places& places,
                              kernels::Gang& gang, LocalRank local) {
  kernels::Group& group = gang.foreground();
  const bool leads = group.self().rank == 0;
  if (job.replicas() > 1 && job.replicas() != group.self().size) {
    Log("note: `replicas` is {}, and WORLD_SIZE makes it {}", job.replicas(), group.self().size);
  }
  job.set_replicas(group.self().size);

  ASSIGN_OR_RETURN(const std::unique_ptr<Dataset> dataset,
                   Dataset::Open(job.train(), job_folder, group.self().rank, group.self().size));
  const plan::DataSplit& split = dataset->split();
  spec::FillRunLength(*job.mutable_train(), split.steps);
  Log("data: {} to train on and {} to validate on", Count(split.training_tokens, "token"),
      WithCommas(split.validation_tokens));

  ASSIGN_OR_RETURN(const std::optional<File> keepers_lock, ChooseKeeper(group, places.checkpoints));
  ASSIGN_OR_RETURN(const std::unique_ptr<MetricsFile> metrics,
                   MetricsFile::Open(places.metrics_file, /*with_figures=*/leads));
  if (leads) RETURN_IF_ERROR(PrepareExportFolder(places.output));
  Log("checkpoints go to {}, and metrics to {}", places.checkpoints.string(),
      places.metrics_file.string());

  Manifest start = DescribeRun(job.train(), *dataset);
  ASSIGN_OR_RETURN(const Newest newest, FindNewestCheckpoint(places.checkpoints));
  const std::optional<Checkpoint>& resumed = newest.checkpoint;
  LogPassedOver(newest);
  RETURN_IF_ERROR(CheckRanksAgree(group, job, start, resumed));
  if (resumed) {
    RETURN_IF_ERROR(CheckResumable(*resumed, start, split.steps));
    start.step = resumed->manifest.step;
    start.validation_pending = resumed->manifest.validation_pending;
    Log("resuming after step {} of {}", WithCommas(start.step), WithCommas(split.steps));
    RETURN_IF_ERROR(metrics->Reached(start.step, split.steps));
  }
  Disk disk;
  History history(disk, gang.background(), places.checkpoints,
                  {.keep = job.checkpoint().keep(), .is_keeper = keepers_lock.has_value()});
  RETURN_IF_ERROR(history.Tidy(newest.passed_over));

  if (start.step == split.steps && !start.validation_pending) {
    if (leads) RETURN_IF_ERROR(ExportSaved(*resumed, places.output));
    return Outcome::kFinished;
  }

  ASSIGN_OR_RETURN(const std::unique_ptr<Ops> ops,
                   OpenConfiguredDevice(job.resources().cpus(), local));
  ASSIGN_OR_RETURN(const plan::Workload workload,
                   SettleWorkload(job, group, ops->info(), local.size, resumed));
  start.replicas = workload.replicas;
  start.micro_batch_size = workload.micro_batch_size;
  start.precision = workload.precision;
  ASSIGN_OR_RETURN(Learner learner, Learner::Create(*ops, group, workload));
  RETURN_IF_ERROR(LoadStart(learner, job.train(), resumed));

  // A stop ends a rank at once until every rank has loaded.
  RETURN_IF_ERROR(group.Gather(""));
  DeferStopSignals();
  ASSIGN_OR_RETURN(
      const Outcome outcome,
      TrainingLoop(job, *dataset, group, learner, *metrics, history, std::move(start)).Run());
  if (leads && outcome == Outcome::kFinished)
    RETURN_IF_ERROR(ExportTrained(learner, places.output));
  return outcome;
}

}  // namespace stoker::trainer
