// trainer_probe JOB_FILE MODEL_FOLDER OUT_FOLDER
//
// Takes the job's steps from an exported model, and writes down what test_against_transformers.py
// compares: each step's tokens, targets, loss and gradient norm, and the first step's logits, as
// raw arrays; and the first gradient and the last weights, as exported models.

#include <fcntl.h>

#include "libs/base/command_line.h"
#include "libs/base/status.h"
#include "libs/plan/footprint.h"
#include "libs/spec/defaults.h"
#include "libs/spec/job_file.h"
#include "workers/trainer/environment.h"
#include "workers/trainer/export.h"
#include "workers/trainer/training_loop.h"

namespace stoker::trainer {
namespace {

template <typename T>
absl::Status Append(const Path& path, std::span<T> values) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_WRONLY | O_CREAT | O_APPEND));
  return file.Write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

absl::StatusOr<std::vector<float>> Fetch(Ops& ops, ConstTensor tensor) {
  std::vector<float> values(tensor.elements());
  ops.Download(values.data(), tensor);
  RETURN_IF_ERROR(ops.Synchronize());
  return values;
}

absl::Status WriteModel(Ops& ops, const plan::Decoder& decoder, Tensor flat, const Path& folder) {
  ASSIGN_OR_RETURN(std::vector<float> values, Fetch(ops, flat));
  return WriteHuggingFace(decoder, HostModel{decoder, std::move(values)}, folder);
}

// Of the first micro-batch of the learner's last batch.
absl::Status WriteLogits(Ops& ops, const plan::Workload& workload, const Learner& learner,
                         const Path& path) {
  const plan::TrainingBuffers<Tensor>& device = learner.device();
  const Model model(workload.decoder, device.master, /*gradients=*/{}, device.rotations);
  model.Forward(ops, Slice(device.tokens, 0, workload.micro_batch_size), device.pass.activations);
  model.Logits(ops, device.pass.logits, device.pass.activations);
  ASSIGN_OR_RETURN(const std::vector<float> logits, Fetch(ops, device.pass.logits));
  return Append(path, std::span(logits));
}

absl::Status Probe(const Path& job_file, const Path& model_folder, const Path& out) {
  ASSIGN_OR_RETURN(v1::JobSpec job, spec::ReadJobFile(job_file, {}));
  spec::FillDefaults(job);
  ASSIGN_OR_RETURN(const auto dataset, Dataset::Open(job.train(), job_file.parent_path()));
  ASSIGN_OR_RETURN(const auto ops, OpenConfiguredDevice());
  const plan::Workload workload =
      plan::ChooseWorkload(job, ops->info().is_gpu, plan::Element::kF32, plan::kMostBytes);
  kernels::Star alone;
  ASSIGN_OR_RETURN(Learner learner, Learner::Create(*ops, alone, workload));
  ASSIGN_OR_RETURN(const HostModel start, LoadModel(model_folder));
  if (start.decoder != workload.decoder) return Invalid("the model is not the job's");
  RETURN_IF_ERROR(learner.LoadWeights(start));

  Prefetcher batches(*dataset, ElementsOf<int32_t>(learner.host().prefetched), /*first_step=*/1);
  for (int step = 1; step <= job.train().steps(); ++step) {
    const Batch& batch = batches.Next();
    RETURN_IF_ERROR(Append(out / "tokens", batch.tokens));
    RETURN_IF_ERROR(Append(out / "targets", batch.targets));
    RETURN_IF_ERROR(learner.ComputeGradient(batch));
    if (step == 1) {
      RETURN_IF_ERROR(WriteModel(*ops, start.decoder, learner.device().gradient, out / "gradient"));
      RETURN_IF_ERROR(WriteLogits(*ops, workload, learner, out / "logits"));
    }
    ASSIGN_OR_RETURN(const auto result, learner.Update(OptimizerOf(job.train()), step));
    RETURN_IF_ERROR(Append(out / "losses", std::span(&result.loss, 1)));
    RETURN_IF_ERROR(Append(out / "norms", std::span(&result.grad_norm, 1)));
  }
  return WriteModel(*ops, start.decoder, learner.device().master, out / "weights");
}

}  // namespace
}  // namespace stoker::trainer

int main(int argc, char** argv) {
  return argc == 4 ? stoker::ExitCodeOf(stoker::trainer::Probe(argv[1], argv[2], argv[3])) : 2;
}
