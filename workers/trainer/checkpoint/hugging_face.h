#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "libs/base/file.h"
#include "libs/plan/decoder.h"
#include "workers/trainer/checkpoint/safetensors.h"

namespace stoker::trainer {

struct HostModel {
  plan::Decoder decoder;
  std::vector<float> weights;  // Flat, as plan::ListParameters lays them out.

  absl::Status operator()(int64_t first, std::span<float> into) const;  // A FlatReader.
};

// Makes the folder if need be. One that holds a model other than an earlier export is Refused.
absl::Status PrepareExportFolder(const Path& folder);

// Prepares the folder, and writes what Transformers loads.
absl::Status WriteHuggingFace(const plan::Decoder& decoder, FlatReader weights, const Path& folder,
                              std::span<float> scratch = {});

// Reads what WriteHuggingFace wrote. Any other model is Refused.
absl::StatusOr<HostModel> ReadHuggingFace(const Path& folder);

bool LooksLikeHuggingFace(const Path& folder);

}  // namespace stoker::trainer
