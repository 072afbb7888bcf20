#include "workers/trainer/data/dataset.h"

#include <algorithm>

#include "libs/base/status.h"
#include "libs/base/units.h"
#include "libs/data/check.h"
#include "workers/trainer/data/sequences.h"

namespace stoker::trainer {
namespace {

// Every file is opened now, so that a mistake in the last costs no pass over the others.
absl::Status FindFiles(const Dataset::Options& options, Recipe& recipe) {
  const v1::DataSpec& data = recipe.train.data();
  const auto list = [&](const std::string& typed) {
    return data::ListFiles(options.folder / typed, typed);
  };
  for (const std::string& typed : data.path()) {
    ASSIGN_OR_RETURN(const std::vector<data::DataFile> found, list(typed));
    recipe.files.insert(recipe.files.end(), found.begin(), found.end());
  }
  if (data.validation().has_path() && !options.only_validation) {
    ASSIGN_OR_RETURN(recipe.validation_files, list(data.validation().path()));
  }
  RETURN_IF_ERROR(data::CheckHeldOut(data, recipe.files, recipe.validation_files));
  ASSIGN_OR_RETURN(recipe.contents, data::Identify(recipe.files.front(), data));
  int64_t bytes = 0;
  for (const auto* files : {&recipe.files, &recipe.validation_files}) {
    for (const data::DataFile& file : *files) {
      RETURN_IF_ERROR(data::CheckAlike(file, recipe.files.front(), recipe.contents, data));
      std::error_code ignored;
      bytes += static_cast<int64_t>(std::filesystem::file_size(file.path, ignored));
    }
  }
  if (bytes >= kGiB) recipe.log(fmt::format("data: reading {}", FormatBytes(bytes)));
  return absl::OkStatus();
}

}  // namespace

struct Dataset::State {
  data::Contents contents;
  Prepared prepared;
  std::unique_ptr<const Sequences> sequences;
  int64_t length;
  int64_t batch_size;
  int rank;
  int ranks;
};

Dataset::Dataset(std::unique_ptr<const State> state) : state_(std::move(state)) {}
Dataset::~Dataset() = default;

absl::StatusOr<std::unique_ptr<Dataset>> Dataset::Open(const v1::TrainSpec& train,
                                                       const tokenizer::Tokenizer& tokenizer,
                                                       const Options& options) {
  Recipe recipe{.train = train,
                .tokenizer = tokenizer,
                .threads = options.threads,
                .log = options.log ? options.log : [](const std::string&) {}};
  RETURN_IF_ERROR(FindFiles(options, recipe));
  auto state = std::make_unique<State>(State{.contents = recipe.contents,
                                             .length = train.sequence_length(),
                                             .batch_size = train.batch_size(),
                                             .rank = options.rank,
                                             .ranks = options.ranks});
  ASSIGN_OR_RETURN(state->prepared, Prepare(recipe));
  const auto divide = recipe.contents.has_records() ? PackIntoRows : CutIntoWindows;
  ASSIGN_OR_RETURN(state->sequences, divide(recipe, state->prepared, options.only_validation));
  return std::unique_ptr<Dataset>(new Dataset(std::move(state)));
}

const data::DataSplit& Dataset::split() const { return state_->sequences->split; }
uint64_t Dataset::checksum() const { return state_->prepared.corpus->checksum(); }
bool Dataset::packed() const { return state_->contents.has_records(); }
v1::DataFormat Dataset::format() const { return state_->contents.format; }
std::string Dataset::separator() const { return state_->contents.separator; }
int64_t Dataset::validation_windows() const { return state_->sequences->validation_windows; }

void Dataset::FillTraining(int64_t step, Batch& batch) const {
  batch.Clear();
  for (int64_t row = state_->rank; row < state_->batch_size; row += state_->ranks) {
    state_->sequences->AddTraining((step - 1) * state_->batch_size + row, batch);
  }
}

void Dataset::FillValidation(int64_t first, int64_t windows, Batch& batch) const {
  batch.Clear();
  const int64_t room = std::ssize(batch.tokens) / state_->length;
  const int64_t end = std::min(windows, first + state_->ranks * room);
  for (int64_t number = first + state_->rank; number < end; number += state_->ranks) {
    const auto window = static_cast<int64_t>(__int128{number} * validation_windows() / windows);
    state_->sequences->AddValidation(window, batch);
  }
}

}  // namespace stoker::trainer
