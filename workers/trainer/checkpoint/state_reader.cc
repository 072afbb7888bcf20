#include "workers/trainer/checkpoint/state_reader.h"

#include <algorithm>

#include "libs/base/status.h"
#include "workers/trainer/checkpoint/safetensors.h"

namespace stoker::trainer {

absl::StatusOr<StateReader> StateReader::Open(const Checkpoint& checkpoint) {
  const auto& [folder, manifest] = checkpoint;
  const plan::ParameterTable table = plan::ListParameters(manifest.decoder);
  const absl::Status incomplete =
      Damaged("the shards of {} do not make up the whole model", folder.string());

  StateReader reader;
  for (const Shard& shard : manifest.shards) {
    const int64_t state = std::ranges::find(kStates, shard.state) - kStates.begin();
    if (state == std::ssize(kStates)) continue;
    ASSIGN_OR_RETURN(auto stored, ListSafetensors(folder / shard.file));
    for (const plan::Parameter& whole : table.parameters) {
      const auto place = shard.first_rows.find(whole.name);
      if (place == shard.first_rows.end()) continue;
      const int64_t row = place->second;
      const auto& [shape, first_byte] = stored[whole.name];
      if (shape.size() != whole.shape.size() || (shape.size() == 2 && shape[1] != whole.width()) ||
          row < 0 || shape[0] < 0 || shape[0] > whole.shape[0] - row) {
        return incomplete;
      }
      reader.extents_.push_back({state * table.elements + whole.offset + row * whole.width(),
                                 shape[0] * whole.width(), folder / shard.file, first_byte});
    }
  }

  std::ranges::sort(reader.extents_, {}, &Extent::first);
  int64_t end = 0;
  int64_t covered = 0;
  for (const Extent& extent : reader.extents_) {
    if (extent.first < end) return incomplete;
    end = extent.first + extent.elements;
    covered += extent.elements;
  }
  if (covered != std::ssize(kStates) * table.count) return incomplete;
  return reader;
}

absl::Status StateReader::operator()(int64_t first, std::span<float> into) const {
  std::ranges::fill(into, 0.0F);  // For the gaps between parameters.
  for (const Extent& extent : extents_) {
    const int64_t from = std::max(first, extent.first);
    const int64_t to = std::min(first + std::ssize(into), extent.first + extent.elements);
    if (from >= to) continue;
    RETURN_IF_ERROR(ReadFloats(extent.file,
                               extent.first_byte + (from - extent.first) * int64_t{sizeof(float)},
                               into.subspan(from - first, to - from)));
  }
  return absl::OkStatus();
}

}  // namespace stoker::trainer
