#pragma once

#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "libs/storage/journal.h"
#include "libs/storage/layout.h"
#include "workers/daemon/roster/checkpoint_queue.h"
#include "workers/daemon/share/restored.h"
#include "workers/daemon/share/site.h"
#include "workers/daemon/share/snapshot.h"

namespace stoker::worker {

// Moves one share's files to the store, behind the job. A failure is tried again for as long as it
// takes, and shown in the report meanwhile. Safe to call from any thread.
class Uploader {
 public:
  Uploader(const v1::Assignment& assignment, const ShareFolder& folder, Site& site);

  // What the share resumed from, so that none of it is sent again.
  void NoteRestored(const Restored& restored);
  // Takes a snapshot of `checkpoint.folder()` at once. `sequence` orders an attempt's checkpoints,
  // and must be the same on every node and after a restart. It fails only where trying again may
  // help; any other fault is noted in the job's log.
  absl::Status Commit(v1::Checkpoint checkpoint, int64_t sequence, const Snapshot::Rules& rules);
  void Choose(const std::string& key);
  // The job has exited: stores the output, and the rest of the journals.
  void Finish();
  // Returns once it has stopped, and stores no more.
  void Abandon() { thread_ = {}; }

  // Moves the report to SHARE_PHASE_DONE once all is durable.
  void AddTo(v1::ShareReport& report) const;

 private:
  // A checkpoint's files in the store.
  struct Known {
    Known(std::string subfolder, const std::vector<storage::StoredFile>& files);
    // Null unless it has just that file.
    const storage::StoredFile* Find(const std::string& in_subfolder, const std::string& path,
                                    const Stamp& stamp) const;

    std::string subfolder;
    std::map<std::string, storage::StoredFile> by_path;
  };

  Snapshot::Chooser WayOfTaking(const std::string& subfolder, const Snapshot::Rules& rules) const;
  void Loop(const std::stop_token& stop);
  absl::Status OpenStores(const std::stop_token& stop);
  absl::Status StoreAll(const std::stop_token& stop);
  absl::Status StoreJournals();
  absl::Status StoreSnapshot(const v1::Checkpoint& checkpoint, const Snapshot& snapshot,
                             const std::stop_token& stop);
  absl::Status StoreOutput(const std::stop_token& stop);
  void RemoveDropped();
  void RemoveLeftoversBefore(int64_t sequence);
  void NoteRejection(const v1::Checkpoint& checkpoint, const absl::Status& why) const;

  const v1::Assignment& assignment_;
  const ShareFolder& folder_;
  Site& site_;
  const storage::JobKeys keys_;

  // Only the thread touches these.
  std::unique_ptr<storage::ObjectStore> store_;
  std::unique_ptr<storage::ObjectStore> checkpoint_store_;
  std::list<storage::JournalWriter> journals_;

  mutable std::mutex mutex_;
  CheckpointQueue queue_;
  std::map<std::string, Snapshot> snapshots_;  // By key.
  // What an earlier run of the worker staged, by sequence, unless this one has committed it again.
  std::multimap<int64_t, Path> leftovers_;
  std::shared_ptr<const Known> restored_;
  std::shared_ptr<const Known> last_stored_;
  std::string chosen_;
  bool finishing_ = false;
  bool done_ = false;
  bool has_output_ = false;
  std::string error_;
  std::string output_refusal_;

  Bell work_;
  std::jthread thread_;
};

}  // namespace stoker::worker
