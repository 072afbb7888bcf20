#pragma once

#include "services/scheduler/cluster/cluster.h"
#include "services/scheduler/cluster/ledger.h"

// The events that may concern ended jobs, which the cluster must first get back from the ledger.

namespace stoker::scheduler {

absl::StatusOr<v1::Job> GetJob(Cluster& cluster, Ledger& ledger, JobId id);
absl::StatusOr<v1::Job> SubmitJob(Cluster& cluster, Ledger& ledger, Submission submission,
                                  absl::Time now);
// Returns the job as the action left it.
absl::StatusOr<v1::Job> ControlJob(Cluster& cluster, Ledger& ledger, JobId id, Action action,
                                   absl::Time now);
absl::StatusOr<bool> RestoreJob(Cluster& cluster, Ledger& ledger, const v1::Job& job,
                                absl::Time now);
absl::Status ObserveReport(Cluster& cluster, Ledger& ledger, const v1::WorkerReport& report,
                           absl::Time now);

}  // namespace stoker::scheduler
