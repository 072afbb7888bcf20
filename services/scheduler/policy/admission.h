#pragma once

#include "absl/status/statusor.h"
#include "services/scheduler/policy/cluster_state.h"

namespace stoker::scheduler {

// Plans `job`, whose defaults are filled in.
JobEntry MakeEntry(v1::Job job);

// Fills in the defaults that depend on the cluster, plans the job, and checks that it fits.
absl::StatusOr<JobEntry> Admit(const ClusterState& state, v1::JobSpec spec);

// Refuses a job that the nodes could not hold even when idle. Nodes that are down count, as they
// may return.
absl::Status CheckFits(const ClusterState& state, const JobEntry& entry);

}  // namespace stoker::scheduler
