#pragma once

#include "absl/status/statusor.h"
#include "libs/base/file.h"
#include "workers/trainer/checkpoint/history.h"
#include "workers/trainer/checkpoint/hugging_face.h"

namespace stoker::trainer {

// `source` is a checkpoint, a folder of them (the newest that verifies counts), or an export.
absl::StatusOr<HostModel> LoadModel(const Path& source);

// Writes the model of `source` as a Hugging Face folder.
absl::Status Export(const Path& source, const Path& folder);

// The same for flat weights, which pass through `scratch` if it is large enough.
absl::Status Export(const plan::Decoder& decoder, FlatReader weights, const Path& folder,
                    std::span<float> scratch = {});

void LogPassedOver(const Newest& newest);

}  // namespace stoker::trainer
