#include "workers/daemon/share/restored.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::worker {

absl::StatusOr<Restored> Restored::Read(const ShareFolder& folder) try {
  if (!Exists(folder.restored())) return Restored();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder.restored(), kGiB));
  const auto json = nlohmann::json::parse(text);
  Restored restored{.subfolder = json.at("subfolder")};
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  for (const nlohmann::json& stated : json.at("files")) {
    storage::StoredFile& file = restored.files.emplace_back();
    file.key = stated.at("key");
    file.part = stated.at("part");
    const auto parsed = google::protobuf::util::JsonStringToMessage(stated.at("entry").dump(),
                                                                    &file.entry, options);
    if (!parsed.ok())
      return Damaged("{} is damaged: {}", folder.restored().string(), parsed.ToString());
  }
  return restored;
} catch (const nlohmann::json::exception& error) {
  return Damaged("{} is damaged: {}", folder.restored().string(), error.what());
}

absl::Status Restored::Write(const ShareFolder& folder) const {
  if (files.empty()) return RemoveAll(folder.restored());
  nlohmann::json json = {{"subfolder", subfolder}};
  for (const auto& [key, entry, part] : files) {
    std::string text;
    google::protobuf::util::MessageToJsonString(entry, &text);
    json["files"].push_back({{"key", key}, {"part", part}, {"entry", nlohmann::json::parse(text)}});
  }
  return ReplaceFile(folder.restored(), json.dump(), 0600);
}

}  // namespace stoker::worker
