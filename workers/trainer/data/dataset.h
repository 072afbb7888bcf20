#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "libs/base/file.h"
#include "libs/data/split.h"
#include "libs/tokenizer/tokenizer.h"
#include "workers/trainer/data/batch.h"

namespace stoker::v1 {
enum DataFormat : int;
}

namespace stoker::trainer {

// What each step and each validation reads: a pure function of the job. A sequence is a window of
// running text, or a row of records. The copies of the model take the sequences in turn.
// Thread-safe.
class Dataset {
 public:
  struct Options {
    Path folder;   // Where relative paths start from.
    int rank = 0;  // Among those copies.
    int ranks = 1;
    int threads = 1;               // For tokenizing.
    bool only_validation = false;  // All of `data.path` is validation data, and there are no steps.
    std::function<void(const std::string&)> log;
  };

  // Tokenizes the data, unless the cache has it. `train` has its defaults and vocab_size filled in.
  static absl::StatusOr<std::unique_ptr<Dataset>> Open(const v1::TrainSpec& train,
                                                       const tokenizer::Tokenizer& tokenizer,
                                                       const Options& options);
  ~Dataset();

  const data::DataSplit& split() const;
  // Of the tokens and which of them count, so it depends on neither file names nor line endings.
  uint64_t checksum() const;
  // False where each sequence is one stretch of text, whose positions need not be looked at.
  bool packed() const;
  // What the job's `format` and `separator` came to. A prompt record starts with the tokenizer's
  // opening; a conversation starts with what its template writes, as in Transformers.
  v1::DataFormat format() const;
  std::string separator() const;

  // Steps count from 1.
  void FillTraining(int64_t step, Batch& batch) const;

  // Sequences that predict each counted validation token once. The first of a text does not count.
  int64_t validation_windows() const;
  // Of `windows` that are spread evenly over those, the ranks' batches take as many as fit, from
  // number `first`.
  void FillValidation(int64_t first, int64_t windows, Batch& batch) const;

 private:
  struct State;
  explicit Dataset(std::unique_ptr<const State> state);

  std::unique_ptr<const State> state_;
};

}  // namespace stoker::trainer
