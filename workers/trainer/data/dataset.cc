#include "workers/trainer/data/dataset.h"

#include <algorithm>
#include <bit>

#include "kernels/ops.h"
#include "libs/base/status.h"
#include "libs/plan/arena.h"
#include "libs/plan/text_file.h"
#include "stoker/v1/job_spec.pb.h"

// A resumed run must read what the unbroken one would have, in any release. So the order of the
// samples is part of the checkpoint format, and uses no generator that a library may change.

namespace stoker::trainer {
namespace {

// SplitMix64's output function.
uint64_t Mix(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Where `index` goes in a shuffle of 0 to `size` - 1 that is never stored. A Feistel network
// permutes the next power of four, and is applied again until its result is in range.
uint64_t Shuffle(uint64_t index, uint64_t size, uint64_t key) {
  const int half = static_cast<int>(std::bit_width(size - 1) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 0; round < 6; ++round) {
      const uint64_t low = index & mask;
      index = (low << half) | ((index >> half) ^ (Mix(Mix(key + round) ^ low) & mask));
    }
  } while (index >= size);
  return index;
}

}  // namespace

Batch::Batch(std::span<int32_t> memory)
    : tokens(memory.first(memory.size() / 2)), targets(memory.last(memory.size() / 2)) {
  scratch.reserve(plan::kMostPieceBytes);
}

void Batch::Clear() {
  sequences = counted = 0;
  std::ranges::fill(tokens, 0);
  std::ranges::fill(targets, kernels::kNoTarget);
}

absl::StatusOr<std::unique_ptr<Dataset>> Dataset::Open(const v1::TrainSpec& train,
                                                       const Path& folder, int rank, int ranks) {
  // The quick check comes first, so that a mistake in the last file costs no pass over the others.
  RETURN_IF_ERROR(plan::CheckData(train, [&](const std::string& typed) { return folder / typed; }));
  std::unique_ptr<Dataset> dataset(new Dataset);
  std::vector<int64_t> file_tokens;
  for (const std::string& typed : plan::DataFiles(train)) {
    ASSIGN_OR_RETURN(file_tokens.emplace_back(), dataset->corpus_.Append(folder / typed, typed));
  }
  ASSIGN_OR_RETURN(dataset->split_, plan::SplitData(train, file_tokens));
  dataset->length_ = train.sequence_length();
  dataset->batch_size_ = train.batch_size();
  dataset->rank_ = rank;
  dataset->ranks_ = ranks;
  dataset->seed_ = train.seed();
  return dataset;
}

int64_t Dataset::StartOfSample(int64_t sample) const {
  const int64_t epoch = sample / split_.windows;
  const uint64_t key = Mix(Mix(seed_) + epoch);
  const auto window = static_cast<int64_t>(Shuffle(sample % split_.windows, split_.windows, key));
  const int64_t shift = epoch == 0 ? 0 : static_cast<int64_t>(key % (2 * length_)) - length_;
  return std::clamp<int64_t>(window * length_ + shift, 0, split_.training_tokens - 1 - length_);
}

void Dataset::FillTraining(int64_t step, Batch& batch) const {
  batch.Clear();
  for (int64_t row = rank_; row < batch_size_; row += ranks_) {
    AddSequence(StartOfSample((step - 1) * batch_size_ + row), length_, batch);
  }
}

int64_t Dataset::validation_windows() const {
  return plan::DivideUp(std::max<int64_t>(0, split_.validation_tokens - 1), length_);
}

void Dataset::FillValidation(int64_t first, int64_t windows, Batch& batch) const {
  batch.Clear();
  const int64_t end = std::min(windows, first + ranks_ * (std::ssize(batch.tokens) / length_));
  for (int64_t number = first + rank_; number < end; number += ranks_) {
    const auto window = static_cast<int64_t>(__int128{number} * validation_windows() / windows);
    const int64_t remaining = split_.validation_tokens - 1 - window * length_;
    AddSequence(split_.training_tokens + window * length_, std::min(length_, remaining), batch);
  }
}

void Dataset::AddSequence(int64_t first, int64_t count, Batch& batch) const {
  const int64_t offset = batch.sequences * length_;
  corpus_.Read(first, batch.tokens.subspan(offset, count), batch.scratch);
  corpus_.Read(first + 1, batch.targets.subspan(offset, count), batch.scratch);
  batch.sequences += 1;
  batch.counted += count;
}

}  // namespace stoker::trainer
