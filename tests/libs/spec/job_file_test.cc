#include "libs/spec/job_file.h"

#include <google/protobuf/util/message_differencer.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "libs/spec/defaults.h"
#include "libs/spec/schema.h"
#include "libs/spec/validate.h"
#include "tests/libs/support.h"

namespace stoker::spec {
namespace {

constexpr char kTrain[] = R"(name: tale
resources: {memory: 1.5GiB}
checkpoint: {every: 200 steps}
train:
  model: {family: llama, layers: 2, heads: 4, hidden_size: 64}
  data:
    path: input.txt
  steps: 2000
  precision: auto
)";

absl::StatusOr<v1::JobSpec> Parse(const std::string& text,
                                  const std::vector<std::string>& sets = {}) {
  return ParseJob(text, "job.yaml", sets);
}

absl::StatusOr<v1::JobSpec> Filled(const std::string& text,
                                   const std::vector<std::string>& sets = {}) {
  absl::StatusOr<v1::JobSpec> job = Parse(text, sets);
  if (job.ok()) FillDefaults(*job);
  return job;
}

MATCHER_P(IsJob, expected, "") {
  *result_listener << (arg.ok() ? arg->DebugString() : MessageOf(arg.status()));
  return arg.ok() && google::protobuf::util::MessageDifferencer::Equals(*arg, expected);
}

TEST(JobFile, FillsInTheDocumentedDefaults) {
  v1::JobSpec job = *Parse(kTrain);
  FillDefaults(job);
  EXPECT_EQ(FormatJob(job), R"(version: 1
name: tale
queue: default
replicas: 1
resources:
  memory: 1536MiB
retries: 3
preemptible: true
grace_period: 2m
stall_timeout: 30m
checkpoint:
  every: 200 steps
  keep: 3
train:
  model:
    family: llama
    layers: 2
    heads: 4
    hidden_size: 64
    kv_heads: 4
    intermediate_size: 192
    vocab_size: 256
  data:
    path: input.txt
    tokenizer: bytes
    validation: 0.1
    loss_on: completion
  sequence_length: 1024
  batch_size: 8
  steps: 2000
  eval_every: 200
  seed: 1337
  optimizer:
    learning_rate: 0.0006
    min_learning_rate: 6e-05
    warmup_steps: 100
    beta1: 0.9
    beta2: 0.95
    weight_decay: 0.1
    max_grad_norm: 1
  parallel:
    tensor: 1
    pipeline: 1
)");
  EXPECT_THAT(Filled(FormatJob(job)), IsJob(job));
}

TEST(JobFile, ACommandHasItsOwnDefaults) {
  v1::JobSpec job = *Parse("command: /usr/bin/python train.py");
  FillDefaults(job);
  EXPECT_THAT(job.command(), testing::ElementsAre("bash", "-e", "-c", "/usr/bin/python train.py"));
  EXPECT_EQ(job.name(), "python");
  EXPECT_EQ(std::tuple(job.retries(), job.preemptible(), job.resources().cpus()),
            std::tuple(0, false, 1));
}

TEST(JobFile, ReadsTheSameHoweverItWasSaved) {
  const v1::JobSpec clean = *Parse(kTrain);
  std::string utf16 = "\xff\xfe";
  for (const char letter : std::string(kTrain)) utf16 += {letter, '\0'};
  for (
      const std::string& text : {
          "\xef\xbb\xbf" + std::string(kTrain),
          absl::StrReplaceAll(kTrain, {{"\n", "\r\n"}}),
          absl::StrReplaceAll(kTrain, {{"\n", "  \n\n"}, {"llama", "Llama"}, {"2000", "2e3"}}),
          "# A title\n---\n" + std::string(kTrain) + "---\n",
          absl::StrReplaceAll(kTrain, {{"\n", "\r"}}),
          utf16,
          std::string(
              R"({"name": "tale", "resources": {"memory": "1536M"}, "checkpoint": {"every": "200 steps"},
	"train": {"model": {"family": "llama", "layers": 2, "heads": 4, "hidden_size": 64},
	"data": {"path": ["input.txt"]}, "steps": 2000}})"),
      }) {
    EXPECT_THAT(Parse(text), IsJob(clean)) << text;
  }
}

TEST(JobFile, ReadsTheEscapesThatJsonWritersUse) {
  EXPECT_THAT(
      Parse(R"({"command": ["\ud83d\udd25 \u00e9\/", "\\ud83d\\udd25"]})").value().command(),
      testing::ElementsAre("🔥 é/", R"(\ud83d\udd25)"));
}

TEST(JobFile, AnyTextSurvivesPrintingAndReading) {
  const std::vector<std::string> pieces = {
      "a", " ", "\n", "\t", "\r", "\"", "'",    "\\", ":",  "#",   "-", "~",      "null",  "[",
      "{", ",", "*",  "&",  "!",  "%",  "\x1b", "é",  "🔥", "---", ".", "\u00a0", "\u0085"};
  std::mt19937 random(1);
  const auto text = [&] {
    std::string result;
    for (int count = random() % 4; count > 0; --count) result += pieces[random() % pieces.size()];
    return result;
  };
  for (int round = 0; round < 1000; ++round) {
    v1::JobSpec job;
    for (const std::string& word : round % 2 == 0 ? ScriptPrefix() : std::vector<std::string>{"x"})
      job.add_command(word);
    job.add_command(text());
    (*job.mutable_env())["KEY"] = text();
    ASSERT_THAT(Parse(FormatJob(job)), IsJob(job)) << FormatJob(job);
  }
}

TEST(JobFile, SetOverridesAtAnyDepth) {
  const v1::JobSpec job =
      *Parse(kTrain, {"train.steps=5", "train.optimizer.beta1=0.5", "env.A=[b=c]",
                      "train.data.path=[a, b]", "checkpoint.every=auto"});
  EXPECT_EQ(job.train().steps(), 5);
  EXPECT_EQ(job.train().optimizer().beta1(), 0.5);
  EXPECT_EQ(job.env().at("A"), "[b=c]");
  EXPECT_THAT(job.train().data().path(), testing::ElementsAre("a", "b"));
  EXPECT_FALSE(job.checkpoint().has_every());
}

TEST(JobFile, SetReplacesTheRunsLengthInEitherUnit) {
  const v1::TrainSpec in_epochs = Parse(kTrain, {"train.epochs=2"}).value().train();
  EXPECT_TRUE(in_epochs.epochs() == 2 && !in_epochs.has_steps());
  const v1::TrainSpec in_steps = Parse(kTrain, {"train.epochs=2", "train.steps=5"}).value().train();
  EXPECT_TRUE(in_steps.steps() == 5 && !in_steps.has_epochs());
}

TEST(JobFile, AMistakeIsNamedWithItsPlace) {
  const auto with = [](const char* line) { return Parse(std::string(kTrain) + line); };
  EXPECT_THAT(
      with("  batchsize: 4"),
      FailsWith("job.yaml:10: unknown field `train.batchsize`\nhint: did you mean `batch_size`?"));
  EXPECT_THAT(with("batch_size: 4"), FailsWith("did you mean `train.batch_size`?"));
  EXPECT_THAT(with("lr: 4"), FailsWith("did you mean `train.optimizer.learning_rate`?"));
  EXPECT_THAT(with("LR: 4"), FailsWith("variable `env.LR`, or `train.optimizer.learning_rate`?"));
  EXPECT_THAT(with("WARMUP: 4"), FailsWith("did you mean the variable `env.WARMUP`?"));
  EXPECT_THAT(with("PRIORITY: 4"), FailsWith("did you mean `priority`?"));
  EXPECT_THAT(with("Priority: 4"), FailsWith("did you mean `priority`?"));
  EXPECT_THAT(with("  steps: 4"),
              FailsWith("job.yaml:10: `steps` is given twice\nhint: it is also at job.yaml:8"));
  EXPECT_THAT(with("  batch_size: 0"),
              FailsWith("job.yaml:10: `train.batch_size` must be at least 1"));
  EXPECT_THAT(with("  batch_size: 1.5"),
              FailsWith("job.yaml:10: `train.batch_size`: `1.5` is not a whole number"));
  EXPECT_THAT(with("  seed: 4294967296"), FailsWith("is not between 0 and 4294967295"));
  EXPECT_THAT(with("  epochs: 2"), FailsWith("both set the run's length"));
  EXPECT_THAT(with("time_limit:"), FailsWith("job.yaml:10: `time_limit` has no value"));
  EXPECT_THAT(with("time_limit: 4:00"),
              FailsWith("job.yaml:10: `time_limit`: `4:00` is not a length of time"));
  EXPECT_THAT(with("time_limit: 0s"), FailsWith("must be between 1s and"));
  EXPECT_THAT(with("setup: make"), FailsWith("job.yaml:10: `setup` belongs to a `command` job"));
  EXPECT_THAT(with("secrets: [RANK]"), FailsWith("`secrets` must hold names of"));
  EXPECT_THAT(with("env: {RANK: 3}"), FailsWith("`env.RANK` is set by Stoker"));
  EXPECT_THAT(with("command: ls"), FailsWith("and has both"));
  EXPECT_THAT(with("version: 2"), FailsWith("reads version 1"));
  EXPECT_THAT(with("env: {A: b"), FailsWith("job.yaml:10: not valid YAML"));
  EXPECT_THAT(with("---\nname: b"), FailsWith("job.yaml:11: a second job"));
  EXPECT_THAT(Parse(""), FailsWith("and has neither"));
  EXPECT_THAT(Parse(kTrain, {"train.model.heads=3"}),
              FailsWith("(64) must be a multiple of `heads` (3)"));
  EXPECT_THAT(Parse(kTrain, {"train.model.family=bert"}), FailsWith("not one of: gpt2, llama"));
  EXPECT_THAT(Parse(kTrain, {"train.steps"}), FailsWith("not an assignment"));
  EXPECT_THAT(Parse(kTrain, {"time_limit="}), FailsWith("has no value"));
}

TEST(JobFile, ALayoutSurvivesPrintingAndAutoLeavesItOpen) {
  const v1::JobSpec job = *Filled(kTrain, {"train.parallel={tensor: 2, pipeline: 2, shard: all}",
                                           "train.recompute=true", "train.offload=false"});
  EXPECT_EQ(job.replicas(), 4);
  EXPECT_EQ(job.train().parallel().shard(), v1::SHARDING_ALL);
  EXPECT_TRUE(job.train().recompute() && job.train().has_offload());
  EXPECT_THAT(Filled(FormatJob(job)), IsJob(job));
  EXPECT_THAT(
      Filled(kTrain, {"train.parallel.shard=auto", "train.recompute=auto", "train.offload=Auto"}),
      IsJob(*Filled(kTrain)));
}

TEST(JobFile, ALayoutMustDivideTheReplicasAndTheModel) {
  EXPECT_THAT(Parse(kTrain, {"train.parallel.tensor=2", "replicas=3"}),
              FailsWith("--set replicas=3: `replicas` is 3, and each copy of the model takes 2: "
                        "tensor 2 × pipeline 1\nhint: use a multiple, such as 4"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel.pipeline=2", "replicas=4", "min_replicas=1"}),
              FailsWith("`min_replicas` is 1, and each copy of the model takes 2"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel.tensor=3"}),
              FailsWith("does not divide the model's 4 heads\nhint: this model allows 1, 2, 4"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel.pipeline=3"}),
              FailsWith("one of the model's 2 layers"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel.tensor=0"}), FailsWith("tensor` must be at least 1"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel={tensor: 2, pipeline: 2147483647}"}),
              FailsWith("pipeline` must be at most 2048"));
  EXPECT_THAT(Parse(kTrain, {"train.parallel.shard=3"}), FailsWith("auto, none, optimizer, all"));
  // Its shape is not known yet.
  EXPECT_TRUE(Parse(kTrain, {"train.model={from: a/b}", "train.parallel.tensor=3"}).ok());
}

TEST(JobFile, WhereAndWhenAJobRunsSurvivesPrinting) {
  const v1::JobSpec job =
      *Filled(R"(command: [work]
queue: Vision_2.a
replicas: 4
min_replicas: 2
after: [13, 12, 13]
resources:
  gpus: 2
  disk: 100G
  gpu_memory: 40GiB
  gpu_model: A100 80GB
  labels: {zone: a, rack: 007}
  other: {tpu: 4}
)",
              {"resources.labels.example.com/tier=gold", "resources.other.a.b=2"});
  using testing::Pair;
  EXPECT_THAT(job.after(), testing::ElementsAre(12, 13));
  EXPECT_TRUE(job.preemptible());
  EXPECT_EQ(job.resources().disk_bytes(), int64_t{100} << 30);
  EXPECT_THAT(job.resources().labels(),
              testing::UnorderedElementsAre(Pair("zone", "a"), Pair("rack", "007"),
                                            Pair("example.com/tier", "gold")));
  EXPECT_THAT(job.resources().other(),
              testing::UnorderedElementsAre(Pair("tpu", 4), Pair("a.b", 2)));
  EXPECT_THAT(Parse(FormatJob(job)), IsJob(job));
  EXPECT_THAT(Parse(kTrain, {"after=7"})->after(), testing::ElementsAre(7));
  EXPECT_EQ(Filled(kTrain, {"resources.gpu_model=H100"})->resources().gpus(), 1);
}

TEST(JobFile, APrintedJobDoesNotTurnElasticWithItsSize) {
  const std::string printed = FormatJob(*Filled(kTrain, {"replicas=4"}));
  EXPECT_EQ(Filled(printed, {"replicas=8"}).value().min_replicas(), 8);
  EXPECT_EQ(Filled(printed, {"replicas=2"}).value().min_replicas(), 2);
}

TEST(JobFile, AWishThatNoNodeCouldMeetIsRefused) {
  const auto with = [](const std::vector<std::string>& sets) { return Parse("command: ls", sets); };
  EXPECT_THAT(with({"queue=a b"}), FailsWith("`queue` must be 1 to 63 letters"));
  EXPECT_THAT(with({"queue=-a"}), FailsWith("`queue` must be"));
  EXPECT_THAT(with({"min_replicas=0"}), FailsWith("must be at least 1"));
  EXPECT_THAT(with({"min_replicas=2"}), FailsWith("(2) is more than `replicas` (1)"));
  EXPECT_THAT(with({"replicas=2", "min_replicas=1", "preemptible=false"}),
              FailsWith("an elastic job is stopped"));
  EXPECT_THAT(with({"after=1,2"}), FailsWith("`1,2` is not a job's id"));
  EXPECT_THAT(with({"after=[0]"}), FailsWith("`after` must be at least 1"));
  std::string ids;
  for (int id = 1; id <= 1001; ++id) ids += fmt::format("{},", id);
  EXPECT_THAT(with({"after=[" + ids + "]"}), FailsWith("names 1001 jobs, and the limit is 1000"));
  EXPECT_THAT(with({"resources.gpu_model=H100"}), FailsWith("the job takes no GPU"));
  EXPECT_THAT(with({"resources.gpu_memory=40G"}), FailsWith("the job takes no GPU"));
  EXPECT_THAT(with({"resources.gpus=1", "resources.gpu_model= "}), FailsWith("must be words"));
  EXPECT_THAT(with({"resources.gpus=65"}), FailsWith("must be at most 64"));
  EXPECT_THAT(with({"resources.labels.a.b=c d"}),
              FailsWith("--set resources.labels.a.b=c d: `resources.labels.a.b` must have"));
  EXPECT_THAT(with({"resources.other.tpu=many"}),
              FailsWith("`resources.other.tpu`: `many` is not a whole number"));
  EXPECT_THAT(with({"resources.other.tpu=0"}), FailsWith("must be at least 1"));
  EXPECT_THAT(with({"resources.other.GPU=1"}), FailsWith("has a field of its own"));
}

TEST(JobFile, RefusesWhatIsTooDeepOrExpandsTooFar) {
  EXPECT_THAT(Parse(std::string(20, '[') + std::string(20, ']')), FailsWith("more than 16 levels"));
  EXPECT_THAT(Parse(std::string(100'000, '[')), FailsWith("more than 16 levels"));
  EXPECT_THAT(Parse("env: &a {b: *a}"), FailsWith("more than 16 levels"));
  std::string bomb = "k0: &k0 x\n";
  for (int level = 1; level < 12; ++level) {
    bomb += fmt::format("k{0}: &k{0} [*k{1}, *k{1}, *k{1}, *k{1}, *k{1}, *k{1}, *k{1}, *k{1}]\n",
                        level, level - 1);
  }
  EXPECT_THAT(Parse(bomb), FailsWith("larger than the limit of 1.0 MiB"));
}

constexpr char kTuning[] = "train: {model: {from: owner/name}, data: {path: a.jsonl}}";

TEST(JobFile, AModelToStartFromLeavesItsShapeOpenAndLowersTheRate) {
  const v1::TrainSpec full = Filled(kTuning)->train();
  EXPECT_FALSE(HasShape(full.model()) || full.has_sequence_length());
  EXPECT_EQ(full.data().tokenizer(), "");
  EXPECT_EQ(full.optimizer().learning_rate(), 2e-5);

  const v1::JobSpec lora = *Filled(kTuning, {"train.lora={}", "train.model.positions=512"});
  EXPECT_EQ(lora.train().lora().ShortDebugString(),
            R"(rank: 8 alpha: 16 targets: "all" base_bits: 16)");
  EXPECT_EQ(lora.train().optimizer().learning_rate(), 2e-4);
  EXPECT_EQ(lora.train().sequence_length(), 512);
  EXPECT_THAT(Filled(FormatJob(lora)), IsJob(lora));
}

TEST(JobFile, ColumnsAndSeparatorsReadBackAsTyped) {
  const v1::JobSpec job = *Filled(
      kTuning, {R"(train.data={path: a.csv, columns: {prompt: "007"}, separator: "\n\n# "})"});
  EXPECT_EQ(job.train().data().columns().at("prompt"), "007");
  EXPECT_EQ(job.train().data().separator(), "\n\n# ");
  EXPECT_THAT(Filled(FormatJob(job)), IsJob(job));
  const v1::JobSpec joined = *Filled(kTuning, {"train.data={path: a.csv, separator: ''}"});
  EXPECT_TRUE(joined.train().data().has_separator());
  EXPECT_THAT(Filled(FormatJob(joined)), IsJob(joined));
}

TEST(JobFile, AJobComesAfterTheOneThatItStartsFrom) {
  EXPECT_THAT(Filled(kTuning, {"train.model.from=job:7", "after=[9, 7]"})->after(),
              testing::ElementsAre(7, 9));
  for (const std::string id : {"", "0", "-1", "name", "7 ", "99999999999"}) {
    EXPECT_THAT(Parse(kTuning, {"train.model={from: 'job:" + id + "'}"}), FailsWith("a job's id"));
  }
}

TEST(JobFile, RefusesTuningSettingsThatCannotWork) {
  EXPECT_THAT(Parse(kTuning, {"train.lora.base_bits=3"}), FailsWith("must be 16, 8 or 4"));
  EXPECT_THAT(Parse(kTuning, {"train.lora.rank=0"}), FailsWith("must be at least 1"));
  EXPECT_THAT(Parse(kTuning, {"train.data.columns.q=prompt"}), FailsWith("goes on the right"));
  EXPECT_THAT(Parse(kTuning, {"train.model.from=https://huggingface.co/a/b"}), FailsWith("a URL"));
  for (const std::string from : {"job:1", "/models/a", "s3://bucket/a"}) {
    EXPECT_THAT(Parse(kTuning, {"train.model.from=" + from, "train.model.revision=main"}),
                FailsWith("a name on the hub"));
  }
}

void ExpectDocumented(const google::protobuf::Descriptor& section, const std::string& page) {
  for (int i = 0; i < section.field_count(); ++i) {
    const Field& field = *section.field(i);
    if (IsSection(field)) {
      ExpectDocumented(*field.message_type(), page);
    } else {
      EXPECT_THAT(page, testing::ContainsRegex("[`.]" + KeyOf(field) + "`")) << field.full_name();
    }
  }
}

TEST(JobFile, TheReferenceHasEveryField) {
  ExpectDocumented(*v1::JobSpec::descriptor(), *ReadFile(STOKER_SOURCE_DIR "/docs/job-file.md"));
}

}  // namespace
}  // namespace stoker::spec
