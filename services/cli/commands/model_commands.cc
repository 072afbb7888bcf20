// What to do with a model: export, generate and eval.

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "libs/base/text.h"
#include "libs/spec/inputs.h"
#include "libs/storage/manifest.h"
#include "libs/storage/stored_folder.h"
#include "services/cli/client/interrupt.h"
#include "services/cli/commands/commands.h"
#include "services/cli/commands/model_source.h"

namespace stoker::cli {
namespace {

struct ModelFlags : CommonFlags {
  std::string source;
  ModelRequest request;
};

struct ExportFlags : ModelFlags {
  std::string folder;
  bool force = false;
};

struct GenerateFlags : ModelFlags {
  std::vector<std::string> prompts;
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<int> seed;
  bool raw = false;
  bool chat = false;
};

struct EvalFlags : ModelFlags {
  std::vector<std::string> data;
  std::optional<int> sequence_length;
  std::string format;
  std::optional<std::string> separator;
  std::string loss_on;
  std::vector<std::string> columns;
};

absl::StatusOr<std::string> Sha256OfFile(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const v1::FileEntry entry, storage::FileReader(std::move(file), "").Finish());
  return entry.sha256();
}

// Fills `staged`, and gives the exit code.
absl::StatusOr<int> Stage(const ModelSource& source, const ModelRequest& request,
                          const Path& staged) {
  if (source.job && request.adapter_only && !source.job->spec().train().has_lora()) {
    return Invalid("job {} has no `train.lora`, and so no adapter\nhint: leave out --adapter",
                   source.job->id());
  }
  if (source.job && !source.job->spec().has_train()) {
    RETURN_IF_ERROR(source.client->Download(source.job->id(), "", staged));
    return 0;
  }
  ASSIGN_OR_RETURN(const LocalModel model, FetchModel(source, request, staged.parent_path()));
  if (model.is_export) {
    RETURN_IF_ERROR(RemoveAll(Path(model.source) / spec::kAdapterFolder));
    RETURN_IF_ERROR(RenameDurably(model.source, staged));
    return 0;
  }
  std::vector<std::string> arguments = {std::filesystem::absolute(staged)};
  if (request.adapter_only) arguments.emplace_back("--adapter");
  return RunTrainer("export", model, arguments);
}

absl::Status Deliver(const Path& staged, const ExportFlags& flags) {
  const Path target = flags.folder;
  ASSIGN_OR_RETURN(const storage::FolderListing listing, storage::ListFolder(staged));
  for (const std::string& file : listing.files) {
    if (!flags.force && Exists(target / file) &&
        Sha256OfFile(target / file) != Sha256OfFile(staged / file)) {
      return Refused("{} exists, with other contents\nhint: name another folder, or pass --force",
                     (target / file).string());
    }
  }
  if (DeferredInterrupt::IsPending()) return absl::CancelledError();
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

absl::StatusOr<int> Export(const ExportFlags& flags) {
  ASSIGN_OR_RETURN(const ModelSource source, FindModelSource(flags.source));
  const DeferredInterrupt interrupt;
  // Staged inside the target, so that its files appear whole, and only if all of them can.
  const Path target = flags.folder;
  const bool is_new = !Exists(target);
  const Path scratch = target / (".partial-" + RandomHex(4));
  RETURN_IF_ERROR(MakeFolders(scratch));
  const absl::Cleanup clean_up = [&] {
    RemoveAll(scratch).IgnoreError();
    if (is_new) rmdir(target.c_str());
  };
  ASSIGN_OR_RETURN(const int code, Stage(source, flags.request, scratch / "staged"));
  if (code == 0) RETURN_IF_ERROR(Deliver(scratch / "staged", flags));
  return code;
}

absl::StatusOr<int> RunOnModel(const std::string& command, const ModelFlags& flags,
                               std::vector<std::string> arguments) {
  ASSIGN_OR_RETURN(const ModelSource source, FindModelSource(flags.source));
  const DeferredInterrupt interrupt;
  std::optional<TemporaryFolder> scratch;
  ASSIGN_OR_RETURN(const LocalModel model,
                   FetchModel(source, flags.request, source.job ? scratch.emplace().path() : ""));
  if (flags.json) arguments.emplace_back("--json");
  return RunTrainer(command, model, arguments);
}

template <typename Number>
void PassOn(std::vector<std::string>& arguments, const char* flag, std::optional<Number> value) {
  if (value) arguments.push_back(fmt::format("{}={}", flag, *value));
}

void PassOn(std::vector<std::string>& arguments, const char* flag,
            const std::vector<std::string>& values) {
  for (const std::string& value : values) arguments.insert(arguments.end(), {flag, value});
}

void PassOnIfGiven(std::vector<std::string>& arguments, const char* flag,
                   const std::string& value) {
  if (!value.empty()) PassOn(arguments, flag, {value});
}

absl::StatusOr<int> Generate(const GenerateFlags& flags) {
  std::vector<std::string> arguments;
  PassOn(arguments, "--prompt", flags.prompts);
  PassOn(arguments, "--max-tokens", flags.max_tokens);
  PassOn(arguments, "--temperature", flags.temperature);
  PassOn(arguments, "--top-k", flags.top_k);
  PassOn(arguments, "--top-p", flags.top_p);
  PassOn(arguments, "--seed", flags.seed);
  if (flags.raw) arguments.emplace_back("--raw");
  if (flags.chat) arguments.emplace_back("--chat");
  return RunOnModel("generate", flags, arguments);
}

absl::StatusOr<int> Eval(const EvalFlags& flags) {
  std::vector<std::string> arguments;
  PassOn(arguments, "--data", flags.data);
  PassOn(arguments, "--sequence-length", flags.sequence_length);
  PassOnIfGiven(arguments, "--format", flags.format);
  if (flags.separator) PassOn(arguments, "--separator", {*flags.separator});
  PassOnIfGiven(arguments, "--loss-on", flags.loss_on);
  PassOn(arguments, "--column", flags.columns);
  return RunOnModel("eval", flags, arguments);
}

template <typename Flags>
Flags& BindToModel(Command& command, absl::StatusOr<int> (*run)(const Flags&)) {
  auto& flags = Bind<Flags>(command, run);
  command
      .Option("source", flags.source,
              "A job; a model's, an adapter's or a checkpoint's folder; or OWNER/NAME on the hub")
      .Required()
      .Option("--base", flags.request.base, "Where the model that an adapter belongs to is now");
  return flags;
}

}  // namespace

void AddModelCommands(Command& stoker) {
  Command exporter = stoker.Subcommand(
      "export", "Fetch a train job's model as a Hugging Face folder, or a command's output",
      "stoker export 12 my-model\nstoker export 12 my-adapter --adapter");
  ExportFlags& export_flags = BindToModel(exporter, Export);
  exporter.Option("folder", export_flags.folder, "Where to write it")
      .Required()
      .Flag("--adapter", export_flags.request.adapter_only,
            "Write a LoRA job's adapter for PEFT, in place of the merged model")
      .Flag("--force", export_flags.force, "Replace files that are there already");

  Command generate =
      stoker.Subcommand("generate", "Have a trained model continue a text",
                        "stoker generate 12 --prompt 'ROMEO:'\n"
                        "stoker generate ./my-model --prompt 'ROMEO:' --temperature 0");
  GenerateFlags& flags = BindToModel(generate, Generate);
  generate.Option("--prompt", flags.prompts, "The text to continue or answer; may be repeated")
      .Required()
      .Option("--max-tokens", flags.max_tokens, "The most tokens to add")
      .Option("--temperature", flags.temperature,
              "Higher is more random; 0 always takes the likeliest token")
      .Option("--top-k", flags.top_k, "Choose among this many of the likeliest tokens")
      .Option("--top-p", flags.top_p, "Choose among the likeliest tokens that add up to this")
      .Option("--seed", flags.seed, "Makes the sampling repeatable")
      .Flag("--raw", flags.raw, "Give the model the prompt as it is, with no template")
      .Flag("--chat", flags.chat, "Put the prompt in the chat template, however it was tuned");

  Command eval = stoker.Subcommand("eval", "Measure a model's loss and perplexity on some data",
                                   "stoker eval 12 --data test.jsonl\n"
                                   "stoker eval openai-community/gpt2 --data test.txt");
  EvalFlags& eval_flags = BindToModel(eval, Eval);
  eval.Option("--data", eval_flags.data, "A file, a folder or a glob; may be repeated")
      .Required()
      .Option("--sequence-length", eval_flags.sequence_length, "Tokens in each window")
      .Option("--format", eval_flags.format, "As `train.data.format`")
      .Option("--separator", eval_flags.separator, "As `train.data.separator`")
      .Option("--loss-on", eval_flags.loss_on, "As `train.data.loss_on`")
      .Option("--column", eval_flags.columns,
              "The file's name for a column, as in prompt=question; may be repeated");
}

}  // namespace stoker::cli
