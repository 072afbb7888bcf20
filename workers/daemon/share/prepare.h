#pragma once

#include <optional>
#include <stop_token>

#include "libs/base/process.h"
#include "workers/daemon/share/folder.h"
#include "workers/daemon/share/restored.h"
#include "workers/daemon/share/site.h"

namespace stoker::worker {

struct Preparation {
  // Where the job's own checkpoints were gone, the newer one that the store had.
  std::optional<v1::Checkpoint> found_checkpoint;
  Restored restored;
};

// Fetches the share's inputs and its newest sound checkpoint. It may be repeated. NotFound, Invalid
// and Damaged are the job's fault, and after the last two no other attempt would do better.
// Anything else is the node's or the store's.
absl::StatusOr<Preparation> Prepare(const v1::Assignment& assignment, const Environment& secrets,
                                    const ShareFolder& folder, Site& site,
                                    const std::stop_token& stop);

}  // namespace stoker::worker
