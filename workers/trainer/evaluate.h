#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workers/trainer/exchange/source.h"

namespace stoker::trainer {

// What is not given is as in the model's training.
struct EvaluateOptions {
  std::vector<std::string> data;
  std::optional<int> sequence_length;
  std::string format;
  std::optional<std::string> separator;
  std::string loss_on;
  std::vector<std::string> columns;  // Each is ROLE=NAME.
  bool json = false;
};

// Prints the model's loss and perplexity on the data.
absl::Status Evaluate(const Source& source, const EvaluateOptions& options);

}  // namespace stoker::trainer
