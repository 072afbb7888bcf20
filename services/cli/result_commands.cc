// What a job has produced: metrics, checkpoints, export and generate.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "libs/base/process.h"
#include "libs/base/text.h"
#include "libs/storage/manifest.h"
#include "libs/storage/stored_folder.h"
#include "services/cli/commands.h"
#include "services/cli/output.h"
#include "services/cli/plot.h"

namespace stoker::cli {
namespace {

constexpr int kPlotRows = 13;

absl::Status Metrics(const Client& client, const v1::Job& job, const JobFlags& flags) {
  if (flags.json) return client.ReadMetrics(job.id(), PrintJson);
  std::vector<Point> losses;
  std::vector<Point> validations;
  int steps = 0;
  RETURN_IF_ERROR(client.ReadMetrics(job.id(), [&](const v1::StepMetrics& step) {
    ++steps;
    if (step.has_loss()) losses.push_back({step.step(), step.loss()});
    if (step.has_validation_loss()) validations.push_back({step.step(), step.validation_loss()});
  }));
  if (losses.empty()) {
    fmt::print(stderr, "job {} has reported {}\n", job.id(),
               steps == 0 ? "no step yet" : "no `loss` to plot; `--json` shows its other figures");
    return absl::OkStatus();
  }
  const int terminal = TerminalWidth(STDOUT_FILENO);
  fmt::print("loss of job {} ({})\n{}", job.id(), Printable(job.spec().name()),
             Plot(losses, terminal > 0 ? std::min(terminal, 120) : 80, kPlotRows));
  fmt::print("loss {:.4f} at step {}\n", losses.back().value, WithCommas(losses.back().step));
  if (!validations.empty()) {
    const Point best = *std::ranges::min_element(validations, {}, &Point::value);
    fmt::print("validation loss {:.4f} at step {}", validations.back().value,
               WithCommas(validations.back().step));
    if (best.step != validations.back().step)
      fmt::print("; the best was {:.4f} at step {}", best.value, WithCommas(best.step));
    fmt::print("\n");
  }
  return absl::OkStatus();
}

absl::Status Checkpoints(const Client& /*client*/, const v1::Job& job, const JobFlags& flags) {
  std::vector<v1::Checkpoint> checkpoints(job.checkpoints().begin(), job.checkpoints().end());
  if (!job.attempts().empty() && job.attempts().rbegin()->has_pending_checkpoint()) {
    checkpoints.push_back(job.attempts().rbegin()->pending_checkpoint());
  }
  std::vector<Row> rows = {{"STEP", "SIZE", "DURABLE", "STALL", "URI"}};
  for (const v1::Checkpoint& checkpoint : checkpoints) {
    if (flags.json) PrintJson(checkpoint);
    rows.push_back({WithCommas(checkpoint.step()), FormatBytes(checkpoint.bytes()),
                    checkpoint.durable() ? "yes" : "not yet",
                    FormatElapsed(absl::Seconds(checkpoint.stall_seconds())), checkpoint.uri()});
  }
  if (checkpoints.empty()) {
    fmt::print(stderr, "job {} has no checkpoint\n", job.id());
  } else if (!flags.json) {
    PrintTable(rows);
    if (const v1::Checkpoint& newest = checkpoints.back(); !newest.reason().empty()) {
      fmt::print("\nstep {} is not durable yet: {}\n", WithCommas(newest.step()),
                 Printable(newest.reason(), /*keep_lines=*/true));
    }
  }
  return absl::OkStatus();
}

// It prints its own errors. Ctrl-C reaches it too, and is left to it, so that we still clean up.
absl::StatusOr<int> RunTrainer(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), ProgramFolder() / "stoker-train");
  ASSIGN_OR_RETURN(const Process trainer,
                   Process::Start({.command = arguments, .environment = CurrentEnvironment()}));
  const auto handler = std::signal(SIGINT, SIG_IGN);
  const int code = trainer.Reap();
  std::signal(SIGINT, handler);
  return code;
}

// Fetches a train job's model into `folder`, and returns whether it is a finished export rather
// than the newest sound checkpoint.
absl::StatusOr<bool> FetchModel(const Client& client, const v1::Job& job, const Path& folder) {
  const auto is_unsound = [&](const std::string& what, const absl::Status& status) {
    if (!absl::IsDataLoss(status) && !absl::IsNotFound(status)) return false;
    fmt::print(stderr, "passing over {}: {}\n", what, Printable(MessageOf(status)));
    return RemoveAll(folder).ok();
  };
  if (job.state() == v1::JOB_STATE_SUCCEEDED) {
    const absl::Status fetched = client.Download(job.id(), "", folder);
    if (fetched.ok()) return true;
    if (!is_unsound("the exported model", fetched)) return fetched;
  }
  for (auto next = job.checkpoints().rbegin(); next != job.checkpoints().rend(); ++next) {
    const std::string what = "the checkpoint of step " + WithCommas(next->step());
    const absl::Status fetched = client.Download(job.id(), next->key(), folder);
    if (fetched.ok()) {
      fmt::print(stderr, "{}; using {}\n", Summary(job), what);
      return false;
    }
    if (!is_unsound(what, fetched)) return fetched;
  }
  return Refused("{}, and has no checkpoint to use", Summary(job));
}

absl::StatusOr<std::string> Sha256OfFile(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const v1::FileEntry entry, storage::FileReader(std::move(file), "").Finish());
  return entry.sha256();
}

struct ExportFlags : JobFlags {
  std::string folder;
  bool force = false;
};

absl::Status Export(const Client& client, const v1::Job& job, const ExportFlags& flags) {
  // Staged inside the target, so that its files appear whole, and only if all of them can.
  const Path target = flags.folder;
  const bool is_new = !Exists(target);
  const Path scratch = target / (".partial-" + RandomHex(4));
  RETURN_IF_ERROR(MakeFolders(scratch));
  const absl::Cleanup clean_up = [&] {
    RemoveAll(scratch).IgnoreError();
    if (is_new) rmdir(target.c_str());
  };

  Path staged = scratch / "fetched";
  if (!job.spec().has_train()) {
    RETURN_IF_ERROR(client.Download(job.id(), "", staged));
  } else {
    ASSIGN_OR_RETURN(const bool is_export, FetchModel(client, job, staged));
    if (!is_export) {
      const Path checkpoint = std::exchange(staged, scratch / "converted");
      ASSIGN_OR_RETURN(const int code, RunTrainer({"export", std::filesystem::absolute(checkpoint),
                                                   std::filesystem::absolute(staged)}));
      if (code != 0) return Refused("the checkpoint could not be exported");
    }
  }

  ASSIGN_OR_RETURN(const storage::FolderListing listing, storage::ListFolder(staged));
  for (const std::string& file : listing.files) {
    if (!flags.force && Exists(target / file) &&
        Sha256OfFile(target / file) != Sha256OfFile(staged / file)) {
      return Refused("{} exists, with other contents\nhint: name another folder, or pass --force",
                     (target / file).string());
    }
  }
  int64_t bytes = 0;
  for (const std::string& file : listing.files) {
    bytes += static_cast<int64_t>(std::filesystem::file_size(staged / file));
    RETURN_IF_ERROR(MakeFolders((target / file).parent_path()));
    RETURN_IF_ERROR(RenameDurably(staged / file, target / file));
  }
  const std::string folder = Printable(flags.folder);
  const nlohmann::json result = {
      {"directory", folder}, {"files", listing.files}, {"bytes", std::to_string(bytes)}};
  fmt::print("{}\n", flags.json ? result.dump()
                                : fmt::format("wrote {} ({}) to {}",
                                              Count(std::ssize(listing.files), "file"),
                                              FormatBytes(bytes), folder));
  return absl::OkStatus();
}

struct GenerateFlags : CommonFlags {
  std::string source;
  std::string prompt;
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<int> seed;
};

absl::StatusOr<int> Generate(const GenerateFlags& flags) {
  std::optional<TemporaryFolder> fetched;
  Path model = std::filesystem::absolute(flags.source.empty() ? "." : flags.source);
  const bool has_slash = flags.source.find('/') != std::string::npos;
  if (!(has_slash && Exists(model)) && !Exists(model / "config.json")) {
    const absl::StatusOr<Client> client = Client::Open();
    const absl::StatusOr<v1::Job> job = client.ok() ? client->Get(flags.source) : client.status();
    if (!job.ok() && has_slash) return Invalid("there is no folder {}", flags.source);
    RETURN_IF_ERROR(job);
    if (!job->spec().has_train())
      return Refused("job {} runs a command, and has no model of Stoker's", job->id());
    model = fetched.emplace().path() / "model";
    RETURN_IF_ERROR(FetchModel(*client, *job, model));
  }
  std::vector<std::string> arguments = {"generate", model, "--prompt", flags.prompt};
  if (flags.max_tokens) arguments.push_back(fmt::format("--max-tokens={}", *flags.max_tokens));
  if (flags.temperature) arguments.push_back(fmt::format("--temperature={}", *flags.temperature));
  if (flags.seed) arguments.push_back(fmt::format("--seed={}", *flags.seed));
  if (flags.json) arguments.emplace_back("--json");
  return RunTrainer(arguments);
}

}  // namespace

void AddResultCommands(Command& stoker) {
  Command metrics =
      stoker.Subcommand("metrics", "Plot a job's loss, or with --json print every step",
                        "stoker metrics 12\nstoker metrics 12 --json | tail -n 1");
  BindToJob(metrics, Metrics);
  Command checkpoints = stoker.Subcommand("checkpoints", "List the checkpoints that a job keeps",
                                          "stoker checkpoints 12");
  BindToJob(checkpoints, Checkpoints);

  Command exporter = stoker.Subcommand(
      "export", "Fetch a train job's model as a Hugging Face folder, or a command's output",
      "stoker export 12 my-model");
  ExportFlags& export_flags = BindToJob(exporter, Export);
  exporter.Option("folder", export_flags.folder, "Where to write it")
      .Required()
      .Flag("--force", export_flags.force, "Replace files that are there already");

  Command generate =
      stoker.Subcommand("generate", "Have a trained model continue a text",
                        "stoker generate 12 --prompt 'ROMEO:'\n"
                        "stoker generate ./my-model --prompt 'ROMEO:' --temperature 0");
  auto& flags = Bind<GenerateFlags>(generate, Generate);
  generate.Option("source", flags.source, "A job, or an exported model's folder")
      .Required()
      .Option("--prompt", flags.prompt, "The text to go on from")
      .Required()
      .Option("--max-tokens", flags.max_tokens, "How many tokens to add")
      .Option("--temperature", flags.temperature,
              "Higher is more random; 0 always takes the likeliest token")
      .Option("--seed", flags.seed, "Makes the sampling repeatable");
}

}  // namespace stoker::cli
