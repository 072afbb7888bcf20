#pragma once

#include "libs/storage/stored_folder.h"
#include "workers/daemon/share/folder.h"

namespace stoker::worker {

// What a share resumed from. It is kept on disk, since it tells which node carries which file on.
struct Restored {
  // Empty for a share that resumed from nothing.
  static absl::StatusOr<Restored> Read(const ShareFolder& folder);
  absl::Status Write(const ShareFolder& folder) const;

  std::string subfolder;
  std::vector<storage::StoredFile> files;
};

}  // namespace stoker::worker
