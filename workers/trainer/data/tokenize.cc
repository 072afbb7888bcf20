#include "workers/trainer/data/tokenize.h"

#include <algorithm>
#include <deque>
#include <future>

#include "absl/time/clock.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/base/units.h"
#include "libs/plan/footprint.h"

namespace stoker::trainer {
namespace {

constexpr int64_t kTaskBytes = 256 * kKiB;
constexpr absl::Duration kProgressEvery = absl::Seconds(10);

using Take = std::function<absl::Status(const Encoded&)>;

// Runs tasks side by side, each with a Tool to itself, and hands on their results in order.
template <typename Tool>
class Line {
 public:
  Line(const Recipe& recipe, std::function<absl::StatusOr<Tool>()> make_tool, Take take)
      : recipe_(recipe),
        width_(recipe.tokenizer.is_bytes()
                   ? 1
                   : std::clamp(recipe.threads, 1, plan::kMostTokenizingThreads)),
        make_tool_(std::move(make_tool)),
        take_(std::move(take)) {}

  // `text` is where the task's input came from.
  template <typename Task>
  absl::Status Add(const data::TextFile& text, Task task) {
    if (running_.size() == width_) RETURN_IF_ERROR(TakeOldest());
    if (tools_.size() < width_) {
      ASSIGN_OR_RETURN(Tool tool, make_tool_());
      tools_.push_back(std::move(tool));
    }
    running_.push_back(
        std::async(std::launch::async, std::move(task), std::ref(tools_[added_++ % width_])));
    if (absl::Now() - logged_at_ >= kProgressEvery) {
      logged_at_ = absl::Now();
      recipe_.log(fmt::format("data: {} made, and {} read of `{}`", Count(tokens_, "token"),
                              FormatBytes(text.bytes_skipped()), text.name()));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    while (!running_.empty()) RETURN_IF_ERROR(TakeOldest());
    return absl::OkStatus();
  }

 private:
  absl::Status TakeOldest() {
    ASSIGN_OR_RETURN(const Encoded encoded, running_.front().get());
    running_.pop_front();
    tokens_ += std::ssize(encoded.tokens);
    return take_(encoded);
  }

  const Recipe& recipe_;
  const size_t width_;
  const std::function<absl::StatusOr<Tool>()> make_tool_;
  const Take take_;
  std::deque<Tool> tools_;
  std::deque<std::future<absl::StatusOr<Encoded>>> running_;  // Ends before its tools do.
  size_t added_ = 0;
  int64_t tokens_ = 0;
  absl::Time logged_at_ = absl::Now();
};

// Part of a file of running text, between two places where it may be cut.
struct TextTask {
  absl::StatusOr<Encoded> operator()(tokenizer::Encoder& encoder) const {
    Encoded encoded{.tokens = before};
    RETURN_IF_ERROR(
        Within(fmt::format("data file `{}`", name), encoder.Encode(text, encoded.tokens, place)));
    encoded.tokens.insert(encoded.tokens.end(), after.begin(), after.end());
    return encoded;
  }

  std::string name;
  tokenizer::Encoder::Place place = tokenizer::Encoder::Place::kAfterCut;
  std::vector<int32_t> before;
  std::string text;
  std::vector<int32_t> after;
};

absl::Status AddText(const data::DataFile& file, const tokenizer::Tokenizer& tokenizer,
                     bool is_last, Line<tokenizer::Encoder>& line) {
  ASSIGN_OR_RETURN(data::TextFile text, data::TextFile::Open(file));
  TextTask task{.name = file.name,
                .place = tokenizer::Encoder::Place::kStart,
                .before = {tokenizer.opening().begin(), tokenizer.opening().end()}};
  size_t searched = 0;  // There is no cut before this character.
  while (true) {
    ASSIGN_OR_RETURN(const std::string_view piece, text.Peek());
    if (piece.empty()) break;
    size_t cut = 0;
    if (const std::string_view held = task.text; std::ssize(held) >= kTaskBytes) {
      const size_t found = tokenizer.LastCut(held.substr(searched));
      cut = found > 0 ? searched + found : 0;
      searched = found > 0 ? 0 : data::WholeCharacters(held.substr(0, held.size() - 1)).size();
    }
    if (cut > 0) {
      TextTask next{.name = file.name, .text = task.text.substr(cut)};
      task.text.resize(cut);
      RETURN_IF_ERROR(line.Add(text, std::exchange(task, std::move(next))));
    } else if (std::ssize(task.text) > data::kMostRecordBytes) {
      return text.At(text.line(), Invalid("the text runs on for {} with no place between words at "
                                          "which this tokenizer can take it apart\nhint: split it "
                                          "into files, or into records",
                                          FormatBytes(data::kMostRecordBytes)));
    }
    task.text += piece;
    text.Skip(piece.size());
  }
  task.after.assign(tokenizer.closing().begin(), tokenizer.closing().end());
  const std::optional<int32_t> end = tokenizer.end_token();
  if (!is_last && end && !tokenizer.is_bytes() && std::ranges::count(task.after, *end) == 0) {
    task.after.push_back(*end);
  }
  return line.Add(text, std::move(task));
}

absl::Status AddRecords(const data::DataFile& file, const v1::DataSpec& data,
                        Line<RecordEncoder>& line) {
  ASSIGN_OR_RETURN(data::TextFile text, data::TextFile::Open(file));
  ASSIGN_OR_RETURN(data::RecordReader reader, data::RecordReader::Open(std::move(text), data));
  while (true) {
    std::vector<data::Record> records;
    for (int64_t bytes = 0; bytes < kTaskBytes;) {
      ASSIGN_OR_RETURN(std::optional<data::Record> record, reader.Next());
      if (!record) break;
      bytes += sizeof(*record) + record->prompt.size() + record->text.size();
      records.push_back(*std::move(record));
    }
    if (records.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(
        line.Add(reader.text(), [&file, records = std::move(records)](RecordEncoder& encoder) {
          return encoder.Encode(file.name, records);
        }));
  }
}

}  // namespace

absl::Status Tokenize(const Recipe& recipe, std::span<const data::DataFile> files,
                      const Take& take) {
  if (recipe.contents.has_records()) {
    const auto start = [&] {
      return RecordEncoder::Start(recipe.train, recipe.contents, recipe.tokenizer);
    };
    Line<RecordEncoder> line(recipe, start, take);
    for (const data::DataFile& file : files) {
      RETURN_IF_ERROR(AddRecords(file, recipe.train.data(), line));
    }
    return line.Finish();
  }
  const auto start = [&] { return tokenizer::Encoder(recipe.tokenizer); };
  Line<tokenizer::Encoder> line(recipe, start, take);
  for (const data::DataFile& file : files) {
    RETURN_IF_ERROR(AddText(file, recipe.tokenizer, /*is_last=*/&file == &files.back(), line));
  }
  return line.Finish();
}

}  // namespace stoker::trainer
