// Where the records and the workers disagree: an attempt that was given up is still there, Redis
// has gone back in time, or a backup is restored. Work that is running is kept wherever that is
// safe.

#include "libs/base/status.h"
#include "libs/spec/defaults.h"
#include "libs/spec/job_state.h"
#include "libs/spec/proto_time.h"
#include "libs/spec/validate.h"
#include "services/scheduler/cluster/checkpoints.h"
#include "services/scheduler/cluster/cluster.h"
#include "services/scheduler/cluster/endings.h"
#include "services/scheduler/cluster/planning.h"
#include "services/scheduler/cluster/usage.h"

namespace stoker::scheduler {
namespace {

// It becomes part of a key in the store.
bool IsUid(const std::string& text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c); });
}

bool IsSound(const v1::Attempt& attempt) {
  std::set<std::string> nodes;
  for (int rank = 0; rank < attempt.replicas_size(); ++rank) {
    const v1::Replica& replica = attempt.replicas(rank);
    const bool opens_share = rank == 0 || replica.node() != attempt.replicas(rank - 1).node();
    if (replica.rank() != rank || (opens_share && !nodes.insert(replica.node()).second))
      return false;
  }
  return IsUid(attempt.uid()) && !nodes.empty();
}

bool IsPresumedLost(const v1::Replica& replica) { return replica.outcome().presumed(); }

// All of its nodes fell silent, and nothing has happened to the job since.
bool CanRevive(const v1::Job& job) {
  const v1::Attempt& attempt = LastAttempt(job);
  return job.state() == v1::JOB_STATE_QUEUED && attempt.end_reason() == v1::END_REASON_NODE_LOST &&
         FromProto(job.control_time()) <= FromProto(attempt.start_time()) &&
         std::ranges::all_of(attempt.replicas(), IsPresumedLost);
}

// Whether `placed` is a later state of the job than our record, and undoes no user's wish.
bool Supersedes(const v1::Job& placed, const v1::Job& ours) {
  const v1::Attempt& attempt = LastAttempt(placed);
  return placed.uid() == ours.uid() && ours.state() != v1::JOB_STATE_SUCCEEDED &&
         (ours.attempts().empty() || LastAttempt(ours).number() < attempt.number()) &&
         FromProto(ours.control_time()) <= FromProto(placed.control_time()) &&
         FromProto(ours.end_time()) <= FromProto(attempt.start_time());
}

bool HoldSameGpu(const JobEntry& a, const JobEntry& b, const std::string& node) {
  std::set<std::string> held;
  for (const JobEntry* entry : {&a, &b}) {
    for (const v1::Replica* replica : ReplicasOf(entry->job, ShareOn(*entry, node))) {
      for (const std::string& gpu : replica->gpus()) {
        if (!replica->has_exit_time() && !held.insert(gpu).second) return true;
      }
    }
  }
  return false;
}

}  // namespace

absl::Status CheckRecord(const v1::Job& job) {
  if (const auto problem = spec::FindProblem(job.spec())) {
    return Invalid("the record of job {}: {}", job.id(), problem->message);
  }
  if (job.id() > 0 && job.id() < std::numeric_limits<JobId>::max() && IsUid(job.uid()) &&
      v1::JobState_IsValid(job.state()) && job.state() != v1::JOB_STATE_UNSPECIFIED &&
      job.spec().has_replicas() && std::ranges::all_of(job.attempts(), IsSound) &&
      !(IsPlaced(job.state()) && job.attempts().empty())) {
    return absl::OkStatus();
  }
  return Invalid("the record of job {} is damaged", job.id());
}

void Cluster::SkipIdsBelow(JobId next) {
  if (next <= state_.next_job_id) return;
  effects_.warnings.push_back(
      fmt::format("Redis has gone back in time: it has no record of the jobs from {} to {}, and "
                  "only those that "
                  "workers still have will return",
                  state_.next_job_id, next - 1));
  state_.next_job_id = next;
  effects_.has_writes = true;
}

// A share that is neither the current one of its job nor taken back here is fenced: its report is
// ignored, and the orders discard it.
void Cluster::Account(NodeEntry& node, const v1::ShareReport& report, absl::Time now) {
  if (report.phase() == v1::SHARE_PHASE_GONE) return;
  const JobId id = report.job_id();
  const auto is_current = [&] {
    return node.jobs.contains(id) && LastAttempt(*Find(id)).uid() == report.attempt_uid();
  };
  if (is_current()) return;

  const v1::Job* ours = Find(id);
  if (ours != nullptr &&
      (ours->deleted() ||
       std::ranges::count(ours->attempts(), report.attempt_uid(), &v1::Attempt::uid) > 0)) {
    if (!ours->deleted() && LastAttempt(*ours).uid() == report.attempt_uid() && CanRevive(*ours)) {
      Revive(state_.jobs.at(id), now);
    }
  } else if (!report.has_job()) {
    node.is_unaccounted = true;  // The orders will not mention it, so its record comes next.
    return;
  } else if (const v1::Job& placed = report.job(); CheckRecord(placed).ok() &&
                                                   IsPlaced(placed.state()) && placed.id() == id &&
                                                   (ours == nullptr || Supersedes(placed, *ours))) {
    Adopt(placed, now);
  } else {
    effects_.warnings.push_back(
        fmt::format("{} has an attempt of job {} that Redis forgot; it is ended, since {}",
                    node.node.name(), id,
                    report.job().id() == 0 ? "it was not sealed under this scheduler's --token"
                                           : "the job has moved on"));
  }
  if (!is_current()) node.attempts_to_discard.insert(report.attempt_uid());
}

void Cluster::Adopt(const v1::Job& placed, absl::Time now) {
  effects_.warnings.push_back(fmt::format("job {}: adopted attempt {}, which Redis had forgotten",
                                          placed.id(), LastAttempt(placed).number()));
  SkipIdsBelow(placed.id() + 1);
  if (Find(placed.id()) == nullptr) return Reinstate(Insert(MakeEntry(state_, placed)), now);

  JobEntry& entry = state_.jobs.at(placed.id());
  v1::Job& job = entry.job;
  if (IsPlaced(job.state())) Abandon(entry, "a later attempt was found", now);
  *job.add_attempts() = LastAttempt(placed);
  job.clear_awaited_job_ids();
  for (const v1::Checkpoint& checkpoint : placed.checkpoints()) Keep(job, checkpoint);
  job.set_retries_used(placed.retries_used());
  job.set_out_of_memory_count(placed.out_of_memory_count());
  *job.mutable_time_used() = placed.time_used();
  *job.mutable_control_time() = placed.control_time();
  Reinstate(entry, now);
}

void Cluster::Revive(JobEntry& entry, absl::Time now) {
  v1::Job& job = entry.job;
  v1::Attempt& attempt = MutableLastAttempt(job);
  *job.mutable_time_used() = ToProto(FromProto(job.time_used()) - RunTime(attempt, now));
  Refund(job, effects_.writes.usage);
  attempt.clear_end_time();
  attempt.clear_end_reason();
  attempt.clear_stop_reason();
  attempt.clear_reason();
  for (v1::Replica& replica : *attempt.mutable_replicas()) {
    replica.clear_exit_time();
    replica.clear_outcome();
    replica.clear_end_time();
  }
  Reinstate(entry, now);
}

void Cluster::RuleOutRevivalsOn(const std::string& node, absl::Time now) {
  for (auto& [id, entry] : state_.jobs) {
    if (entry.job.attempts().empty()) continue;
    for (v1::Replica& replica : *MutableLastAttempt(entry.job).mutable_replicas()) {
      if (replica.node() != node || !IsPresumedLost(replica)) continue;
      replica.mutable_outcome()->clear_presumed();
      *replica.mutable_outcome()->mutable_exit_time() = ToProto(now);
      changed_jobs_.insert(id);
    }
  }
}

void Cluster::Reinstate(JobEntry& entry, absl::Time now) {
  const v1::Attempt& attempt = LastAttempt(entry.job);
  const bool is_stopping = attempt.stop_reason() != v1::END_REASON_UNSPECIFIED;
  Move(entry.job, is_stopping ? v1::JOB_STATE_STOPPING : v1::JOB_STATE_PREPARING, attempt.reason(),
       now);
  Occupy(entry, now);
  entry.settled_until = now;  // What came before may have been counted as lost.
  for (const ShareEntry& share : entry.shares) {
    if (IsLost(entry.job, share)) continue;
    NodeEntry& node = state_.nodes.at(share.node);
    node.last_heard = now;
    node.is_given_up = false;
    node.attempts_to_discard.erase(attempt.uid());
    if (node.node.drained()) Evict(entry, share.node, /*force=*/false, now);
    for (const JobId id : std::vector(node.jobs.begin(), node.jobs.end())) {
      JobEntry& other = state_.jobs.at(id);
      if (&other == &entry || !HoldSameGpu(entry, other, share.node)) continue;
      // One of the two is on the GPU, and the worker keeps the other waiting.
      ShareEntry& rival = ShareOn(other, share.node);
      if (rival.report.phase() != v1::SHARE_PHASE_UNSPECIFIED) {
        Lose(entry, ShareOn(entry, share.node), Loss::kCertain, "its GPU has gone to another job",
             now);
        break;
      }
      Lose(other, rival, Loss::kCertain, "its GPU has gone to another job", now);
    }
  }
}

void Cluster::Abandon(JobEntry& entry, const std::string& reason, absl::Time now) {
  for (ShareEntry& share : entry.shares) {
    share.report.Clear();
    if (!IsLost(entry.job, share)) Lose(entry, share, Loss::kPresumed, reason, now);
  }
  End(entry, now);
}

absl::Status Cluster::RestoreIdentity(const std::string& uid, JobId next_job_id) {
  if (!IsUid(uid) || next_job_id < 1) return Invalid("the backup names no cluster");
  if (uid != state_.uid) {
    if (state_.next_job_id > 1) {
      return Refused(
          "the backup is of cluster {}, and this one, {}, has jobs of its own\n"
          "hint: restore into a scheduler with an empty Redis",
          uid, state_.uid);
    }
    state_.former_uid = std::exchange(state_.uid, uid);
  }
  state_.next_job_id = std::max(state_.next_job_id, next_job_id);
  effects_.has_writes = true;
  return absl::OkStatus();
}

void Cluster::RestoreNode(const v1::Node& node, absl::Time now) {
  if (node.name().empty() || state_.nodes.contains(node.name()) || !CheckOffer(node.offer()).ok())
    return;
  NodeEntry& entry = NodeNamed(node.name(), now);
  entry.node.set_uid(node.uid());
  entry.node.set_address(node.address());
  *entry.node.mutable_offer() = node.offer();
  entry.node.set_drained(node.drained());
  entry.node.set_drain_reason(node.drain_reason());
  entry.is_unaccounted = true;
  MirrorNode(entry);
  changed_nodes_.insert(node.name());
}

absl::StatusOr<bool> Cluster::RestoreJob(v1::Job job, absl::Time now) {
  RETURN_IF_ERROR(CheckRecord(job));
  if (job.id() >= state_.next_job_id) return Invalid("job {} is newer than its backup", job.id());
  settled_time_ = now + kSettlingTime;
  if (const v1::Job* ours = Find(job.id())) {
    // One that was adopted first, or whose record comes in parts, has only its latest attempts.
    if (ours->uid() != job.uid() || ours->attempts().empty()) return false;
    auto& attempts = *job.mutable_attempts();
    attempts.erase(std::find_if(attempts.begin(), attempts.end(),
                                [&](const v1::Attempt& attempt) {
                                  return attempt.number() >= ours->attempts(0).number() ||
                                         !attempt.has_end_time();
                                }),
                   attempts.end());
    if (attempts.empty()) return false;
    attempts.MergeFrom(ours->attempts());
    state_.jobs.at(job.id()).job.mutable_attempts()->Swap(&attempts);
    changed_jobs_.insert(job.id());
    return false;
  }

  spec::FillDefaults(*job.mutable_spec());
  JobEntry& entry = Insert(MakeEntry(state_, std::move(job)));
  changed_jobs_.insert(entry.job.id());
  if (!HasEnded(entry.job.state())) {
    entry.queued_since = now;
    Enqueue(entry);
    Await(entry.job);
    needs_pass_ = true;
  }
  if (IsPlaced(entry.job.state())) {
    // If its workers still have the attempt, their reports revive it.
    Occupy(entry, now);
    entry.settled_until = now;
    Abandon(entry, "the cluster was restored from a backup", now);
  }
  return true;
}

}  // namespace stoker::scheduler
