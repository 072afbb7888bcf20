#include "workers/daemon/share/restored.h"

#include <nlohmann/json.hpp>

#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::worker {

absl::StatusOr<Restored> Restored::Read(const ShareFolder& folder) try {
  if (!Exists(folder.restored())) return Restored();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder.restored(), kGiB));
  const auto json = nlohmann::json::parse(text);
  Restored restored{.subfolder = json.at("subfolder")};
  for (const nlohmann::json& stated : json.at("files")) {
    storage::StoredFile& file = restored.files.emplace_back();
    file.key = stated.at("key");
    file.part = stated.at("part");
    file.entry.set_path(stated.at("path").get<std::string>());
    file.entry.set_bytes(stated.at("bytes"));
    file.entry.set_sha256(stated.at("sha256").get<std::string>());
    file.entry.set_executable(stated.at("executable"));
    google::protobuf::Timestamp& modified = *file.entry.mutable_modify_time();
    modified.set_seconds(stated.at("modify_time").at(0));
    modified.set_nanos(stated.at("modify_time").at(1));
  }
  return restored;
} catch (const nlohmann::json::exception& error) {
  return Damaged("{} is damaged: {}", folder.restored().string(), error.what());
}

absl::Status Restored::Write(const ShareFolder& folder) const {
  if (files.empty()) return RemoveAll(folder.restored());
  nlohmann::json json = {{"subfolder", subfolder}};
  for (const auto& [key, entry, part] : files) {
    json["files"].push_back(
        {{"key", key},
         {"part", part},
         {"path", entry.path()},
         {"bytes", entry.bytes()},
         {"sha256", entry.sha256()},
         {"executable", entry.executable()},
         {"modify_time", {entry.modify_time().seconds(), entry.modify_time().nanos()}}});
  }
  return ReplaceFile(folder.restored(), json.dump(), 0600);
}

}  // namespace stoker::worker
