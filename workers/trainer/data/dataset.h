#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "libs/plan/data_check.h"
#include "workers/trainer/data/corpus.h"

namespace stoker::trainer {

// One rank's sequences on the host, in memory that someone else owns.
struct Batch {
  // `memory` holds the tokens and then the targets.
  explicit Batch(std::span<int32_t> memory);

  void Clear();

  std::span<int32_t> tokens;
  std::span<int32_t> targets;
  int64_t sequences = 0;  // Those in use. The others have no targets.
  int64_t counted = 0;    // Targets that count towards the loss.
  std::string scratch;    // For whoever fills it.
};

// Which text each step and each validation reads: a pure function of the job. The ranks take the
// sequences in turn. Thread-safe.
class Dataset {
 public:
  // `train` has its defaults filled in. Relative paths start from `folder`.
  static absl::StatusOr<std::unique_ptr<Dataset>> Open(const v1::TrainSpec& train,
                                                       const Path& folder, int rank = 0,
                                                       int ranks = 1);

  const plan::DataSplit& split() const { return split_; }
  uint64_t checksum() const { return corpus_.checksum(); }

  // The first token of the run's sample number `sample`, from 0. An epoch visits each window of the
  // text once, in an order of its own; after the first, it also shifts the windows.
  int64_t StartOfSample(int64_t sample) const;
  // Steps count from 1.
  void FillTraining(int64_t step, Batch& batch) const;

  // Consecutive windows that predict each validation token but the first once.
  int64_t validation_windows() const;
  // Of `windows` that are spread evenly over those, the ranks' batches take as many as fit, from
  // number `first`.
  void FillValidation(int64_t first, int64_t windows, Batch& batch) const;

 private:
  Dataset() = default;

  // Adds a sequence that predicts the `count` tokens after token `first`.
  void AddSequence(int64_t first, int64_t count, Batch& batch) const;

  Corpus corpus_;
  plan::DataSplit split_;
  int64_t length_ = 0;
  int64_t batch_size_ = 0;
  int rank_ = 0;
  int ranks_ = 1;
  uint32_t seed_ = 0;
};

}  // namespace stoker::trainer
