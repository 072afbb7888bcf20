#include "workers/trainer/checkpoint/safetensors.h"

#include <fcntl.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "libs/base/status.h"

namespace stoker::trainer {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

using Json = nlohmann::json;

// A file is the header's length, the header, and the tensors.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMostHeaderBytes = 100'000'000;

}  // namespace

std::string SafetensorsHeader(std::span<const plan::Parameter> tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t first = 0;
  for (const plan::Parameter& tensor : tensors) {
    const int64_t end = first + tensor.elements() * int64_t{sizeof(float)};
    header[tensor.name] = {
        {"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {first, end}}};
    first = end;
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');  // Aligns the tensors.
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

absl::StatusOr<std::map<std::string, StoredTensor>> ListSafetensors(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  uint64_t length = 0;
  RETURN_IF_ERROR(file.ReadAt(0, {reinterpret_cast<char*>(&length), kLengthBytes}));
  ASSIGN_OR_RETURN(const std::string text,
                   file.ReadAt(kLengthBytes, length <= kMostHeaderBytes ? length : 0));
  std::map<std::string, StoredTensor> tensors;
  try {
    for (const auto& [name, entry] : Json::parse(text).get<Json::object_t>()) {
      if (entry.value("dtype", Json()) != "F32") continue;
      const int64_t start =
          std::min<uint64_t>(entry.at("data_offsets").at(0).get<uint64_t>(), size);
      const auto shape = entry.at("shape").get<std::vector<int64_t>>();
      if (shape.size() != 1 && shape.size() != 2) continue;
      tensors[name] = {shape, kLengthBytes + std::ssize(text) + start};
    }
  } catch (const Json::exception&) {
    return Damaged("{} is not a safetensors file", path.string());
  }
  return tensors;
}

absl::Status ReadFloats(const Path& path, int64_t first_byte, std::span<float> into) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  const std::span bytes(reinterpret_cast<char*>(into.data()), into.size_bytes());
  ASSIGN_OR_RETURN(const int64_t read, file.ReadAt(first_byte, bytes));
  return read == std::ssize(bytes) ? absl::OkStatus() : Damaged("{} is cut short", path.string());
}

absl::Status ReadSafetensors(const Path& path, std::span<const plan::Parameter> tensors,
                             std::span<float> flat) {
  ASSIGN_OR_RETURN(auto stored, ListSafetensors(path));
  for (const plan::Parameter& tensor : tensors) {
    const auto& [shape, first_byte] = stored[tensor.name];
    if (shape != tensor.shape) {
      return Damaged("{} has no fp32 tensor `{}` of shape {}", path.string(), tensor.name,
                     Json(tensor.shape).dump());
    }
    RETURN_IF_ERROR(ReadFloats(path, first_byte, flat.subspan(tensor.offset, tensor.elements())));
  }
  return absl::OkStatus();
}

}  // namespace stoker::trainer
