#include "workers/daemon/supervisor/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <iostream>

#include "absl/time/clock.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/base/units.h"
#include "workers/daemon/supervisor/door.h"
#include "workers/daemon/supervisor/limits.h"
#include "workers/daemon/supervisor/log_relay.h"
#include "workers/daemon/supervisor/spawn.h"
#include "workers/daemon/supervisor/terminator.h"

namespace stoker::worker {
namespace {

// What the descendants get once nothing that could be saving is left.
constexpr absl::Duration kLinger = absl::Seconds(2);
constexpr absl::Duration kBusyPoll = absl::Milliseconds(100);
constexpr absl::Duration kIdlePoll = absl::Seconds(1);
// Far above a `sleep` or a `tee` beside a script that saves.
constexpr int64_t kLeastTrainerBytes = 32 * kMiB;
// What `torchrun` calls itself. With CUDA's libraries it can be larger than what it has launched.
constexpr std::string_view kTorchrun = "pt_elastic";
// Keeps room for the exit status, on a disk that the job may fill.
constexpr char kBallast[] = "ballast";
constexpr int64_t kBallastBytes = 256 * kKiB;

// Gives `launch` the secrets that this process was started with, and returns their values.
std::vector<std::string> AddSecrets(Launch& launch) {
  std::vector<std::string> values;
  for (const auto& [name, value] : CurrentEnvironment()) {
    if (!name.starts_with(kSecretPrefix)) continue;
    launch.environment[name.substr(kSecretPrefix.size())] = value;
    values.push_back(value);
  }
  return values;
}

class Supervisor {
 public:
  Supervisor(Path folder, SupervisorOrders orders)
      : folder_(std::move(folder)), orders_(std::move(orders)) {}

  absl::Status Run() {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (const auto ballast = File::Open(folder_ / kBallast, O_WRONLY | O_CREAT); ballast.ok()) {
      posix_fallocate(ballast->fd(), 0, kBallastBytes);
    }
    if (const LogRelay relay({AddSecrets(orders_.launch), orders_.log_limit_bytes});
        Start(relay.write_end())) {
      Watch();
    }
    door_.Close();
    orders_.confinement.cgroup.Destroy();
    status_.exited = true;
    status_.saved = status_.stopped && !cut_short_ &&
                    (status_.signal == 0 || terminator_.reached_handler()) &&
                    (status_.exit_code == 0 || !is_only_launcher_guarded_);
    // If the disk is still full it waits, or a job that has finished would be run again.
    RemoveAll(folder_ / kBallast).IgnoreError();
    absl::Status written;
    while (!(written = WriteStatus(folder_, status_)).ok() && Exists(folder_) && !status_.stopped) {
      const int signal = signals_.Await(kIdlePoll);
      if (signal == kSaveAndExitSignal || signal == kKillSignal) break;
    }
    return written;
  }

 private:
  absl::StatusOr<int> SpawnJob(int output_fd) const {
    RETURN_IF_ERROR(orders_.confinement.cgroup.Create(orders_.cpus, orders_.memory_limit_bytes));
    return Spawn(orders_.launch, orders_.confinement, {STDIN_FILENO, output_fd, output_fd});
  }

  bool Start(int output_fd) {
    const absl::StatusOr<int> pid = SpawnJob(output_fd);
    if (!pid.ok()) {
      status_.start_error = MessageOf(pid.status());
      status_.exit_code = ExitCodeOfNotStarting(pid.status());
      status_.exit_unix_micros = absl::ToUnixMicros(absl::Now());
      std::cerr << "stoker: " + Printable(status_.start_error) + "\n";
      return false;
    }
    status_.pid = *pid;
    Publish();
    return true;
  }

  // Until every descendant is gone.
  void Watch() {
    for (absl::Duration poll = kBusyPoll; OnSignal(signals_.Await(poll));) {
      if (!main_exited_) door_.Serve();
      const ProcessTree tree;
      if (!main_exited_ && limits_.Check(tree)) KillWithin(absl::ZeroDuration());
      if (status_.peak_memory_bytes > published_peak_ + published_peak_ / 100) Publish();
      const bool is_ending = status_.stopped || main_exited_ || kill_time_ < absl::InfiniteFuture();
      if (is_ending) End(tree);
      poll = is_ending || orders_.memory_limit_bytes > 0 || door_.is_busy() ? kBusyPoll : kIdlePoll;
    }
  }

  ProcessTree LessGuests(const ProcessTree& tree) const {
    return tree.Without([&](int pid) { return door_.IsGuests(pid); });
  }

  // Returns whether any descendant is left.
  bool OnSignal(int signal) {
    const bool any_left = ReapChildren();
    if (signal == kKillSignal) KillWithin(absl::ZeroDuration());
    if (signal == kSaveAndExitSignal && !main_exited_) {
      if (!std::exchange(status_.stopped, true)) JudgeReadinessToStop(LessGuests(ProcessTree()));
      KillWithin(absl::Seconds(orders_.grace_seconds));
    }
    return any_left;
  }

  // A launcher such as `torchrun` or `timeout` handles the signal only to pass it on to a program
  // that may not. That program is the largest other process, and may be between two files of a
  // save.
  void JudgeReadinessToStop(const ProcessTree& tree) {
    const ActingAs acting = orders_.confinement.account.Act();
    const Path checkpoints = orders_.launch.environment["STOKER_CHECKPOINT_DIR"];
    cut_short_ |= std::ranges::any_of(tree.all(), [&](const ProcessInfo& info) {
      return !info.handles_sigterm && FileWrittenBy(info.pid, checkpoints);
    });
    const auto largest = std::ranges::max_element(tree.all(), {}, [](const ProcessInfo& info) {
      return info.name == kTorchrun ? 0 : info.resident_bytes;
    });
    is_only_launcher_guarded_ = largest != tree.all().end() && !largest->handles_sigterm &&
                                largest->resident_bytes >= kLeastTrainerBytes;
  }

  bool ReapChildren() {
    while (true) {
      int wait_status = 0;
      rusage usage{};
      const pid_t pid = wait4(-1, &wait_status, WNOHANG, &usage);
      if (pid <= 0) return pid == 0;
      const int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
      const int exit_code = signal != 0 ? 128 + signal : WEXITSTATUS(wait_status);
      door_.OnExit(pid, exit_code);
      cut_short_ |= signal != 0 && signal != SIGTERM && terminator_.IsHandler(pid);
      // The kernel's own high-water mark catches what came and went between two polls.
      status_.peak_memory_bytes = std::max(status_.peak_memory_bytes, usage.ru_maxrss * kKiB);
      if (pid != status_.pid) continue;
      main_exited_ = true;
      status_.exit_unix_micros = absl::ToUnixMicros(absl::Now());
      status_.signal = signal;
      status_.exit_code = exit_code;
      // A shell or a launcher may have exited because of it.
      const bool may_be_kernels =
          signal == SIGKILL || (exit_code != 0 && !orders_.confinement.cgroup.empty());
      if (may_be_kernels && kill_time_ > absl::Now()) limits_.ExplainKill();
    }
  }

  void End(const ProcessTree& tree) {
    {
      const ActingAs acting = orders_.confinement.account.Act();
      terminator_.Advance(LessGuests(tree));
    }
    // One that is suspended could neither save nor let the others.
    for (const ProcessInfo& info : tree.all()) {
      if (!info.is_suspended || door_.IsGuests(info.pid)) continue;
      if (const std::optional<Process> process = Process::Open(info)) process->Signal(SIGCONT);
    }
    const bool may_be_saving = status_.stopped && terminator_.is_waiting();
    if (main_exited_ && !may_be_saving) {
      door_.Close();
      KillWithin(kLinger);
    }
    if (absl::Now() < kill_time_) return;
    cut_short_ |= !main_exited_ || may_be_saving;
    door_.Close();
    for (const ProcessInfo& info : tree.all()) {
      if (const std::optional<Process> process = Process::Open(info)) process->Signal(SIGKILL);
    }
  }

  void KillWithin(absl::Duration delay) { kill_time_ = std::min(kill_time_, absl::Now() + delay); }

  // A full disk must not stop the supervising, so these writes may fail.
  void Publish() {
    WriteStatus(folder_, status_).IgnoreError();
    published_peak_ = status_.peak_memory_bytes;
  }

  const SignalWaiter signals_{SIGCHLD, SIGIO, SIGPIPE, kSaveAndExitSignal, kKillSignal};
  const Path folder_;
  SupervisorOrders orders_;
  SupervisorStatus status_;
  Limits limits_{orders_, status_};
  Door door_{folder_, orders_};
  Terminator terminator_;
  absl::Time kill_time_ = absl::InfiniteFuture();
  int64_t published_peak_ = 0;
  bool main_exited_ = false;
  bool cut_short_ = false;
  bool is_only_launcher_guarded_ = false;
};

}  // namespace

absl::Status Supervise(const Path& folder) {
  ASSIGN_OR_RETURN(SupervisorOrders orders, ReadOrders(folder));
  return Supervisor(folder, std::move(orders)).Run();
}

}  // namespace stoker::worker
