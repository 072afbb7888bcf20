// submit and run.

#include <unistd.h>

#include <csignal>

#include "libs/base/text.h"
#include "libs/spec/job_file.h"
#include "libs/spec/job_state.h"
#include "libs/spec/proto_time.h"
#include "libs/spec/validate.h"
#include "services/cli/commands.h"
#include "services/cli/inputs.h"
#include "services/cli/output.h"
#include "services/cli/progress_view.h"

namespace stoker::cli {
namespace {

struct SubmitFlags : CommonFlags {
  std::vector<std::string> files;
  std::vector<std::string> words;
  std::vector<std::string> sets;
  bool hold = false;
  std::string name;
  std::string queue;
  std::string workdir;
  std::optional<int> gpus;
  std::optional<int> cpus;
  std::optional<int64_t> memory_bytes;
  std::optional<int> replicas;
  std::optional<int> priority;
  std::optional<int> retries;
  std::optional<absl::Duration> time_limit;
};

absl::Status ApplyFlags(const SubmitFlags& flags, v1::JobSpec& job) {
  for (const std::string& text : flags.words) {
    if (!IsUtf8(text)) return Invalid("`{}` is not UTF-8 text", text);
  }
  if (!flags.words.empty()) job.mutable_command()->Assign(flags.words.begin(), flags.words.end());
  if (!flags.name.empty()) job.set_name(flags.name);
  if (!flags.queue.empty()) job.set_queue(flags.queue);
  if (!flags.workdir.empty()) job.set_workdir(flags.workdir);
  if (flags.gpus) job.mutable_resources()->set_gpus(*flags.gpus);
  if (flags.cpus) job.mutable_resources()->set_cpus(*flags.cpus);
  if (flags.memory_bytes) job.mutable_resources()->set_memory_bytes(*flags.memory_bytes);
  if (flags.replicas) job.set_replicas(*flags.replicas);
  if (flags.priority) job.set_priority(*flags.priority);
  if (flags.retries) job.set_retries(*flags.retries);
  if (flags.time_limit) *job.mutable_time_limit() = ToProto(*flags.time_limit);
  const std::optional<spec::Problem> problem = spec::FindProblem(job);
  return problem ? Invalid("{}", problem->message) : absl::OkStatus();
}

// Reads and checks every job before it sends any, so that a mistake in one submits nothing.
absl::Status SubmitAll(const SubmitFlags& flags,
                       const std::function<void(const Client&, const v1::Job&)>& each) {
  if (flags.files.empty() == flags.words.empty()) {
    return Invalid(
        "give either a job file or a command\nhint: for example `job.yaml`, or `-- python "
        "train.py`");
  }
  Inputs inputs;
  std::vector<std::pair<std::string, v1::JobSpec>> jobs;
  const auto within = [](const std::string& file, const absl::Status& status) {
    return file.empty() || absl::IsUnavailable(status) ? status : Within(file, status);
  };
  for (const std::string& file : flags.words.empty() ? flags.files : std::vector<std::string>{""}) {
    ASSIGN_OR_RETURN(v1::JobSpec job,
                     flags.words.empty()
                         ? spec::ReadJobFile(file, flags.sets)
                         : spec::ParseJob("command: [x]", "the command", flags.sets));
    RETURN_IF_ERROR(ApplyFlags(flags, job));
    RETURN_IF_ERROR(within(file, inputs.Collect(job, (Path(".") / file).parent_path())));
    jobs.emplace_back(file, std::move(job));
  }

  ASSIGN_OR_RETURN(const Client client, Client::Open());
  RETURN_IF_ERROR(inputs.Upload(client));
  // The first needs no trial: if it is refused, nothing has been submitted.
  for (const auto& [file, job] : std::span(jobs).subspan(1)) {
    RETURN_IF_ERROR(within(file, client.Validate(job)));
  }
  for (const auto& [file, job] : jobs) {
    const absl::StatusOr<v1::Job> accepted = client.Submit(job, flags.hold);
    RETURN_IF_ERROR(within(file, accepted.status()));
    each(client, *accepted);
  }
  return absl::OkStatus();
}

absl::Status Submit(const SubmitFlags& flags) {
  return SubmitAll(flags, [&](const Client&, const v1::Job& job) {
    flags.json ? PrintJson(job) : fmt::print("{}\n", job.id());
    std::fflush(stdout);
  });
}

// Ctrl-C stops the watching, never the job.
void DetachOnInterrupt(int32_t id) {
  static std::string farewell;
  farewell = fmt::format(
      "\njob {0} goes on; `stoker logs -f {0}` follows it, and `stoker cancel {0}` stops it\n", id);
  std::signal(SIGINT, [](int signal) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, farewell.data(), farewell.size());
    _exit(128 + signal);
  });
}

absl::StatusOr<v1::Job> Follow(const Client& client, const v1::Job& job, bool json) {
  DetachOnInterrupt(job.id());
  if (job.spec().has_train()) {
    ProgressView view;
    return client.Watch(job.id(), absl::InfiniteFuture(),
                        [&](const v1::Job& now) { view.Show(now); });
  }
  ASSIGN_OR_RETURN(const v1::Job placed, client.Get(std::to_string(job.id())));
  if (!IsPlaced(placed.state()) && !HasEnded(placed.state()))
    fmt::print(stderr, "{}\n", Summary(placed));
  v1::StreamLogsRequest request;
  request.set_id(job.id());
  request.set_follow(true);
  LogPrinter printer(json ? stderr : stdout, /*as_json=*/false);
  RETURN_IF_ERROR(client.ReadLogs(request, [&](const auto& piece) { printer.Print(piece); }));
  return client.Watch(job.id(), absl::InfiniteFuture(), [](const v1::Job&) {});
}

void PrintTrained(const v1::Job& job) {
  const v1::Progress& progress = job.progress();
  const absl::Duration took = FromProto(job.end_time()) - FromProto(job.attempts(0).start_time());
  fmt::print("{} after {} in {}: loss {:.4f}{}\n", Summary(job), Count(progress.step(), "step"),
             FormatElapsed(took), progress.loss(),
             progress.has_validation_loss()
                 ? fmt::format(", validation loss {:.4f}", progress.validation_loss())
                 : "");
  fmt::print(stderr, "next: `stoker generate {0} --prompt TEXT`, or `stoker export {0} DIR`\n",
             job.id());
}

int Run(const SubmitFlags& flags) {
  absl::StatusOr<v1::Job> job =
      Invalid("`run` follows one job\nhint: `submit` takes several files");
  if (flags.files.size() <= 1) {
    const absl::Status submitted =
        SubmitAll(flags, [&](const Client& client, const v1::Job& accepted) {
          job = Follow(client, accepted, flags.json);
        });
    if (!submitted.ok()) job = submitted;
  }
  if (!job.ok()) {
    PrintError(job.status());
    return kExitRunFailed;
  }
  if (flags.json) PrintJson(*job);
  if (job->state() != v1::JOB_STATE_SUCCEEDED) {
    PrintError(Internal("{}", Summary(*job)));
    return std::max(1, job->exit_code());
  }
  if (!flags.json && job->spec().has_train()) PrintTrained(*job);
  return 0;
}

void AddFlags(Command& command, SubmitFlags& flags) {
  command.Option("file", flags.files, "A job file, in YAML or JSON; or put a command after `--`")
      .Option("--set", flags.sets, "Override a setting, as in train.steps=100; may be repeated")
      .Flag("--hold", flags.hold, "Keep it out of the queue until `stoker release`")
      .Option("--name", flags.name, "The job's name")
      .Option("--gpus", flags.gpus, "GPUs for each replica")
      .Option("--cpus", flags.cpus, "Cores for each replica")
      .SizeOption("--memory", flags.memory_bytes, "A limit on each replica's memory, such as 16G")
      .Option("--replicas", flags.replicas, "Processes started together")
      .Option("--queue", flags.queue, "The queue to wait in")
      .Option("--priority", flags.priority, "Higher runs first")
      .Option("--time-limit", flags.time_limit, "The most it may run, such as 90m or 12:00:00")
      .Option("--retries", flags.retries, "Reruns after its own failure")
      .Option("--workdir", flags.workdir,
              "The folder that a command starts in; a relative one is sent along");
}

}  // namespace

void AddSubmitCommands(Command& stoker, const std::vector<std::string>& words) {
  Command submit = stoker.Subcommand("submit", "Queue jobs, and print their ids",
                                     "stoker submit job.yaml --set train.steps=100\n"
                                     "stoker submit --gpus 1 --time-limit 2h -- python train.py");
  auto& submit_flags = Bind<SubmitFlags>(submit, Submit);
  submit_flags.words = words;
  AddFlags(submit, submit_flags);

  Command run = stoker.Subcommand("run", "Queue a job, and follow it to its end",
                                  "stoker run job.yaml\nstoker run --gpus 1 -- nvidia-smi");
  auto& run_flags = Bind<SubmitFlags>(run, Run);
  run_flags.words = words;
  AddFlags(run, run_flags);
}

}  // namespace stoker::cli
