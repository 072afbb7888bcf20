#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "libs/data/split.h"
#include "workers/trainer/data/batch.h"
#include "workers/trainer/data/prepare.h"

namespace stoker::trainer {

// How prepared tokens make up sequences. Each of them has a target that counts.
class Sequences {
 public:
  virtual ~Sequences() = default;

  // Adds the run's sample number `sample`, from 0, as the batch's next sequence.
  virtual void AddTraining(int64_t sample, Batch& batch) const = 0;
  virtual void AddValidation(int64_t window, Batch& batch) const = 0;

  data::DataSplit split;
  int64_t validation_windows = 0;
};

// `prepared` must outlive what these return.
absl::StatusOr<std::unique_ptr<Sequences>> CutIntoWindows(const Recipe& recipe,
                                                          const Prepared& prepared,
                                                          bool only_validation);
absl::StatusOr<std::unique_ptr<Sequences>> PackIntoRows(const Recipe& recipe,
                                                        const Prepared& prepared,
                                                        bool only_validation);

// In running text, the first token of the run's sample number `sample`, from 0. An epoch visits
// each window once, in an order of its own; after the first, it also shifts the windows.
int64_t StartOfWindow(const data::DataSplit& split, int64_t length, uint32_t seed, int64_t sample);

}  // namespace stoker::trainer
