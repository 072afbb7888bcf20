#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "libs/base/file.h"
#include "libs/plan/decoder.h"

// Safetensors files of fp32 tensors. In memory, the tensors lie in one flat vector, each where its
// plan::Parameter says.

namespace stoker::trainer {

// Fills `into` from a flat vector that need not be in memory, from its element `first` on.
using FlatReader = absl::FunctionRef<absl::Status(int64_t first, std::span<float> into)>;

inline std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// A file is this and then the tensors' bytes, in the same order and with no gaps.
std::string SafetensorsHeader(std::span<const plan::Parameter> tensors);

struct StoredTensor {
  std::vector<int64_t> shape;
  int64_t first_byte = 0;  // In the file.
};

// The file's fp32 vectors and matrices, by name.
absl::StatusOr<std::map<std::string, StoredTensor>> ListSafetensors(const Path& path);

// Damaged where the file ends first.
absl::Status ReadFloats(const Path& path, int64_t first_byte, std::span<float> into);

// Reads `tensors` into `flat`. A file that lacks one, or has it in another shape, is Damaged.
absl::Status ReadSafetensors(const Path& path, std::span<const plan::Parameter> tensors,
                             std::span<float> flat);

}  // namespace stoker::trainer
