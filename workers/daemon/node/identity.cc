#include "workers/daemon/node/identity.h"

#include "libs/base/crypto.h"
#include "libs/base/json_file.h"

namespace stoker::worker {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Identity, node_uid, cluster_uid)

absl::StatusOr<Identity> LoadIdentity(const Path& directory) {
  absl::StatusOr<Identity> stored = ReadJsonFile<Identity>(directory / "worker.json");
  if (!absl::IsNotFound(stored.status())) return stored;
  const Identity fresh{.node_uid = RandomHex(8)};
  RETURN_IF_ERROR(SaveIdentity(directory, fresh));
  return fresh;
}

absl::Status SaveIdentity(const Path& directory, const Identity& identity) {
  return WriteJsonFile(directory / "worker.json", identity);
}

}  // namespace stoker::worker
