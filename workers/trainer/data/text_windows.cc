#include <algorithm>
#include <numeric>

#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/plan/arena.h"
#include "workers/trainer/data/sequences.h"
#include "workers/trainer/data/shuffle.h"

namespace stoker::trainer {
namespace {

class TextWindows : public Sequences {
 public:
  TextWindows(const v1::TrainSpec& train, const Corpus& corpus, const data::DataSplit& divided)
      : corpus_(corpus), length_(train.sequence_length()), seed_(train.seed()) {
    split = divided;
    validation_windows = CeilDiv(std::max<int64_t>(0, split.validation_tokens - 1), length_);
  }

  void AddTraining(int64_t sample, Batch& batch) const override {
    Add(StartOfWindow(split, length_, seed_, sample), length_, batch);
  }

  void AddValidation(int64_t window, Batch& batch) const override {
    const int64_t remaining = split.validation_tokens - 1 - window * length_;
    Add(split.training_tokens + window * length_, std::min(length_, remaining), batch);
  }

 private:
  // A sequence that predicts the `count` tokens after token `first`.
  void Add(int64_t first, int64_t count, Batch& batch) const {
    const int64_t offset = batch.sequences++ * length_;
    corpus_.Read(first, batch.tokens.subspan(offset, count));
    corpus_.Read(first + 1, batch.targets.subspan(offset, count));
    std::iota(batch.positions.begin() + offset, batch.positions.begin() + offset + length_, 0);
    batch.counted += count;
  }

  const Corpus& corpus_;
  int64_t length_;
  uint32_t seed_;
};

}  // namespace

int64_t StartOfWindow(const data::DataSplit& split, int64_t length, uint32_t seed, int64_t sample) {
  const int64_t epoch = sample / split.windows;
  const uint64_t key = SubKey(seed, epoch);
  const int64_t window = Shuffle(sample % split.windows, split.windows, key);
  const int64_t shift = epoch == 0 ? 0 : static_cast<int64_t>(key % (2 * length)) - length;
  return std::clamp<int64_t>(window * length + shift, 0, split.training_tokens - 1 - length);
}

absl::StatusOr<std::unique_ptr<Sequences>> CutIntoWindows(const Recipe& recipe,
                                                          const Prepared& prepared,
                                                          bool only_validation) {
  const int64_t tokens = prepared.corpus->size();
  data::DataSplit split{.validation_tokens = tokens};
  if (!only_validation) {
    ASSIGN_OR_RETURN(split, data::SplitText(recipe.train, tokens, prepared.set_apart.tokens));
  } else if (tokens < 2) {
    return Invalid("too little data: `{}` has {}, and 2 are needed\nhint: add text",
                   recipe.files.front().name, Count(tokens, "token"));
  }
  return std::make_unique<TextWindows>(recipe.train, *prepared.corpus, split);
}

}  // namespace stoker::trainer
