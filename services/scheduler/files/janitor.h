#pragma once

#include <thread>

#include "libs/base/bell.h"
#include "services/scheduler/files/stores.h"

namespace stoker::scheduler {

// Deletes what `job` no longer needs: old checkpoints, half-stored ones once it has ended, and
// everything once it is deleted. `job` must be as committed. It goes by what the stores hold, so it
// also finds what a cut-off attempt left, and what a crash kept an earlier sweep from deleting.
absl::Status SweepFiles(Stores& stores, const v1::Job& job);

// Sweeps on a thread of its own: each job that it is handed, and at intervals the whole store,
// where it also discards the uploads that have not advanced for an interval.
class Janitor {
 public:
  using JobReader = std::function<absl::StatusOr<v1::Job>(int32_t id)>;

  Janitor(Stores& stores, JobReader read_job, absl::Duration interval);

  void Sweep(const v1::Job& job);
  // Only the leader's janitor goes through the whole store, starting as soon as it leads.
  void SetLeading(bool is_leading);

 private:
  void SweepWaiting();
  absl::Status SweepStore(const std::stop_token& stop);

  Stores& stores_;
  const JobReader read_job_;
  const absl::Duration interval_;
  std::set<std::string> settled_;  // The folders of jobs that had long ended when last swept.

  std::mutex mutex_;
  std::map<int32_t, v1::Job> waiting_;
  absl::Time next_store_sweep_ = absl::InfiniteFuture();
  Bell news_;
  std::jthread thread_;
};

}  // namespace stoker::scheduler
