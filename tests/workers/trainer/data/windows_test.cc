#include <xxhash.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_replace.h"
#include "tests/workers/trainer/data/datasets.h"
#include "workers/trainer/data/prefetcher.h"
#include "workers/trainer/data/sequences.h"

namespace stoker::trainer {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Windows = Datasets;

int64_t StartOf(const Dataset& dataset, int64_t sample, int64_t length = 8) {
  static const uint32_t seed = SampleJob().train().seed();
  return StartOfWindow(dataset.split(), length, seed, sample);
}

TEST_F(Windows, TheFirstEpochReadsEachWindowOnce) {
  for (const int windows : {1, 2, 3, 16, 17, 1000}) {
    Write("text.txt", RandomText(8 * windows + 5));
    const auto dataset = Open({"train.data.validation=0"});
    std::vector<int64_t> starts(windows);
    for (int sample = 0; sample < windows; ++sample) starts[sample] = StartOf(*dataset, sample);
    if (windows > 3) {
      EXPECT_FALSE(std::ranges::is_sorted(starts));
    }
    std::ranges::sort(starts);
    for (int window = 0; window < windows; ++window) ASSERT_EQ(starts[window], 8 * window);
  }
}

TEST_F(Windows, LaterEpochsStartAnywhereButNeverReachTheValidationText) {
  Write("text.txt", RandomText(100));
  const auto dataset = Open();
  std::set<int64_t> starts;
  for (int sample = 0; sample < 5000; ++sample) starts.insert(StartOf(*dataset, sample));
  EXPECT_EQ(*starts.begin(), 0);
  EXPECT_EQ(*starts.rbegin(), 90 - 9);
  EXPECT_EQ(starts.size(), 90 - 9 + 1);
}

TEST_F(Windows, SamplesAreTheCleanTextHoweverItWasSavedOrDivided) {
  // Larger than what stays resident.
  const std::string text = RandomText(5'000'000);
  Write("text.txt", text);
  Write("a.txt", "\xEF\xBB\xBF" + absl::StrReplaceAll(text.substr(0, 200'003), {{"\n", "\r\n"}}));
  Write("b.txt", absl::StrReplaceAll(text.substr(200'003), {{"\n", "\r"}}));
  const auto dataset = Open({"train.data.path=[a.txt, b.txt]", "train.sequence_length=100000"});
  EXPECT_EQ(dataset->checksum(), Open()->checksum());

  std::vector<int32_t> memory(2 * Batch::kParts * 4 * 100'000);
  Prefetcher batches(*dataset, memory, /*first_step=*/3);
  for (int sample = 8; sample < 8 + 48; sample += 4) {
    const Batch& batch = batches.Next();
    std::string tokens;
    std::string targets;
    for (int row = 0; row < 4; ++row) {
      tokens += text.substr(StartOf(*dataset, sample + row, 100'000), 100'000);
      targets += text.substr(StartOf(*dataset, sample + row, 100'000) + 1, 100'000);
    }
    ASSERT_TRUE(TextOf(batch.tokens) == tokens && TextOf(batch.targets) == targets) << sample;
  }
}

TEST_F(Windows, ValidationPredictsEachTokenButTheFirstOnce) {
  Write("text.txt", RandomText(100));
  for (const int size : {2, 9, 10, 33, 100}) {
    const std::string held_out = RandomText(size);
    Write("held.txt", held_out);
    const auto dataset = Open({"train.data.validation=held.txt"});
    std::string predicted;
    int64_t counted = 0;
    for (int64_t first = 0; first < dataset->validation_windows(); first += 4) {
      dataset->FillValidation(first, dataset->validation_windows(), batch_);
      predicted += TextOf(batch_.targets);
      counted += batch_.counted;
    }
    EXPECT_EQ(predicted, held_out.substr(1));
    EXPECT_EQ(counted, size - 1);
  }
}

TEST_F(Windows, T1_TheRanksTogetherPredictEachValidationTokenOnce) {
  Write("text.txt", RandomText(100));
  for (const int size : {2, 10, 100}) {
    const std::string held_out = RandomText(size);
    Write("held.txt", held_out);
    std::string predicted;
    Batch one_row({memory_.data(), Batch::kParts * 8});
    for (int64_t first = 0; first < 100; first += 3) {
      for (const int rank : {0, 1, 2}) {
        const auto dataset = Open({"train.data.validation=held.txt"}, {.rank = rank, .ranks = 3});
        dataset->FillValidation(first, dataset->validation_windows(), one_row);
        predicted += TextOf(one_row.targets);
      }
    }
    EXPECT_EQ(predicted, held_out.substr(1));
  }
}

// Checkpoints hold it.
TEST_F(Windows, TheChecksumOfBytesIsThatOfTheText) {
  for (const int size : {100, 600'000}) {
    const std::string text = RandomText(size) + "held out";
    Write("text.txt", RandomText(size));
    Write("held.txt", "held out");
    EXPECT_EQ(Open({"train.data.validation=held.txt"})->checksum(),
              XXH3_64bits(text.data(), text.size()));
  }
}

TEST_F(Windows, ForAnEvaluationAllOfItIsValidationData) {
  Write("text.txt", "0123456789");
  const auto dataset = Open({"train.data.validation=missing.txt"}, {.only_validation = true});
  EXPECT_FALSE(dataset->packed());
  ASSERT_EQ(dataset->validation_windows(), 2);
  dataset->FillValidation(0, 2, batch_);
  EXPECT_EQ(TextOf(batch_.targets), "123456789");
  EXPECT_THAT(batch_.positions.subspan(6, 4), ElementsAre(6, 7, 0, 1));

  Write("text.txt", "0");
  EXPECT_THAT(Complaint(TryToOpen({}, {.only_validation = true}).status()),
              HasSubstr("`text.txt` has 1 token"));
}

TEST_F(Windows, T5_TokenFilesOfEveryKindKeepTheirIds) {
  Write("d/1.bin", TokenFile<uint16_t>({1, 65'535}));
  Write("d/2.bin", TokenFile<uint16_t>({50'256, 2}, {20240520, 1, 2}));
  Write("d/3.bin", TokenFile<uint32_t>({65'536, 128'255}, {20240801, 7, 2}));
  const Dataset::Options all{.only_validation = true};
  const auto dataset = Open({"train.data.path=d", "train.model.vocab_size=128256"}, all);
  EXPECT_EQ(dataset->format(), v1::DATA_FORMAT_TOKENS);
  dataset->FillValidation(0, 1, batch_);
  EXPECT_THAT(batch_.targets.first(6),
              ElementsAre(65'535, 50'256, 2, 65'536, 128'255, kernels::kNoTarget));

  EXPECT_THAT(
      Complaint(TryToOpen({"train.data.path=d", "train.model.vocab_size=128255"}).status()),
      HasSubstr("`d/3.bin` has the token id 128,255, and the model's vocabulary has 128,255"));
  Write("d/3.bin", TokenFile<int32_t>({-1}, {20240801, 7, 1}));
  EXPECT_THAT(Complaint(TryToOpen({"train.data.path=d/3.bin"}).status()),
              HasSubstr("4,294,967,295"));
}

}  // namespace
}  // namespace stoker::trainer
