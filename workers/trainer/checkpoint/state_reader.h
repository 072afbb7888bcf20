#pragma once

#include <span>
#include <vector>

#include "workers/trainer/checkpoint/checkpoint.h"

namespace stoker::trainer {

// Reads a checkpoint as one flat state, however many ranks wrote it.
class StateReader {
 public:
  // Damaged unless the shards hold each row of each tensor once.
  static absl::StatusOr<StateReader> Open(const Checkpoint& checkpoint);

  // A FlatReader.
  absl::Status operator()(int64_t first, std::span<float> into) const;

 private:
  // A run of the state that lies in one file.
  struct Extent {
    int64_t first;
    int64_t elements;
    Path file;
    int64_t first_byte;
  };

  std::vector<Extent> extents_;  // In order.
};

}  // namespace stoker::trainer
