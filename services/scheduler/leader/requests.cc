#include "services/scheduler/leader/requests.h"

#include "libs/base/status.h"
#include "libs/spec/job_state.h"

namespace stoker::scheduler {
namespace {

// A job that has no record is no error.
absl::Status Recall(Cluster& cluster, Ledger& ledger, JobId id) {
  if (cluster.Find(id) != nullptr) return absl::OkStatus();
  absl::StatusOr<v1::Job> ended = ledger.ReadJob(id);
  if (absl::IsNotFound(ended.status())) return absl::OkStatus();
  RETURN_IF_ERROR(ended);
  if (!HasEnded(ended->state())) return Unavailable("Redis has just gone back in time");
  cluster.Recall(*std::move(ended));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Job> GetJob(Cluster& cluster, Ledger& ledger, JobId id) {
  RETURN_IF_ERROR(Recall(cluster, ledger, id));
  const v1::Job* job = cluster.Find(id);
  if (job == nullptr || job->deleted()) return NoSuchJob(id);
  return *job;
}

absl::StatusOr<v1::Job> SubmitJob(Cluster& cluster, Ledger& ledger, Submission submission,
                                  absl::Time now) {
  absl::StatusOr<JobId> id = absl::NotFoundError("");
  if (!submission.request_id.empty())
    id = ledger.FindByRequest(submission.user, submission.request_id);
  if (absl::IsNotFound(id.status())) id = cluster.Submit(std::move(submission), now);
  RETURN_IF_ERROR(id);
  return GetJob(cluster, ledger, *id);
}

absl::StatusOr<v1::Job> ControlJob(Cluster& cluster, Ledger& ledger, JobId id, Action action,
                                   absl::Time now) {
  RETURN_IF_ERROR(Recall(cluster, ledger, id));
  RETURN_IF_ERROR(cluster.Control(id, action, now));
  return *cluster.Find(id);
}

absl::StatusOr<bool> RestoreJob(Cluster& cluster, Ledger& ledger, const v1::Job& job,
                                absl::Time now) {
  RETURN_IF_ERROR(Recall(cluster, ledger, job.id()));
  return cluster.RestoreJob(job, now);
}

absl::Status ObserveReport(Cluster& cluster, Ledger& ledger, const v1::WorkerReport& report,
                           absl::Time now) {
  for (const v1::ShareReport& share : report.shares()) {
    if (share.phase() != v1::SHARE_PHASE_GONE)
      RETURN_IF_ERROR(Recall(cluster, ledger, share.job_id()));
  }
  return cluster.Observe(report, now);
}

}  // namespace stoker::scheduler
