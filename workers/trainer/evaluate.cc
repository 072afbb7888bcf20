#include "workers/trainer/evaluate.h"

#include <cmath>

#include "absl/strings/match.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/data/contents.h"
#include "libs/spec/defaults.h"
#include "libs/spec/job_file.h"
#include "workers/trainer/data/dataset.h"
#include "workers/trainer/environment.h"
#include "workers/trainer/loaded_model.h"
#include "workers/trainer/report.h"

namespace stoker::trainer {
namespace {

constexpr int64_t kTokensOfAPass = 2048;

// The options as the job file would have them, so that they are checked in the same way.
absl::StatusOr<v1::TrainSpec> AskedFor(const EvaluateOptions& options) {
  std::vector<spec::Override> settings;
  if (options.sequence_length) {
    settings.push_back(
        {"--sequence-length", "train.sequence_length", std::to_string(*options.sequence_length)});
  }
  if (!options.format.empty())
    settings.push_back({"--format", "train.data.format", options.format});
  if (!options.loss_on.empty())
    settings.push_back({"--loss-on", "train.data.loss_on", options.loss_on});
  if (options.separator) {
    settings.push_back(
        {"--separator", "train.data.separator", *options.separator, /*is_literal=*/true});
  }
  for (const std::string& column : options.columns) {
    const size_t equals = column.find('=');
    if (equals == std::string::npos) {
      return Invalid("--column {}: not an assignment\nhint: write it like `prompt=question`",
                     column);
    }
    settings.push_back({"--column " + column, "train.data.columns." + column.substr(0, equals),
                        column.substr(equals + 1), /*is_literal=*/true});
  }
  ASSIGN_OR_RETURN(
      v1::JobSpec job,
      spec::ParseJob("train: {model: {from: model}, data: {path: data}}", "eval", {}, settings));
  job.mutable_train()->mutable_data()->mutable_path()->Assign(options.data.begin(),
                                                              options.data.end());
  return job.train();
}

// What the options leave open is as in the model's training, as far as that suits the file.
absl::Status ReadAsTrained(v1::TrainSpec& train, const v1::TrainSpec& trained_as) {
  if (!train.has_sequence_length() && trained_as.has_sequence_length()) {
    train.set_sequence_length(trained_as.sequence_length());
  }
  const v1::DataSpec& before = trained_as.data();
  v1::DataSpec& data = *train.mutable_data();
  if (data.loss_on() == v1::LOSS_ON_UNSPECIFIED) data.set_loss_on(before.loss_on());
  if (!data.has_separator() && before.has_separator()) data.set_separator(before.separator());
  if (data.format() != v1::DATA_FORMAT_UNSPECIFIED) return absl::OkStatus();

  ASSIGN_OR_RETURN(const std::vector<data::DataFile> files,
                   data::ListFiles(data.path(0), data.path(0)));
  const auto take_if_it_suits = [&](const v1::DataSpec& changed) {
    if (data::Identify(files.front(), changed).ok()) data = changed;
  };
  if (v1::DataSpec changed = data; data.columns().empty()) {
    *changed.mutable_columns() = before.columns();
    take_if_it_suits(changed);
  }
  if (v1::DataSpec changed = data; before.format() == v1::DATA_FORMAT_CHAT) {
    changed.set_format(v1::DATA_FORMAT_CHAT);
    take_if_it_suits(changed);
  }
  const absl::Status read = data::Identify(files.front(), data).status();
  if (!absl::StrContains(read.message(), "columns")) return read;
  return Invalid("{}\nhint: `eval` takes each as `--column ROLE=NAME`", MessageOf(read));
}

}  // namespace

absl::Status Evaluate(const Source& source, const EvaluateOptions& options) {
  ASSIGN_OR_RETURN(v1::TrainSpec train, AskedFor(options));
  ASSIGN_OR_RETURN(LoadedModel model, LoadedModel::Open(source));
  RETURN_IF_ERROR(ReadAsTrained(train, model.trained_as));
  train.mutable_model()->set_from(source.name);
  train.mutable_data()->mutable_validation()->set_fraction(0);
  RETURN_IF_ERROR(model::Adopt(model.config, train));
  ASSIGN_OR_RETURN(const int threads, ConfiguredThreads());
  ASSIGN_OR_RETURN(const std::unique_ptr<Dataset> dataset,
                   Dataset::Open(train, model.tokenizer,
                                 {.threads = threads, .only_validation = true, .log = LogLine}));

  const int64_t length = train.sequence_length();
  const int64_t windows = dataset->validation_windows();
  const int64_t at_once = std::max<int64_t>(1, std::min(windows, kTokensOfAPass / length));
  ASSIGN_OR_RETURN(Inference inference, model.Start({.sequences = at_once, .length = length}));
  std::vector<int32_t> memory(Batch::kParts * at_once * length);
  Batch batch(memory);
  double sum = 0;
  int64_t counted = 0;
  ProgressTimer progress;
  for (int64_t first = 0; first < windows; first += at_once) {
    if (progress.IsDue() && first > 0) Log("{}% done", 100 * first / windows);
    dataset->FillValidation(first, windows, batch);
    const int64_t used = batch.sequences * length;
    ASSIGN_OR_RETURN(const double losses,
                     inference.Loss(batch.tokens.first(used),
                                    batch.positions.first(dataset->packed() ? used : 0),
                                    batch.targets.first(used)));
    sum += losses;
    counted += batch.counted;
  }

  const double loss = sum / counted;
  const double perplexity = std::exp(loss);
  if (!std::isfinite(perplexity)) {
    return Refused("the model's loss is {}\nhint: try an earlier checkpoint", loss);
  }
  if (!options.json) {
    return Print(fmt::format("loss {:.4f} and perplexity {:.2f} over {}\n", loss, perplexity,
                             Count(counted, "token")));
  }
  return Print(fmt::format("{{\"loss\": {}, \"perplexity\": {}, \"tokens\": \"{}\"}}\n", loss,
                           perplexity, counted));
}

}  // namespace stoker::trainer
