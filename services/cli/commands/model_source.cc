#include "services/cli/commands/model_source.h"

#include "libs/base/process.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/hub/hub.h"
#include "libs/spec/inputs.h"
#include "services/cli/client/interrupt.h"
#include "services/cli/views/output.h"

namespace stoker::cli {
namespace {

// Whether to try something older, once it has said why.
bool PassOver(const std::string& what, const absl::Status& status, const Path& folder) {
  if (!absl::IsDataLoss(status) && !absl::IsNotFound(status)) return false;
  fmt::print(stderr, "passing over {}: {}\n", what, Printable(MessageOf(status)));
  return RemoveAll(folder).ok();
}

absl::Status FetchCheckpoint(const Client& client, const v1::Job& job, const Path& folder) {
  for (auto next = job.checkpoints().rbegin(); next != job.checkpoints().rend(); ++next) {
    const std::string what = "the checkpoint of step " + WithCommas(next->step());
    const absl::Status fetched = client.Download(job.id(), next->key(), folder);
    if (fetched.ok()) fmt::print(stderr, "{}; using {}\n", Summary(job), what);
    if (!PassOver(what, fetched, folder)) return fetched;
  }
  return Refused("{}, and has no checkpoint to use", Summary(job));
}

// A LoRA checkpoint names its base as its worker saw it, which serves here only for a name on the
// hub or an absolute folder. For those this gives nothing.
absl::StatusOr<std::string> FetchBaseOf(const Client& client, const v1::Job& job,
                                        const Path& folder) {
  const std::string& from = job.spec().train().model().from();
  std::string why;
  if (const std::optional<int32_t> id = spec::BaseJobOf(job.spec())) {
    const absl::Status fetched = client.Download(*id, "", folder);
    if (fetched.ok()) return folder;
    if (absl::IsUnavailable(fetched)) return fetched;
    why = ": " + FirstLine(MessageOf(fetched));
  } else if (!spec::IsInS3(from) && !spec::InputOf(job.spec(), from)) {
    return "";
  }
  return Refused(
      "a checkpoint of job {} holds only adapters, and their base, `{}`, cannot be fetched{}\n"
      "hint: pass --base with a folder that holds that model",
      job.id(), Printable(from), why);
}

}  // namespace

absl::StatusOr<ModelSource> FindModelSource(const std::string& text) {
  const Path folder = std::filesystem::absolute(text.empty() ? "." : text);
  const bool has_slash = text.find('/') != std::string::npos;
  if (has_slash && Exists(folder)) return ModelSource{folder};
  const bool is_also_folder =
      Exists(folder / "config.json") || Exists(folder / "adapter_config.json");
  const absl::StatusOr<Client> client = Client::Open();
  const absl::StatusOr<v1::Job> job = client.ok() ? client->Get(text) : client.status();
  if (job.ok()) {
    // Such a folder is often an earlier export of a job of the same name.
    if (is_also_folder) {
      fmt::print(stderr, "using job {}; for the folder, write ./{}\n", job->id(), Printable(text));
    }
    return ModelSource{text, *client, *job};
  }
  if (is_also_folder) return ModelSource{folder};
  // Without an owner, a name is more likely a job's that is misspelt.
  if (!has_slash) return job.status();
  if (hub::IsName(text)) return ModelSource{text};
  return Invalid("there is no folder {}", text);
}

absl::StatusOr<LocalModel> FetchModel(const ModelSource& source, const ModelRequest& request,
                                      const Path& scratch) {
  if (!source.job) return LocalModel{source.text, request.base};
  const v1::Job& job = *source.job;
  if (!job.spec().has_train()) {
    return Refused("job {} runs a command, and has no model of Stoker's", job.id());
  }
  const Path folder = std::filesystem::absolute(scratch / "model");
  if (job.state() == v1::JOB_STATE_SUCCEEDED) {
    const absl::Status fetched = source.client->Download(
        job.id(), "", folder, request.adapter_only ? spec::kAdapterFolder : "");
    if (fetched.ok()) return LocalModel{.source = folder, .is_export = true};
    if (!PassOver("the exported model", fetched, folder)) return fetched;
  }
  RETURN_IF_ERROR(FetchCheckpoint(*source.client, job, folder));
  LocalModel model = {folder, request.base};
  if (!job.spec().train().has_lora() || !request.base.empty()) return model;
  const absl::StatusOr<std::string> base =
      FetchBaseOf(*source.client, job, folder.parent_path() / "base");
  // An adapter takes only the tokenizer from its base, and can go without.
  if (!request.adapter_only) RETURN_IF_ERROR(base);
  model.base = base.value_or("");
  return model;
}

absl::StatusOr<int> RunTrainer(const std::string& command, const LocalModel& model,
                               const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {ProgramFolder() / "stoker-train", command, model.source};
  words.insert(words.end(), arguments.begin(), arguments.end());
  if (!model.base.empty()) words.push_back("--base=" + model.base);
  if (DeferredInterrupt::IsPending()) return absl::CancelledError();
  ASSIGN_OR_RETURN(const Process trainer,
                   Process::Start({.command = words, .environment = CurrentEnvironment()}));
  return trainer.Reap();  // Ctrl-C reaches it too.
}

}  // namespace stoker::cli
