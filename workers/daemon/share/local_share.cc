#include "workers/daemon/share/local_share.h"

#include "absl/time/clock.h"
#include "libs/base/log.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "workers/daemon/share/orders.h"
#include "workers/daemon/share/prepare.h"

namespace stoker::worker {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
constexpr absl::Duration kObstaclePause = absl::Seconds(1);
// What the other replicas get once one has failed. They may hang in a collective for ever.
constexpr absl::Duration kAbortGrace = absl::Seconds(5);
// A disk that stays full for longer was probably filled by the job itself.
constexpr absl::Duration kFullDiskPatience = absl::Minutes(1);

bool IsTheJobsFault(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsNotFound(status) || absl::IsInvalidArgument(status);
}

v1::Outcome OutcomeOfNotStarting(const absl::Status& why) {
  if (absl::IsCancelled(why)) {
    return MakeOutcome(v1::END_REASON_DRAINED, 0, "stopped before it started");
  }
  if (absl::IsAborted(why)) return MakeOutcome(v1::END_REASON_GPU_FAILED, 0, MessageOf(why));
  return MakeOutcome(v1::END_REASON_FAILED, 1, MessageOf(why),
                     /*would_repeat=*/!absl::IsNotFound(why));
}

}  // namespace

LocalShare::LocalShare(v1::Assignment assignment, Site& site)
    : assignment_(std::move(assignment)),
      folder_(site.directory, assignment_),
      site_(site),
      master_port_(assignment_.master_port()),
      uploader_(assignment_, folder_, site),
      committer_(assignment_, folder_, replicas_, uploader_) {
  for (int i = 0; i < assignment_.replicas(); ++i) {
    const int rank = assignment_.first_rank() + i;
    const auto& gpus = AttemptOf(assignment_).replicas(rank).gpus();
    replicas_.emplace_back(folder_.replica(rank), folder_, assignment_.job().spec(),
                           std::vector(gpus.begin(), gpus.end()));
  }
  Publish(v1::SHARE_PHASE_PREPARING);
  thread_ = std::jthread([this](const std::stop_token& shutdown) { Run(shutdown); });
}

v1::ShareReport LocalShare::Report() const {
  const std::lock_guard lock(mutex_);
  v1::ShareReport report = report_;
  uploader_.AddTo(report);
  committer_.AddTo(report);
  return report;
}

void LocalShare::Follow(const v1::ShareOrders& orders) {
  if (int unknown = 0; orders.directive() != v1::DIRECTIVE_UNSPECIFIED) {
    master_port_.compare_exchange_strong(unknown, orders.master_port());
  }
  uploader_.Choose(orders.checkpoint_to_store());
  committer_.Follow(orders);
  if (const std::lock_guard lock(mutex_); !secrets_) {
    secrets_.emplace(orders.secrets().begin(), orders.secrets().end());
    orders_.Ring();
  }
  if (orders.directive() <= directive_) return;
  directive_ = orders.directive();
  if (directive_ >= v1::DIRECTIVE_STOP) give_up_preparing_.request_stop();
  orders_.Ring();
}

void LocalShare::Discard() {
  // Here and not on the thread, since the same orders may start the job's next attempt.
  KeepNewestCheckpoint();
  discarded_ = true;
  give_up_preparing_.request_stop();
  orders_.Ring();
}

void LocalShare::Run(const std::stop_token& shutdown) {
  const std::stop_callback on_shutdown(shutdown, [this] { give_up_preparing_.request_stop(); });
  const bool is_void = IsVoidedByReboot();
  const absl::Status launched = is_void ? absl::OkStatus() : Launch();
  if (shutdown.stop_requested()) return;
  if (!launched.ok() && !absl::IsCancelled(launched)) folder_.Note(MessageOf(launched));
  for (Replica& replica : replicas_) {
    if (is_void) replica.GiveUp(MakeOutcome(v1::END_REASON_NODE_LOST, 0, "its node restarted"));
    if (launched.ok() || replica.WasStarted()) continue;
    replica.GiveUp(setup_failure_.value_or(OutcomeOfNotStarting(launched)));
  }
  if (!Watch(shutdown)) return;

  const std::string& reason = replicas_.front().report().outcome().reason();
  Log("job {}: attempt {} is over{}{}", assignment_.job().id(), AttemptOf(assignment_).number(),
      reason.empty() ? "" : ": ", reason);
  if (!is_void) CommitLastCheckpoints(shutdown);
  if (shutdown.stop_requested()) return;
  Publish(v1::SHARE_PHASE_EXITED);
  if (!discarded_) uploader_.Finish();
  while (!discarded_) {
    if (shutdown.stop_requested()) return;
    orders_.Await(absl::Hours(1), shutdown);
  }
  RemoveFolder();
}

// A crash takes along what had not reached the disk, and may leave a file's name without its bytes.
// Only the trainer is known to sync what it writes, and to check what it reads.
bool LocalShare::IsVoidedByReboot() const {
  const bool is_trainers =
      assignment_.job().spec().has_train() && std::ranges::all_of(replicas_, &Replica::WasStarted);
  return !is_trainers && ReadFile(folder_.prepared()).value_or(BootId()) != BootId();
}

absl::Status LocalShare::Launch() {
  const bool is_new = std::ranges::none_of(replicas_, &Replica::WasStarted);
  // By an earlier run of the worker. Without it, every node stores every file again, even
  // one that another node has deleted.
  const absl::StatusOr<Restored> restored = Restored::Read(folder_);
  if (!restored.ok()) Warn("{}", MessageOf(restored.status()));
  uploader_.NoteRestored(restored.value_or(Restored()));
  Account account;
  Environment secrets;
  absl::Status status = Insist([&]() -> absl::Status {
    RETURN_IF_ERROR(MakeShareFolders(assignment_, folder_));
    if (!Exists(folder_.assignment()))
      RETURN_IF_ERROR(ReplaceFile(folder_.assignment(), assignment_.SerializeAsString(), 0600));
    ASSIGN_OR_RETURN(account, site_.isolation->AccountOf(assignment_.job().user()));
    if (std::ranges::all_of(replicas_, &Replica::WasStarted)) return absl::OkStatus();
    ASSIGN_OR_RETURN(secrets, AwaitSecrets());
    return absl::OkStatus();
  });
  if (is_new && status.ok()) status = PrepareAndAwaitOthers(secrets, account);
  // One that an earlier run of the worker started must not outlast the share.
  if (!status.ok() && (discarded_ || directive_ >= v1::DIRECTIVE_STOP) &&
      Exists(folder_.setup().supervisor())) {
    RunSetup(secrets, account).IgnoreError();
  }
  if (status.ok()) committer_.Begin(account, site_.news);
  // Even after a failure, those that an earlier run started must be found.
  for (Replica& replica : replicas_) {
    if (status.ok() || replica.WasStarted())
      status.Update(Insist([&] { return replica.StartOrFind(secrets); }));
  }
  if (is_new && status.ok()) {
    Log("job {}: attempt {} has started", assignment_.job().id(), AttemptOf(assignment_).number());
  }
  return status;
}

absl::StatusOr<Environment> LocalShare::AwaitSecrets() {
  const auto& names = assignment_.job().spec().secrets();
  const std::stop_token give_up = give_up_preparing_.get_token();
  std::unique_lock lock(mutex_);
  while (!names.empty() && !secrets_ && !give_up.stop_requested()) {
    lock.unlock();
    orders_.Await(absl::Hours(1), give_up);
    lock.lock();
  }
  const Environment secrets = secrets_.value_or(Environment());
  for (const std::string& name : names) {
    if (secrets.contains(name)) continue;
    return Invalid("the secret {0} is not set\nhint: run `stoker secret set {0}`, and then retry",
                   name);
  }
  return secrets;
}

absl::Status LocalShare::PrepareAndAwaitOthers(const Environment& secrets, const Account& account) {
  const std::stop_token give_up = give_up_preparing_.get_token();
  if (!Exists(folder_.prepared())) RETURN_IF_ERROR(Insist([&] { return Fetch(secrets); }));
  RETURN_IF_ERROR(Insist([&] { return OpenTo(account, assignment_, folder_, site_); }));
  if (!assignment_.job().spec().setup().empty()) RETURN_IF_ERROR(RunSetup(secrets, account));

  if (directive_ == v1::DIRECTIVE_UNSPECIFIED) Publish(v1::SHARE_PHASE_READY);
  while (directive_ == v1::DIRECTIVE_UNSPECIFIED && !give_up.stop_requested()) {
    orders_.Await(absl::Hours(1), give_up);
  }
  for (const Replica& replica : replicas_) {
    site_.gpus.Refresh(replica.gpus(), give_up);
    if (const auto fault = site_.gpus.FaultOf(replica.gpus()))
      return absl::AbortedError(fault->reason);
  }
  if (give_up.stop_requested()) return absl::CancelledError();

  int rank = assignment_.first_rank();
  for (const Replica& replica : replicas_) {
    const SupervisorOrders orders =
        OrdersForReplica(assignment_, rank++, master_port_, folder_, site_, account);
    RETURN_IF_ERROR(Insist([&] { return WriteOrders(replica.folder().root, orders); }));
  }
  return absl::OkStatus();
}

absl::Status LocalShare::Fetch(const Environment& secrets) {
  ASSIGN_OR_RETURN(const Preparation preparation,
                   Prepare(assignment_, secrets, folder_, site_, give_up_preparing_.get_token()));
  uploader_.NoteRestored(preparation.restored);
  const std::lock_guard lock(mutex_);
  if (preparation.found_checkpoint)
    *report_.mutable_found_checkpoint() = *preparation.found_checkpoint;
  return absl::OkStatus();
}

absl::Status LocalShare::RunSetup(const Environment& secrets, const Account& account) {
  Replica setup(folder_.setup(), folder_, assignment_.job().spec(), /*gpus=*/{});
  RETURN_IF_ERROR(Insist([&]() -> absl::Status {
    if (!setup.WasStarted()) {
      RETURN_IF_ERROR(
          WriteOrders(setup.folder().root, OrdersForSetup(assignment_, folder_, site_, account)));
    }
    return setup.StartOrFind(secrets);
  }));
  while (!setup.has_exited()) {
    // A worker that merely shuts down leaves it running, as it does the job.
    const bool is_giving_up = give_up_preparing_.stop_requested();
    if (discarded_ || directive_ >= v1::DIRECTIVE_STOP) {
      setup.Kill();
    } else if (is_giving_up) {
      return absl::CancelledError();
    }
    setup.Poll(kPollInterval);
  }
  if (give_up_preparing_.stop_requested()) return absl::CancelledError();
  v1::Outcome outcome = setup.report().outcome();
  if (outcome.end_reason() == v1::END_REASON_SUCCEEDED) return absl::OkStatus();
  outcome.set_reason("setup failed: " + outcome.reason());
  setup_failure_ = outcome;
  return Refused("{}", outcome.reason());
}

absl::Status LocalShare::Insist(const std::function<absl::Status()>& action) {
  while (true) {
    absl::Status status = action();
    if (!status.ok() && give_up_preparing_.stop_requested()) status = absl::CancelledError();
    const bool is_final = status.ok() || absl::IsCancelled(status) || IsTheJobsFault(status);
    {
      const std::lock_guard lock(mutex_);
      report_.set_obstacle(is_final ? ""
                                    : "its node cannot start it: " +
                                          Printable(MessageOf(status), /*keep_lines=*/true));
    }
    if (is_final) return status;
    Bell().Await(kObstaclePause, give_up_preparing_.get_token());
  }
}

bool LocalShare::Watch(const std::stop_token& shutdown) {
  absl::Time kill_time = absl::InfiniteFuture();
  while (!std::ranges::all_of(replicas_, &Replica::has_exited)) {
    if (directive_ == v1::DIRECTIVE_ABORT)
      kill_time = std::min(kill_time, absl::Now() + kAbortGrace);
    for (Replica& replica : replicas_) {
      if (discarded_ || absl::Now() >= kill_time) {
        replica.Kill();
      } else if (directive_ >= v1::DIRECTIVE_STOP) {
        replica.Stop();
      }
    }
    // Only the first that runs is waited for.
    absl::Duration wait = kPollInterval;
    for (Replica& replica : replicas_) {
      if (replica.has_exited()) continue;
      replica.Poll(replica.report().pid() == 0 ? wait / 10 : wait);
      replica.CheckGpus(site_.gpus, shutdown);
      wait = absl::ZeroDuration();
    }
    if (shutdown.stop_requested()) return false;  // A check may have been cut short.
    if (!discarded_) committer_.Advance(directive_).IgnoreError();
    Publish(v1::SHARE_PHASE_RUNNING);
  }
  return true;
}

void LocalShare::CommitLastCheckpoints(const std::stop_token& shutdown) {
  const absl::Time deadline = absl::Now() + kFullDiskPatience;
  while (!discarded_ && !shutdown.stop_requested()) {
    const absl::Status status = committer_.Finish(directive_);
    if (status.ok()) return;
    if (absl::Now() >= deadline)
      return folder_.Note("its last checkpoint is not committed: " + MessageOf(status));
    orders_.Await(kObstaclePause, shutdown);
  }
}

void LocalShare::Publish(v1::SharePhase phase) {
  const std::lock_guard lock(mutex_);
  // Each report costs the scheduler a round, so the other phases wait for the next one.
  bool is_urgent = phase == v1::SHARE_PHASE_READY;
  report_.set_phase(phase);
  int i = 0;
  for (const Replica& replica : replicas_) {
    v1::ReplicaReport& shown =
        i < report_.replicas_size() ? *report_.mutable_replicas(i) : *report_.add_replicas();
    is_urgent |=
        shown.pid() != replica.report().pid() || shown.has_outcome() != replica.has_exited();
    shown = replica.report();
    ++i;
  }
  if (is_urgent) site_.news.Ring();
}

void LocalShare::KeepNewestCheckpoint() {
  const v1::Job& job = assignment_.job();
  const v1::ShareReport report = Report();
  // Until it is done, the job's processes or the uploader may be using the files.
  if (report.phase() != v1::SHARE_PHASE_DONE) return;
  const auto has_succeeded = [](const v1::ReplicaReport& replica) {
    return replica.outcome().end_reason() == v1::END_REASON_SUCCEEDED;
  };
  // An attempt that stored none may still have the one that it restored.
  const auto& stored =
      report.stored_checkpoints().empty() ? job.checkpoints() : report.stored_checkpoints();
  if (stored.empty() || std::ranges::all_of(report.replicas(), has_succeeded)) return;
  const std::string& subfolder = stored.rbegin()->folder();
  site_.kept_checkpoints.Keep(
      job.uid(), subfolder.empty() ? folder_.checkpoints() : folder_.checkpoints() / subfolder);
}

void LocalShare::RemoveFolder() {
  committer_.Abandon();
  uploader_.Abandon();
  // The assignment goes first, so that a folder that is half removed is never taken up again.
  RemoveAll(folder_.assignment()).IgnoreError();
  if (const absl::Status removed = RemoveAll(folder_.root()); !removed.ok())
    Warn("{}", MessageOf(removed));
  gone_ = true;
  if (directive_ >= v1::DIRECTIVE_STOP) site_.news.Ring();  // The worker may be waiting to leave.
}

}  // namespace stoker::worker
