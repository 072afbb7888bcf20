#include "libs/spec/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/ascii.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/base/units.h"
#include "libs/plan/choose.h"
#include "libs/spec/defaults.h"
#include "libs/spec/inputs.h"
#include "libs/spec/job_file.h"
#include "libs/spec/proto_time.h"
#include "libs/spec/schema.h"

namespace stoker::spec {
namespace {

using plan::kMaxReplicas;

constexpr int32_t kMaxInt = std::numeric_limits<int32_t>::max();
constexpr int kMaxHeadSize = 256;
constexpr int kByteTokens = 256;
constexpr int kMaxSecrets = 32;
// Linux refuses to start a program with a longer argument or variable.
constexpr size_t kMaxWordBytes = 128 * kKiB - 1;

bool IsNumber(const std::string& text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

bool IsVariableName(const std::string& text) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !text.empty() && !IsNumber(text.substr(0, 1)) && std::ranges::all_of(text, is_word);
}

bool IsWordOf(std::string_view text, std::string_view marks, size_t longest) {
  const auto is_allowed = [&](char c) {
    return absl::ascii_isalnum(c) || marks.find(c) != std::string_view::npos;
  };
  return !text.empty() && text.size() <= longest && absl::ascii_isalnum(text[0]) &&
         std::ranges::all_of(text, is_allowed);
}

bool IsSetByStoker(const std::string& variable) {
  constexpr std::array kNames = {"CUDA_VISIBLE_DEVICES",
                                 "GROUP_RANK",
                                 "LOCAL_RANK",
                                 "LOCAL_WORLD_SIZE",
                                 "MASTER_ADDR",
                                 "MASTER_PORT",
                                 "NODE_RANK",
                                 "PET_MASTER_ADDR",
                                 "PET_MASTER_PORT",
                                 "PET_NNODES",
                                 "PET_NODE_RANK",
                                 "RANK",
                                 "STOKER_ATTEMPT",
                                 "STOKER_CHECKPOINT_DIR",
                                 "STOKER_JOB_ID",
                                 "STOKER_METRICS_FILE",
                                 "STOKER_OUTPUT_DIR",
                                 "WORLD_SIZE"};
  return std::ranges::find(kNames, variable) != kNames.end();
}

// Collects the first failed check.
class Checker {
 public:
  template <typename... Args>
  void Require(bool holds, const std::string& path, fmt::format_string<Args...> rest,
               Args&&... args) {
    if (holds || problem) return;
    problem = {path, fmt::format("`{}` {}", path, fmt::format(rest, std::forward<Args>(args)...))};
  }

  template <typename Number>
  void Between(const std::string& path, Number value, std::type_identity_t<Number> least,
               std::type_identity_t<Number> most) {
    Require(value >= least, path, "must be at least {}, not {}", least, value);
    Require(value <= most, path, "must be at most {}, not {}", most, value);
  }

  void Time(const std::string& path, const google::protobuf::Duration& value,
            absl::Duration least) {
    Require(FromProto(value) >= least && FromProto(value) <= absl::Hours(24 * 3650), path,
            "must be between {} and 3650d, not {}", SpellDuration(least),
            SpellDuration(FromProto(value)));
  }

  // Text that will be handed to the operating system.
  void Word(const std::string& path, const std::string& text) {
    Require(text.find('\0') == std::string::npos, path, "holds a NUL character");
    Require(text.size() <= kMaxWordBytes, path, "holds {}, and the limit is 128 KiB",
            FormatBytes(std::ssize(text)));
  }

  // A local path, or one in S3.
  void Location(const std::string& path, const std::string& text) {
    Word(path, text);
    Require(!text.empty(), path, "holds an empty path");
    Require(IsInS3(text) || text.find("://") == std::string::npos, path,
            "is a URL that Stoker cannot reach\nhint: name a local path, or `s3://BUCKET/KEY`");
  }

  std::optional<Problem> problem;
};

// What only a gRPC client can send: fields and enum values of a newer schema.
void CheckKnown(Checker& check, const google::protobuf::Message& message, const std::string& path) {
  const auto& reflection = *message.GetReflection();
  check.Require(reflection.GetUnknownFields(message).empty(), path,
                "has a field that this version of Stoker does not know");
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  for (const Field* field : fields) {
    const std::string inner = path + "." + field->name();
    if (field->enum_type() != nullptr) {
      const int number = reflection.GetEnumValue(message, field);
      check.Require(field->enum_type()->FindValueByNumber(number) != nullptr, inner,
                    "has the unknown value {}", number);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      CheckKnown(check, reflection.GetMessage(message, field), inner);
    }
  }
}

void CheckShape(Checker& check, const v1::ModelSpec& model) {
  const char* const example =
      "is required\nhint: for example `model: {family: gpt2, layers: 4, heads: 4, hidden_size: "
      "128}`, or `model: {from: openai-community/gpt2}`";
  check.Require(model.family() != v1::MODEL_FAMILY_UNSPECIFIED, "train.model.family", "{}",
                example);
  check.Require(model.has_layers(), "train.model.layers", "{}", example);
  check.Require(model.has_heads(), "train.model.heads", "{}", example);
  check.Require(model.has_hidden_size(), "train.model.hidden_size", "{}", example);
  check.Between("train.model.layers", model.layers(), 1, 4096);
  check.Between("train.model.heads", model.heads(), 1, 4096);
  check.Between("train.model.hidden_size", model.hidden_size(), 1, 1 << 17);
  check.Between("train.model.kv_heads", model.kv_heads(), 1, model.heads());
  check.Between("train.model.intermediate_size", model.intermediate_size(), 1, 1 << 20);
  if (model.has_vocab_size())
    check.Between("train.model.vocab_size", model.vocab_size(), 1, 1 << 22);
  if (model.has_positions()) check.Between("train.model.positions", model.positions(), 1, 1 << 24);
  if (model.has_head_size())
    check.Between("train.model.head_size", model.head_size(), 1, kMaxHeadSize);
  if (check.problem) return;

  const int head_size =
      model.has_head_size() ? model.head_size() : model.hidden_size() / model.heads();
  const bool is_gpt2 = model.family() == v1::MODEL_FAMILY_GPT2;
  check.Require(model.has_head_size() || model.hidden_size() % model.heads() == 0,
                "train.model.hidden_size", "({}) must be a multiple of `heads` ({})",
                model.hidden_size(), model.heads());
  check.Require(!is_gpt2 || head_size * model.heads() == model.hidden_size(),
                "train.model.head_size", "must be `hidden_size` / `heads` for gpt2");
  check.Require(head_size <= kMaxHeadSize, "train.model.heads",
                "leaves {} channels to each head, and the most is {}\nhint: use more heads",
                head_size, kMaxHeadSize);
  check.Require(is_gpt2 || head_size % 2 == 0, "train.model.heads",
                "leaves {} channels to each head, and rotary positions need an even number",
                head_size);
  check.Require(!is_gpt2 || model.kv_heads() == model.heads(), "train.model.kv_heads",
                "must equal `heads` for gpt2\nhint: `family: llama` has grouped heads");
  check.Require(model.heads() % model.kv_heads() == 0, "train.model.kv_heads",
                "({}) must divide `heads` ({})", model.kv_heads(), model.heads());
}

void CheckModel(Checker& check, const v1::JobSpec& job) {
  const v1::TrainSpec& train = job.train();
  const v1::ModelSpec& model = train.model();
  if (model.from().empty() || HasShape(model)) CheckShape(check, model);
  if (!model.from().empty()) check.Location("train.model.from", model.from());
  const bool is_job = model.from().starts_with("job:");
  check.Require(!is_job || BaseJobOf(job), "train.model.from",
                "must give a job's id\nhint: for example `job:12`");
  check.Require(model.revision().empty() || (IsRelative(model.from()) && !is_job),
                "train.model.revision",
                "belongs to a `from` that is a name on the hub\nhint: remove it");
  check.Require(model.revision().empty() || IsWordOf(model.revision(), "-_./", 128),
                "train.model.revision", "must be a branch, a tag or a commit");
  if (train.data().tokenizer() == "bytes" && model.has_vocab_size()) {
    check.Between("train.model.vocab_size", model.vocab_size(), kByteTokens, kMaxInt);
  }
  if (train.has_sequence_length()) {
    check.Between("train.sequence_length", train.sequence_length(), 1, 1 << 20);
  }
  check.Require(!model.has_positions() || train.sequence_length() <= model.positions(),
                "train.sequence_length", "is {}, and the model takes at most {} tokens",
                train.sequence_length(), model.positions());
}

void CheckLora(Checker& check, const v1::TrainSpec& train) {
  const v1::LoraSpec& lora = train.lora();
  check.Require(!train.model().from().empty(), "train.lora",
                "adapts a trained model\nhint: name one in `train.model.from`");
  check.Between("train.lora.rank", lora.rank(), 1, 1024);
  check.Between("train.lora.alpha", lora.alpha(), 1e-6, 1e6);
  check.Require(lora.base_bits() == 16 || lora.base_bits() == 8 || lora.base_bits() == 4,
                "train.lora.base_bits", "must be 16, 8 or 4, not {}", lora.base_bits());
}

void CheckData(Checker& check, const v1::DataSpec& data) {
  constexpr std::array kColumns = {"text",  "prompt", "completion", "instruction",
                                   "input", "output", "messages"};
  check.Require(!data.path().empty(), "train.data.path",
                "is required\nhint: for example `data: {{path: input.txt}}`");
  for (const std::string& path : data.path()) check.Location("train.data.path", path);
  if (!data.tokenizer().empty()) check.Location("train.data.tokenizer", data.tokenizer());
  if (!data.chat_template().empty())
    check.Location("train.data.chat_template", data.chat_template());
  for (const auto& [role, name] : data.columns()) {
    check.Require(std::ranges::find(kColumns, role) != kColumns.end(), "train.data.columns." + role,
                  "is not one of: {}\nhint: the file's own name goes on the right, as in "
                  "`prompt: question`",
                  fmt::join(kColumns, ", "));
    check.Require(!name.empty(), "train.data.columns." + role, "is empty");
  }
  const v1::Validation& validation = data.validation();
  if (validation.has_path()) check.Location("train.data.validation", validation.path());
  check.Require(validation.fraction() >= 0 && validation.fraction() < 1, "train.data.validation",
                "must be a path, or a share from 0 to below 1, not {}", validation.fraction());
}

void CheckOptimizer(Checker& check, const v1::OptimizerSpec& optimizer) {
  const std::string section = "train.optimizer.";
  check.Between(section + "learning_rate", optimizer.learning_rate(), 0,
                std::numeric_limits<float>::max());
  check.Require(optimizer.min_learning_rate() >= 0 &&
                    optimizer.min_learning_rate() <= optimizer.learning_rate(),
                section + "min_learning_rate", "must be between 0 and `learning_rate` ({}), not {}",
                optimizer.learning_rate(), optimizer.min_learning_rate());
  check.Between(section + "warmup_steps", optimizer.warmup_steps(), 0, kMaxInt);
  check.Between(section + "beta1", optimizer.beta1(), 0, 0.999999);
  check.Between(section + "beta2", optimizer.beta2(), 0, 0.999999);
  check.Between(section + "weight_decay", optimizer.weight_decay(), 0, 1e6);
  check.Between(section + "max_grad_norm", optimizer.max_grad_norm(), 0, 1e30);
}

void CheckParallel(Checker& check, const v1::JobSpec& job) {
  const v1::TrainSpec& train = job.train();
  const v1::ParallelSpec& parallel = train.parallel();
  const int copy = plan::ReplicasOfACopy(train);
  for (const auto& [path, replicas] :
       {std::pair{"replicas", job.replicas()}, {"min_replicas", job.min_replicas()}}) {
    check.Require(replicas % copy == 0, path,
                  "is {}, and each copy of the model takes {}: tensor {} × pipeline {}\n"
                  "hint: use a multiple, such as {}",
                  replicas, copy, parallel.tensor(), parallel.pipeline(),
                  CeilDiv(replicas, copy) * copy);
  }
  if (check.problem || !(train.model().from().empty() || HasShape(train.model()))) return;
  const plan::Decoder decoder = plan::DescribeDecoder(train);
  const absl::Status divisible =
      plan::CheckDivisible(decoder, parallel.tensor(), parallel.pipeline());
  if (divisible.ok()) return;
  check.problem = {
      parallel.pipeline() > decoder.layers ? "train.parallel.pipeline" : "train.parallel.tensor",
      MessageOf(divisible)};
}

// Before `replicas`, whose default follows from them.
void CheckDegrees(Checker& check, const v1::ParallelSpec& parallel) {
  check.Between("train.parallel.tensor", parallel.tensor(), 1, kMaxGpusOfANode);
  check.Between("train.parallel.pipeline", parallel.pipeline(), 1,
                kMaxReplicas / std::max(1, parallel.tensor()));
}

void CheckTrain(Checker& check, const v1::JobSpec& job) {
  const v1::TrainSpec& train = job.train();
  check.Require(job.setup().empty(), "setup", "belongs to a `command` job\nhint: remove it");
  check.Require(!job.one_per_node(), "one_per_node",
                "belongs to a `command` job; the trainer takes a replica for each GPU");
  CheckModel(check, job);
  if (train.has_lora()) CheckLora(check, train);
  CheckData(check, train.data());
  check.Between("train.batch_size", train.batch_size(), 1, 1 << 20);
  if (train.has_micro_batch_size()) {
    check.Between("train.micro_batch_size", train.micro_batch_size(), 1, train.batch_size());
  }
  check.Require(!train.has_steps() || !train.has_epochs(), "train.epochs",
                "and `train.steps` both set the run's length\nhint: keep one");
  if (train.has_steps()) check.Between("train.steps", train.steps(), 1, 1'000'000'000);
  if (train.has_epochs()) check.Between("train.epochs", train.epochs(), 1, 1'000'000);
  if (train.has_eval_every()) check.Between("train.eval_every", train.eval_every(), 1, kMaxInt);
  CheckOptimizer(check, train.optimizer());
  CheckParallel(check, job);

  check.Require(job.resources().gpus() <= 1, "resources.gpus",
                "must be 0 or 1 for a train job, whose replica takes at most one GPU");
  check.Require(job.workdir().empty(), "workdir", "belongs to a `command` job, not to `train`");
}

void CheckCommand(Checker& check, const v1::JobSpec& job) {
  check.Require(!job.command(0).empty(), "command", "starts with an empty word");
  for (const std::string& word : job.command()) check.Word("command", word);
  check.Word("setup", job.setup());
  check.Word("workdir", job.workdir());
  check.Require(job.workdir().find("://") == std::string::npos, "workdir",
                "is a URL\nhint: name a local folder");
  check.Require(!job.checkpoint().has_every(), "checkpoint.every",
                "belongs to a `train` job; a command decides for itself when to save");
}

void CheckEnvironment(Checker& check, const v1::JobSpec& job) {
  for (const auto& [name, value] : job.env()) {
    check.Require(IsVariableName(name), "env." + name,
                  "is not a variable's name\nhint: use letters, digits and `_`");
    check.Require(!IsSetByStoker(name), "env." + name, "is set by Stoker itself\nhint: remove it");
    check.Word("env." + name, fmt::format("{}={}", name, value));
  }
  check.Require(job.secrets_size() <= kMaxSecrets, "secrets", "names {}, and the limit is {}",
                job.secrets_size(), kMaxSecrets);
  for (const std::string& name : job.secrets()) {
    check.Require(IsSecretName(name), "secrets", "must hold names of {}", kSecretNameRule);
    check.Require(!job.env().contains(name), "secrets",
                  "names `{}`, which is also in `env`\nhint: remove it from `env`", name);
  }
}

void CheckGpus(Checker& check, const v1::Resources& resources) {
  check.Between("resources.gpus", resources.gpus(), 0, kMaxGpusOfANode);
  const char* const no_gpu = "is set, and the job takes no GPU\nhint: set `resources.gpus`";
  if (resources.has_gpu_memory_bytes()) {
    check.Require(resources.gpus() > 0, "resources.gpu_memory", "{}", no_gpu);
    check.Require(resources.gpu_memory_bytes() >= kMiB, "resources.gpu_memory",
                  "must be at least 1MiB");
  }
  if (const std::string& model = resources.gpu_model(); !model.empty()) {
    check.Require(resources.gpus() > 0, "resources.gpu_model", "{}", no_gpu);
    check.Require(model.size() <= kMaxNameLength && Printable(model) == model &&
                      std::ranges::any_of(model, absl::ascii_isalnum),
                  "resources.gpu_model",
                  "must be words of a model's name, in at most {} bytes\n"
                  "hint: for example `H100` or `A100 80GB`",
                  kMaxNameLength);
  }
}

void CheckResources(Checker& check, const v1::Resources& resources) {
  CheckGpus(check, resources);
  if (resources.has_cpus()) check.Between("resources.cpus", resources.cpus(), 1, 65536);
  check.Require(!resources.has_memory_bytes() || resources.memory_bytes() >= kMiB,
                "resources.memory", "must be at least 1MiB");
  check.Require(resources.disk_bytes() >= 0, "resources.disk", "cannot be negative");

  check.Require(resources.labels_size() <= kMaxLabels, "resources.labels",
                "has {} labels, and the limit is {}", resources.labels_size(), kMaxLabels);
  for (const auto& [name, value] : resources.labels()) {
    check.Require(IsLabelWord(name) && IsLabelWord(value), "resources.labels." + name,
                  "must have a name and a value of {}", kLabelRule);
  }
  check.Require(resources.other_size() <= kMaxOtherKinds, "resources.other",
                "has {} kinds, and the limit is {}", resources.other_size(), kMaxOtherKinds);
  for (const auto& [name, amount] : resources.other()) {
    const std::string path = "resources.other." + name;
    check.Require(IsLabelWord(name), path, "must have a name of {}", kLabelRule);
    check.Require(!IsBuiltInResource(name), path,
                  "has a field of its own\nhint: use `resources.gpus`, `cpus`, `memory` or `disk`");
    check.Between(path, amount, 1, kMaxOtherAmount);
  }
}

void CheckReplicas(Checker& check, const v1::JobSpec& job) {
  check.Between("replicas", job.replicas(), 1, kMaxReplicas);
  check.Between("min_replicas", job.min_replicas(), 1, kMaxReplicas);
  check.Require(
      job.min_replicas() <= job.replicas(), "min_replicas",
      "({}) is more than `replicas` ({})\nhint: `replicas` is the most that the job takes",
      job.min_replicas(), job.replicas());
  check.Require(job.preemptible() || job.min_replicas() == job.replicas(), "preemptible",
                "is false, but an elastic job is stopped to change its size\n"
                "hint: set it to true, or remove `min_replicas`");
}

void CheckScheduling(Checker& check, const v1::JobSpec& job) {
  check.Require(job.name().size() <= kMaxNameLength && Printable(job.name()) == job.name(), "name",
                "must be at most {} bytes, with no control characters", kMaxNameLength);
  check.Require(job.name().empty() || !IsNumber(job.name()), "name",
                "cannot be a number, which would be taken for an id");
  check.Require(IsQueueName(job.queue()), "queue", "must be {}", kQueueNameRule);
  check.Require(job.after_size() <= kMaxAfter, "after", "names {} jobs, and the limit is {}",
                job.after_size(), kMaxAfter);
  for (const int32_t id : job.after()) check.Between("after", id, 1, kMaxInt);
  CheckReplicas(check, job);
  CheckResources(check, job.resources());

  if (job.has_time_limit()) check.Time("time_limit", job.time_limit(), absl::Seconds(1));
  check.Between("retries", job.retries(), 0, 1000);
  check.Time("grace_period", job.grace_period(), absl::ZeroDuration());
  check.Time("stall_timeout", job.stall_timeout(), absl::Seconds(1));

  if (const std::string& to = job.checkpoint().to(); !to.empty()) {
    check.Location("checkpoint.to", to);
    check.Require(!IsRelative(to), "checkpoint.to",
                  "must be an absolute folder or an `s3://` prefix, since workers write to it");
  }
  check.Between("checkpoint.keep", job.checkpoint().keep(), 1, 1000);
  if (const v1::Interval& every = job.checkpoint().every(); every.has_time()) {
    check.Time("checkpoint.every", every.time(), absl::Milliseconds(1));
  } else if (job.checkpoint().has_every()) {
    check.Between("checkpoint.every", every.steps(), 1, kMaxInt);
  }
}

}  // namespace

bool IsQueueName(std::string_view text) { return IsWordOf(text, "-_.", 63); }

bool IsLabelWord(std::string_view text) { return IsWordOf(text, "-_./", 128); }

bool IsSecretName(const std::string& text) {
  return text.size() <= 128 && IsVariableName(text) && !IsSetByStoker(text);
}

bool IsBuiltInResource(std::string_view name) {
  constexpr std::array kNames = {"cpu", "cpus", "disk", "gpu", "gpus", "memory"};
  return std::ranges::find(kNames, absl::AsciiStrToLower(std::string(name))) != kNames.end();
}

bool HasShape(const v1::ModelSpec& model) {
  return model.family() != v1::MODEL_FAMILY_UNSPECIFIED && model.has_layers() &&
         model.has_heads() && model.has_hidden_size() && model.has_kv_heads() &&
         model.has_intermediate_size() && model.has_vocab_size() &&
         (model.from().empty() || model.has_positions());
}

std::optional<Problem> FindProblem(const v1::JobSpec& given) {
  if (given.has_version() && given.version() != 1) {
    return Problem{"version", fmt::format("`version` is {}, and this Stoker reads version 1",
                                          given.version())};
  }
  if (given.has_train() == !given.command().empty()) {
    return Problem{"command", fmt::format("a job needs either `train` or `command`, and has {}",
                                          given.has_train() ? "both" : "neither")};
  }
  Checker check;
  check.Require(given.ByteSizeLong() <= kMaxJobBytes, "spec", "is larger than the limit of {}",
                FormatBytes(kMaxJobBytes));
  CheckKnown(check, given, "spec");

  v1::JobSpec job = given;
  FillDefaults(job);
  if (job.has_train()) CheckDegrees(check, job.train().parallel());
  CheckScheduling(check, job);
  CheckEnvironment(check, job);
  job.has_train() ? CheckTrain(check, job) : CheckCommand(check, job);
  return check.problem;
}

std::string NameAfter(const std::string& text) {
  const std::string name = Printable(text);
  if (name.empty() || name.size() + 4 > kMaxNameLength) return "job";
  return IsNumber(name) ? "job-" + name : name;
}

}  // namespace stoker::spec
