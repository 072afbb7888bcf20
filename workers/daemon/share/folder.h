#pragma once

#include <string>
#include <vector>

#include "libs/base/file.h"
#include "stoker/v1/worker.pb.h"

namespace stoker::worker {

struct ReplicaFolder {
  Path root;
  Path log_folder = root;

  // The supervisor's identity. It exists, empty, from just before the supervisor starts.
  Path supervisor() const { return root / "supervisor"; }
  // Why its GPU has ruined its work. A restarted worker might not see that fault again.
  Path gpu_fault() const { return root / "gpu-fault"; }
  Path gpus_sound() const { return root / "gpus-sound"; }
  Path log() const { return log_folder / "log"; }
  Path metrics() const { return root / "metrics.jsonl"; }
  Path journal(v1::Journal which) const { return which == v1::JOURNAL_LOG ? log() : metrics(); }

  // Adds a line of Stoker's own to the replica's log.
  void Note(const std::string& message) const;
};

// A share's place on the worker's disk. A restarted worker picks it up from here alone.
class ShareFolder {
 public:
  ShareFolder(const Path& worker_directory, const v1::Assignment& assignment);

  static Path AllIn(const Path& worker_directory) { return worker_directory / "attempts"; }
  static Path AssignmentIn(const Path& root) { return root / "assignment.pb"; }

  const Path& root() const { return root_; }
  Path assignment() const { return AssignmentIn(root_); }
  // Exists once all is fetched, and so before anything of the job's has run. It holds the boot id.
  Path prepared() const { return root_ / "prepared"; }
  Path restored() const { return root_ / "restored.json"; }
  Path work() const { return root_ / "work"; }
  Path train_job() const { return work() / "job.yaml"; }
  // For an account that has no other.
  Path home() const { return root_ / "home"; }
  // Hard links to the hub's models that it uses, laid out as a cache.
  Path hub() const { return root_ / "hub"; }
  Path checkpoints() const { return root_ / "checkpoints"; }
  // What an earlier attempt left on this node, until the restore has used it up.
  Path inherited() const { return root_ / "inherited"; }
  Path output() const { return root_ / "output"; }
  // Links to or copies of committed checkpoints, which the job may then delete while they upload.
  Path staging() const { return root_ / "staging"; }
  // Outside the root, for an output that cannot be stored.
  Path unstored() const {
    return root_.parent_path().parent_path() / "unstored" / root_.filename();
  }
  ReplicaFolder replica(int rank) const { return {root_ / ("rank-" + std::to_string(rank))}; }
  // `setup` is supervised as a replica is, and shares the first one's log.
  ReplicaFolder setup() const { return {root_ / "setup", replica(first_rank_).root}; }
  // Those that the job's account owns.
  std::vector<Path> jobs_own() const { return {work(), checkpoints(), output(), home(), hub()}; }

  // To the log of the share's first replica.
  void Note(const std::string& message) const { replica(first_rank_).Note(message); }

 private:
  Path root_;
  int first_rank_;
};

}  // namespace stoker::worker
