#pragma once

#include <string>

#include "libs/base/file.h"

namespace stoker::worker {

// Who a worker is, kept in its folder so that it is the same after a restart.
struct Identity {
  std::string node_uid;
  std::string cluster_uid;  // Empty until it has joined one.
};

// Makes one up for a new folder.
absl::StatusOr<Identity> LoadIdentity(const Path& directory);
absl::Status SaveIdentity(const Path& directory, const Identity& identity);

}  // namespace stoker::worker
