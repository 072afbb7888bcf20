#include "libs/model/stored_vector.h"

#include <fcntl.h>

#include <algorithm>

#include "libs/base/crypto.h"
#include "libs/base/status.h"

namespace stoker::model {
namespace {

// Reads only the columns that `into` reaches, from each of the stored rows.
absl::Status ReadTransposed(const File& file, const StoredTensor& tensor, int64_t first,
                            std::span<float> into) {
  const int64_t rows = tensor.shape[0];
  const int64_t first_column = first / rows;
  std::vector<float> band((first + std::ssize(into) - 1) / rows - first_column + 1);
  for (int64_t row = 0; row < rows; ++row) {
    RETURN_IF_ERROR(ReadTensor(file, tensor, row * tensor.shape[1] + first_column, band));
    for (int64_t i = 0; i < std::ssize(band); ++i) {
      const int64_t place = (first_column + i) * rows + row - first;
      if (place >= 0 && place < std::ssize(into)) into[place] = band[i];
    }
  }
  return absl::OkStatus();
}

// Reads the parts of the stretch's rows that `into`, from element `first` of the vector, reaches.
absl::Status ReadNarrowRows(const StoredVector::Stretch& stretch, int64_t first,
                            std::span<float> into) {
  const int64_t columns = stretch.tensor.shape[1];
  const int64_t end = first + std::ssize(into);
  const auto rows_before = [&](int64_t place) {
    return std::clamp<int64_t>(CeilDiv(place - stretch.first, stretch.stride), 0,
                               stretch.tensor.shape[0]);
  };
  const int64_t first_row = rows_before(first - columns + 1);
  const int64_t rows = rows_before(end) - first_row;
  if (rows <= 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const File file, File::Open(stretch.tensor.file, O_RDONLY));
  std::vector<float> values(rows * columns);
  RETURN_IF_ERROR(ReadTensor(file, stretch.tensor, first_row * columns, values));
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = stretch.first + (first_row + row) * stretch.stride;
    const int64_t from = std::max(first, start);
    std::copy_n(&values[row * columns + from - start], std::min(end, start + columns) - from,
                &into[from - first]);
  }
  return absl::OkStatus();
}

}  // namespace

StoredVector::StoredVector(std::vector<Stretch> stretches) : stretches_(std::move(stretches)) {
  std::ranges::sort(stretches_, {}, &Stretch::first);
  for (const auto& [first, tensor, transposed, stride] : stretches_) {
    longest_ = std::max(longest_, stride > 0 ? tensor.shape[0] * stride : tensor.elements);
  }
}

absl::Status StoredVector::operator()(int64_t first, std::span<float> into) const {
  std::ranges::fill(into, 0.0F);
  const auto from_on = [&](int64_t place) {
    return std::ranges::lower_bound(stretches_, place, {}, &Stretch::first);
  };
  for (const Stretch& stretch :
       std::span(from_on(first - longest_), from_on(first + std::ssize(into)))) {
    const auto& [start, tensor, transposed, stride] = stretch;
    if (stride > 0) {
      RETURN_IF_ERROR(ReadNarrowRows(stretch, first, into));
      continue;
    }
    const int64_t from = std::max(first, start);
    const int64_t to = std::min(first + std::ssize(into), start + tensor.elements);
    if (from >= to) continue;
    ASSIGN_OR_RETURN(const File file, File::Open(tensor.file, O_RDONLY));
    const auto read = transposed ? ReadTransposed : ReadTensor;
    RETURN_IF_ERROR(read(file, tensor, from - start, into.subspan(from - first, to - from)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> StoredVector::Fingerprint() const {
  constexpr int64_t kSampled = 1024;
  constexpr size_t kDigits = 16;
  Sha256 hash;
  for (const Stretch& stretch : stretches_) {
    std::vector<float> sample(std::min(kSampled, stretch.tensor.elements));
    ASSIGN_OR_RETURN(const File file, File::Open(stretch.tensor.file, O_RDONLY));
    RETURN_IF_ERROR(ReadTensor(file, stretch.tensor, 0, sample));
    hash.Add(BytesOf(sample));
  }
  return hash.Finish().substr(0, kDigits);
}

}  // namespace stoker::model
