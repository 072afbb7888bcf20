#include "libs/model/safetensors.h"

#include <fcntl.h>

#include <bit>
#include <cmath>

#include "libs/base/arithmetic.h"
#include "libs/base/text.h"
#include "libs/model/json.h"

namespace stoker::model {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

// A file is the header's length, the header, and the tensors.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMostHeaderBytes = 100'000'000;

int64_t BytesOfAnElement(const StoredTensor& tensor) { return tensor.dtype == "F32" ? 4 : 2; }

absl::Status NotSafetensors(const Path& path) {
  return Damaged("{} is not a safetensors file\nhint: download or copy it again", path.string());
}

absl::Status CutShort(const Path& path, int64_t size, int64_t needed) {
  return Damaged("{} is cut short: it has {} of at least {}\nhint: download or copy it again",
                 path.string(), WithCommas(size), Count(needed, "byte"));
}

absl::StatusOr<std::string> ReadHeader(const Path& path, const File& file, int64_t size) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  ASSIGN_OR_RETURN(const std::string start, file.ReadAt(0, kPointer.size()));
  if (start == kPointer) {
    return Damaged(
        "{} is only a Git LFS pointer to the weights\nhint: run `git lfs pull` in its folder",
        path.string());
  }
  if (std::ssize(start) < kLengthBytes) return CutShort(path, size, kLengthBytes);
  uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), kLengthBytes);
  if (length > kMostHeaderBytes) return NotSafetensors(path);
  const auto end = static_cast<int64_t>(kLengthBytes + length);
  if (end > size) return CutShort(path, size, end);
  return file.ReadAt(kLengthBytes, end - kLengthBytes);
}

std::optional<std::vector<int64_t>> SizesIn(const Json& list) {
  constexpr uint64_t kMostSize = uint64_t{1} << 60;
  if (!list.is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > kMostSize) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

bool Fills(const StoredTensor& tensor, int64_t bytes) {
  int64_t product = BytesOfAnElement(tensor);
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(product, extent, &product)) return false;
  }
  return product == bytes;
}

float WidenFp16(uint16_t bits) {
  // With its fields moved into place, only the exponent's bias is wrong, for subnormals too.
  const uint32_t fields = uint32_t{bits & 0x7FFFU} << 13;
  const bool is_finite = (bits & 0x7C00) != 0x7C00;
  const float size = is_finite ? std::bit_cast<float>(fields) * 0x1p112F
                               : std::bit_cast<float>(fields | 0x7F800000);
  return (bits & 0x8000) != 0 ? -size : size;
}

template <typename T>
absl::Status ReadElements(const File& file, const StoredTensor& tensor, int64_t first,
                          std::span<T> into) {
  const std::span bytes(reinterpret_cast<char*>(into.data()), into.size_bytes());
  const int64_t start = tensor.first_byte + first * int64_t{sizeof(T)};
  ASSIGN_OR_RETURN(const int64_t read, file.ReadAt(start, bytes));
  if (read == std::ssize(bytes)) return absl::OkStatus();
  return CutShort(tensor.file, start + read, start + std::ssize(bytes));
}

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
  ASSIGN_OR_RETURN(const std::string text, ReadHeader(path, file, size));
  const absl::StatusOr<Json> header = ParseObject(text);
  if (!header.ok()) return NotSafetensors(path);

  const int64_t start = kLengthBytes + std::ssize(text);
  int64_t end = start;
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, entry] : header->items()) {
    if (name == "__metadata__") continue;
    const Json& dtype = Member(entry, "dtype");
    const auto shape = SizesIn(Member(entry, "shape"));
    const auto offsets = SizesIn(Member(entry, "data_offsets"));
    if (!dtype.is_string() || !shape || !offsets || offsets->size() != 2) {
      return NotSafetensors(path);
    }
    StoredTensor& tensor = tensors[name] = {path, dtype, *shape, start + offsets->front()};
    end = std::max(end, start + offsets->back());
    if (!tensor.is_readable()) continue;
    const int64_t bytes = offsets->back() - offsets->front();
    if (!Fills(tensor, bytes)) return NotSafetensors(path);
    tensor.elements = bytes / BytesOfAnElement(tensor);
  }
  if (end > size) return CutShort(path, size, end);
  return tensors;
}

absl::Status ReadTensor(const File& file, const StoredTensor& tensor, int64_t first,
                        std::span<float> into) {
  if (tensor.dtype == "F32") return ReadElements(file, tensor, first, into);
  std::vector<uint16_t> halves(into.size());
  RETURN_IF_ERROR(ReadElements(file, tensor, first, std::span(halves)));
  if (tensor.dtype == "BF16") {
    std::ranges::transform(halves, into.begin(), WidenBf16);
  } else {
    std::ranges::transform(halves, into.begin(), WidenFp16);
  }
  return absl::OkStatus();
}

}  // namespace stoker::model
