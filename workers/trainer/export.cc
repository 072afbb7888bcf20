#include "workers/trainer/export.h"

#include "libs/base/status.h"
#include "workers/trainer/checkpoint/state_reader.h"
#include "workers/trainer/report.h"

namespace stoker::trainer {
namespace {

absl::StatusOr<Checkpoint> FindCheckpoint(const Path& source) {
  if (LooksLikeCheckpoint(source)) {
    absl::StatusOr<Checkpoint> checkpoint = VerifyCheckpoint(source);
    RETURN_IF_ERROR(Within(source.string(), checkpoint.status()));
    return checkpoint;
  }
  if (std::error_code ignored; std::filesystem::is_directory(source, ignored)) {
    ASSIGN_OR_RETURN(const Newest newest, FindNewestCheckpoint(source));
    LogPassedOver(newest);
    if (newest.checkpoint) return *newest.checkpoint;
  }
  return NotFound(
      "{} {}\nhint: name an exported model's folder, a `step-N` folder, or the folder that holds "
      "those",
      source.string(), Exists(source) ? "holds no model or checkpoint" : "does not exist");
}

}  // namespace

absl::StatusOr<HostModel> LoadModel(const Path& source) {
  if (LooksLikeHuggingFace(source)) return ReadHuggingFace(source);
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, FindCheckpoint(source));
  const plan::Decoder& decoder = checkpoint.manifest.decoder;
  HostModel model{decoder, std::vector<float>(plan::ListParameters(decoder).elements)};
  ASSIGN_OR_RETURN(const StateReader read, StateReader::Open(checkpoint));
  RETURN_IF_ERROR(read(0, model.weights));
  return model;
}

absl::Status Export(const Path& source, const Path& folder) {
  ASSIGN_OR_RETURN(const HostModel model, LoadModel(source));
  return Export(model.decoder, model, folder);
}

absl::Status Export(const plan::Decoder& decoder, FlatReader weights, const Path& folder,
                    std::span<float> scratch) {
  RETURN_IF_ERROR(WriteHuggingFace(decoder, weights, folder, scratch));
  Log("exported the model to {}", folder.string());
  return absl::OkStatus();
}

void LogPassedOver(const Newest& newest) {
  for (const auto& [folder, reason] : newest.passed_over) {
    Log("warning: passed over the damaged checkpoint {}: {}", folder.string(), reason);
  }
}

}  // namespace stoker::trainer
