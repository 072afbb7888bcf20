#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <random>
#include <set>

#include "absl/strings/str_replace.h"
#include "tests/libs/plan/sample_job.h"
#include "workers/trainer/train.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

// Out of line, or GCC sees `free` meet `new` and warns.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return operator new(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace stoker::trainer {
namespace {

std::string RandomText(int64_t size) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz \n";
  std::mt19937 random(size);
  std::string text(size, ' ');
  std::ranges::generate(text, [&] { return kLetters[random() % kLetters.size()]; });
  return text;
}

// The counted ones, as text.
std::string TextOf(std::span<const int32_t> tokens) {
  std::string text;
  for (const int32_t token : tokens) {
    if (token != kernels::kNoTarget) text.push_back(static_cast<char>(token));
  }
  return text;
}

class Training : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& bytes) {
    std::ofstream(folder_.path() / name) << bytes;
  }
  std::unique_ptr<Dataset> Open(const std::vector<std::string>& sets = {}) {
    return Dataset::Open(SampleJob(sets).train(), folder_.path()).value();
  }

  TemporaryFolder folder_;
  std::vector<int32_t> memory_ = std::vector<int32_t>(2 * 4 * 8);
  Batch batch_{memory_};
};

TEST_F(Training, TheFirstEpochReadsEachWindowOnce) {
  for (const int windows : {1, 2, 3, 16, 17, 1000}) {
    Write("text.txt", RandomText(8 * windows + 5));
    const auto dataset = Open({"train.data.validation=0"});
    std::vector<int64_t> starts(windows);
    for (int sample = 0; sample < windows; ++sample)
      starts[sample] = dataset->StartOfSample(sample);
    if (windows > 3) {
      EXPECT_FALSE(std::ranges::is_sorted(starts));
    }
    std::ranges::sort(starts);
    for (int window = 0; window < windows; ++window) ASSERT_EQ(starts[window], 8 * window);
  }
}

TEST_F(Training, LaterEpochsStartAnywhereButNeverReachTheValidationText) {
  Write("text.txt", RandomText(100));
  const auto dataset = Open();
  std::set<int64_t> starts;
  for (int sample = 0; sample < 5000; ++sample) starts.insert(dataset->StartOfSample(sample));
  EXPECT_EQ(*starts.begin(), 0);
  EXPECT_EQ(*starts.rbegin(), 90 - 9);
  EXPECT_EQ(starts.size(), 90 - 9 + 1);
}

TEST_F(Training, SamplesAreTheCleanTextHoweverItWasSavedOrDivided) {
  // Larger than what stays resident.
  const std::string text = RandomText(5'000'000);
  Write("text.txt", text);
  Write("a.txt", "\xEF\xBB\xBF" + absl::StrReplaceAll(text.substr(0, 200'003), {{"\n", "\r\n"}}));
  Write("b.txt", absl::StrReplaceAll(text.substr(200'003), {{"\n", "\r"}}));
  const auto dataset = Open({"train.data.path=[a.txt, b.txt]", "train.sequence_length=100000"});
  EXPECT_EQ(dataset->checksum(), Open()->checksum());

  std::vector<int32_t> memory(2 * 2 * 4 * 100'000);
  Prefetcher batches(*dataset, memory, /*first_step=*/3);
  for (int sample = 8; sample < 8 + 48; sample += 4) {
    const Batch& batch = batches.Next();
    std::string tokens;
    std::string targets;
    for (int row = 0; row < 4; ++row) {
      tokens += text.substr(dataset->StartOfSample(sample + row), 100'000);
      targets += text.substr(dataset->StartOfSample(sample + row) + 1, 100'000);
    }
    ASSERT_TRUE(TextOf(batch.tokens) == tokens && TextOf(batch.targets) == targets) << sample;
  }
}

TEST_F(Training, ValidationPredictsEachTokenButTheFirstOnce) {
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

TEST_F(Training, T1_TheRanksTogetherPredictEachValidationTokenOnce) {
  Write("text.txt", RandomText(100));
  for (const int size : {2, 10, 100}) {
    const std::string held_out = RandomText(size);
    Write("held.txt", held_out);
    const v1::JobSpec job = SampleJob({"train.data.validation=held.txt"});
    std::string predicted;
    Batch one_row({memory_.data(), 2 * 8});
    for (int64_t first = 0; first < 100; first += 3) {
      for (const int rank : {0, 1, 2}) {
        const auto dataset = Dataset::Open(job.train(), folder_.path(), rank, 3).value();
        dataset->FillValidation(first, dataset->validation_windows(), one_row);
        predicted += TextOf(one_row.targets);
      }
    }
    EXPECT_EQ(predicted, held_out.substr(1));
  }
}

TEST_F(Training, AStepAllocatesNothing) {
  Write("text.txt", absl::StrReplaceAll(RandomText(1000), {{"\n", "\r\n"}}));
  for (const std::string family : {"gpt2", "llama"}) {
    const auto allocations_in_run = [&](const std::string& steps) {
      const TemporaryFolder out;
      const v1::JobSpec job = SampleJob({"train.model.family=" + family, "train.steps=" + steps,
                                         "train.eval_every=999", "train.micro_batch_size=3"});
      const int64_t before = allocations;
      const Places places{out.path() / "checkpoints", out.path() / "model", out.path() / "metrics"};
      const auto alone = kernels::Gang::Join({}, nullptr).value();
      EXPECT_EQ(Train(job, folder_.path(), places, *alone).value(), Outcome::kFinished);
      return allocations - before;
    };
    const int64_t in_short_run = allocations_in_run("100");
    EXPECT_GT(in_short_run, 0);
    // The lines of the log, which come by the clock, may differ by a few.
    EXPECT_LT(allocations_in_run("400") - in_short_run, 50) << family;
  }
}

TEST(Schedule, WarmsUpLinearlyAndDecaysToTheMinimum) {
  OptimizerSettings settings{
      .learning_rate = 1, .min_learning_rate = 0.1, .warmup_steps = 10, .total_steps = 110};
  EXPECT_DOUBLE_EQ(LearningRate(settings, 1), 0.1);
  EXPECT_DOUBLE_EQ(LearningRate(settings, 10), 1);
  EXPECT_DOUBLE_EQ(LearningRate(settings, 60), 0.55);
  EXPECT_DOUBLE_EQ(LearningRate(settings, 110), 0.1);
  settings.warmup_steps = 220;  // It outlasts the run.
  EXPECT_DOUBLE_EQ(LearningRate(settings, 110), 0.5);
  settings.warmup_steps = 0;
  EXPECT_DOUBLE_EQ(LearningRate(settings, 55), 0.55);
}

// Ten hours of one-second steps under `every: auto`. Returns when each save began.
std::vector<double> AutomaticSaves(const Saver::Cost& cost, double taken, bool on_gpu) {
  const auto at = [](double seconds) {
    return Clock::time_point(std::chrono::duration_cast<Clock::duration>(Seconds(seconds)));
  };
  SaveSchedule schedule({}, {.share_elements = 124'000'000, .on_gpu = on_gpu}, at(0));
  std::vector<double> saves;
  for (double now = 0; now < 36'000;) {
    now += 1;
    EXPECT_FALSE(schedule.IsDue(1, at(now), /*last_cost=*/std::nullopt));
    if (!schedule.IsDue(1, at(now), saves.empty() ? Saver::Cost{} : cost)) continue;
    schedule.Began(at(saves.emplace_back(now)));
    now += taken;
  }
  return saves;
}

TEST(AutomaticSaves, ComeAsOftenAsCostsUnderOnePercentAndAtMostOnceAMinute) {
  for (const bool on_gpu : {false, true}) {
    for (const double stall : {0.0, 2.0, 40.0}) {
      const double cpu_time = 2.5;
      const double taken = on_gpu ? stall : stall + cpu_time;
      const auto saves = AutomaticSaves({Seconds(stall), Seconds(cpu_time)}, taken, on_gpu);
      ASSERT_GT(saves.size(), 2);
      // The first is a guess from the size, which holds for a save that does not stall.
      EXPECT_TRUE(stall > 0 || taken < 0.01 * saves[0]);
      for (size_t i = 1; i < saves.size(); ++i) {
        const double interval = saves[i] - saves[i - 1];
        EXPECT_LT(taken, 0.01 * interval);
        EXPECT_GE(interval, 60);
        EXPECT_LE(interval, std::max(61.0, 102 * taken));
      }
    }
  }
}

}  // namespace
}  // namespace stoker::trainer
