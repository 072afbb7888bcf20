#pragma once

#include <vector>

#include "workers/daemon/share/folder.h"

namespace stoker::worker {

// The regular files in `source`. Any others are noted in the job's log.
absl::StatusOr<std::vector<std::string>> ListAndNote(const Path& source, const ShareFolder& folder);

// Hard links to a checkpoint's files, which last even if the job deletes its own.
struct Snapshot {
  struct Rules {
    bool may_be_empty = false;  // Or missing.
    // A file that is newer than this is not what the job committed.
    absl::Time complete_since = absl::InfiniteFuture();
  };

  // `subfolder` is of the share's checkpoints, or empty for all of them. Internal where the fault
  // is the disk's.
  static absl::StatusOr<Snapshot> Take(const ShareFolder& share, const std::string& subfolder,
                                       const Path& target, const Rules& rules);

  static void Remove(const Path& folder);

  // Invalid if the job has written to any of the files since.
  absl::Status CheckUnchanged() const;

  Path folder;
  std::vector<std::string> files;
  int64_t bytes = 0;
  std::string fingerprint;
};

}  // namespace stoker::worker
