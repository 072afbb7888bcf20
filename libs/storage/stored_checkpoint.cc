#include "libs/storage/stored_checkpoint.h"

#include "libs/base/status.h"
#include "libs/storage/layout.h"
#include "libs/storage/manifest.h"
#include "libs/storage/stored_folder.h"

namespace stoker::storage {

std::vector<std::string> PartKeys(const v1::Checkpoint& checkpoint) {
  std::vector<std::string> keys = {checkpoint.key()};
  for (int32_t part = 1; part < checkpoint.parts(); ++part)
    keys.push_back(PartKey(checkpoint.key(), part));
  return keys;
}

absl::StatusOr<std::vector<v1::Checkpoint>> FindCheckpoints(ObjectStore& store,
                                                            const v1::Job& job) {
  const std::string folder = JobKeys(job).Checkpoints();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store.List(folder));
  std::map<std::string, std::pair<v1::Checkpoint, int32_t>> parts_by_key;
  for (const std::string& name : names) {
    if (!name.ends_with(ManifestKey(""))) continue;
    const absl::StatusOr<v1::Manifest> manifest =
        ReadManifest(store, fmt::format("{}/{}", folder, name));
    if (absl::IsDataLoss(manifest.status())) continue;
    RETURN_IF_ERROR(manifest);
    auto& [whole, parts] = parts_by_key[manifest->checkpoint().key()];
    const int64_t bytes = whole.bytes() + manifest->checkpoint().bytes();
    whole = manifest->checkpoint();
    whole.set_bytes(bytes);
    ++parts;
  }
  std::vector<v1::Checkpoint> found;
  for (const auto& [key, counted] : parts_by_key) {
    const auto& [whole, parts] = counted;
    if (parts == whole.parts() && whole.bytes() > 0 && key.starts_with(folder) &&
        (whole.folder().empty() || IsContained(whole.folder()))) {
      found.push_back(whole);
    }
  }
  return found;
}

}  // namespace stoker::storage
