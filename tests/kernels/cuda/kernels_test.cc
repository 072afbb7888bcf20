// Tests the module that STOKER_CUDA_MODULE names, by default the emulated one. What would take the
// emulator minutes runs only where STOKER_TEST_LARGE is set.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "kernels/device/checked_ops.h"
#include "kernels/gpu/loader.h"
#include "libs/base/command_line.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "tests/kernels/cuda/modules.h"
#include "tests/kernels/suite/ops_test.h"

namespace stoker::kernels {
namespace {

using enum DType;
using testing::HasSubstr;

absl::StatusOr<std::unique_ptr<Ops>> Open() {
  const bool is_named = !GetEnv("STOKER_CUDA_MODULE").empty();
  ASSIGN_OR_RETURN(Gpu gpu, LoadGpu(is_named ? CudaModulePath() : EmulatedModule()));
  return WithChecks(std::move(gpu.ops));
}

bool WantsLarge() { return !GetEnv("STOKER_TEST_LARGE").empty(); }

INSTANTIATE_TEST_SUITE_P(
    Cuda, OpsTest,
    testing::Values(
        Backend{.name = "fp32", .open = Open, .dtype = kF32, .large_shapes = WantsLarge()},
        Backend{.name = "bf16", .open = Open, .dtype = kBF16, .large_shapes = WantsLarge()}),
    testing::PrintToStringParamName());

class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    absl::StatusOr<std::unique_ptr<Ops>> opened = Open();
    ASSERT_TRUE(opened.ok()) << opened.status();
    ops_ = *std::move(opened);
  }

  Tensor Zeros(DType dtype, Shape shape) {
    memory_.push_back(ops_->Allocate(shape.elements() * SizeOf(dtype)).value());
    const Tensor tensor = {memory_.back().get(), dtype, shape};
    ops_->Zero(tensor);
    return tensor;
  }
  template <typename T>
  Tensor Holding(DType dtype, Shape shape, const std::vector<T>& values) {
    const Tensor tensor = Zeros(dtype, shape);
    ops_->Upload(tensor, values.data());
    EXPECT_EQ(ops_->Synchronize(), absl::OkStatus());
    return tensor;
  }
  std::vector<float> Read(ConstTensor x) {
    const Tensor widened = Zeros(kF32, x.shape);
    std::vector<float> values(x.elements());
    ops_->Convert(widened, x);
    ops_->Download(values.data(), widened);
    EXPECT_EQ(ops_->Synchronize(), absl::OkStatus());
    return values;
  }

  std::unique_ptr<Ops> ops_;
  std::vector<Memory> memory_;
};

TEST_F(CudaTest, ReportsATokenOutsideTheVocabularyAndGoesOn) {
  for (const int32_t stray : {4, -2, 1 << 30}) {
    const Tensor tokens = Holding<int32_t>(kI32, {1, 2}, {3, stray});
    const Tensor table = Zeros(kF32, {4, 8});
    const Tensor y = Zeros(kF32, {1, 2, 8});
    ops_->Embed(y, tokens, {}, table, {});
    EXPECT_THAT(MessageOf(ops_->Synchronize()), HasSubstr("outside the vocabulary"));
    ops_->EmbedBackward(table, {}, y, tokens, {});
    EXPECT_THAT(MessageOf(ops_->Synchronize()), HasSubstr("outside the vocabulary"));
    ops_->Loss(Zeros(kF32, {2}), {}, {}, Zeros(kF32, {2, 4}), y, table, tokens, {});
    EXPECT_THAT(MessageOf(ops_->Synchronize()), HasSubstr("outside the vocabulary"));
    EXPECT_EQ(ops_->Synchronize(), absl::OkStatus());
  }
}

TEST_F(CudaTest, ReportsPositionsThatAreNoRecordsAndStaysInBounds) {
  for (const int32_t stray : {2, -2, 1 << 30}) {
    const Tensor positions = Holding<int32_t>(kI32, {1, 3}, {0, 0, stray});
    const Tensor table = Zeros(kF32, {3, 8});
    const Tensor y = Zeros(kF32, {1, 3, 8});
    ops_->Embed(y, Zeros(kI32, {1, 3}), positions, table, table);
    ops_->Attention(y, Zeros(kF32, {3}), Zeros(kF32, {1, 3, 24}), positions, {1, 1, 8});
    EXPECT_THAT(MessageOf(ops_->Synchronize()), HasSubstr("neither starts a record"));
    EXPECT_THAT(Read(y), testing::Each(0));
  }
}

TEST_F(CudaTest, RefusesMoreMemoryThanItHasAndGoesOn) {
  const absl::Status status = ops_->Allocate(4096 * kGiB).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(MessageOf(status), HasSubstr("cannot allocate " + FormatBytes(4096 * kGiB)));
  EXPECT_THAT(Read(Zeros(kF32, {3})), testing::ElementsAre(0, 0, 0));
}

TEST_F(CudaTest, ReadsBehindFromAnotherThreadWhileItComputes) {
  std::vector<float> values(100'000);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = Holding(kF32, {std::ssize(values)}, values);
  const Tensor y = Zeros(kF32, x.shape);
  std::vector<float> copy(values.size());
  std::thread reader([&] {
    for (int i = 0; i < 20; ++i) EXPECT_EQ(ops_->ReadBehind(copy.data(), x), absl::OkStatus());
  });
  ops_->Activate(y, x, Activation::kGelu);
  EXPECT_EQ(Read(y).back(), values.back());
  reader.join();
  EXPECT_TRUE(copy == values);
}

// Every width of pack must agree, and a view may start at any element.
TEST_F(CudaTest, TakesOperandsAtAnyAlignment) {
  constexpr int64_t kSide = 16;
  std::vector<float> values(kSide * kSide);
  for (int i = 0; i < std::ssize(values); ++i) values[i] = i % 7 - 3;  // Every sum is exact.
  const Tensor source = Holding(kF32, {kSide, kSide}, values);
  for (const DType dtype : {kF32, ops_->info().has_bf16 ? kBF16 : kF32}) {
    // Bit i of `shifted` moves operand i by one element.
    const auto run = [&](unsigned shifted) {
      std::vector<Tensor> operands;
      for (unsigned i = 0; i < 5; ++i) {
        operands.push_back(
            Zeros(dtype, {source.elements() + 1}).View(source.shape, shifted >> i & 1));
        ops_->Convert(operands[i], source);
      }
      const Tensor bias = operands[3].View({kSide});
      ops_->Linear(operands[0], operands[1], {operands[2], bias}, operands[4]);
      ops_->Activate(operands[1], operands[0], Activation::kGelu);
      return Read(operands[1]);
    };
    const std::vector<float> aligned = run(0);
    for (const unsigned shifted : {1, 2, 4, 8, 16}) {
      EXPECT_EQ(run(shifted), aligned) << shifted;
    }
  }
}

TEST_F(CudaTest, TheLossCountsNoPaddingAtAnyAlignment) {
  constexpr int64_t kVocabulary = 5;
  for (const int64_t shift : {0, 1}) {
    const Tensor losses = Zeros(kF32, {2});
    ops_->Loss(losses, {}, {}, Zeros(kF32, {16}).View({2, kVocabulary}, shift), Zeros(kF32, {2, 4}),
               Zeros(kF32, {kVocabulary, 4}), Zeros(kI32, {2}), {});
    EXPECT_THAT(Read(losses), testing::Each(testing::FloatNear(std::log(kVocabulary), 1e-5)));
  }
}

TEST_F(CudaTest, ReplaysARoutineWithoutCallingIt) {
  ops_->TakeShortcuts({kF32, /*deterministic=*/true});
  const Tensor one = Holding<float>(kF32, {1, 1}, {1});
  const Tensor sum = Zeros(kF32, {1, 1});
  const std::unique_ptr<Routine> routine = ops_->NewRoutine();
  int calls = 0;
  for (int run = 0; run < 5; ++run) {
    routine->Run([&] {
      ops_->Linear(sum, one, {one}, /*residual=*/sum);
      ++calls;
    });
  }
  EXPECT_THAT(Read(sum), testing::ElementsAre(5));
  EXPECT_EQ(calls, 2);
}

TEST_F(CudaTest, TimesEachPhaseWhenTheDeviceGetsThere) {
  const Tensor x = Zeros(kF32, {64, 64});
  ops_->Enter(Phase::kForward);
  ops_->Activate(x, x, Activation::kGelu);
  const PhaseSeconds seconds = ops_->TakePhaseSeconds();
  EXPECT_GT(seconds[Phase::kForward], 0);
  EXPECT_EQ(seconds[Phase::kBackward], 0);
  EXPECT_EQ(ops_->TakePhaseSeconds()[Phase::kForward], 0);
  EXPECT_EQ(ops_->Synchronize(), absl::OkStatus());
}

// The last sequence of a huge batch must come out as it does alone.
TEST_F(CudaTest, ReachesElementsPastTwoBillion) {
  constexpr Heads kHeads = {16, 8, 64};
  constexpr int64_t kLength = 64;
  constexpr int64_t kWidth = int64_t{kHeads.query + 2 * kHeads.key_value} * kHeads.size;
  constexpr int64_t kSequences = (int64_t{1} << 31) / (kLength * kWidth) + 2;
  if (!WantsLarge() || !ops_->info().has_bf16 || ops_->info().free_bytes < 10 * kGiB) {
    GTEST_SKIP() << "needs STOKER_TEST_LARGE, bf16 and 10 GiB";
  }
  std::vector<float> values(kLength * kWidth);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(i);
  const Tensor noise = Holding(kF32, {kLength, kWidth}, values);
  const Tensor gain = Zeros(kBF16, {kWidth});
  ops_->Convert(gain, noise.View({kWidth}));

  const auto last_of = [&](int64_t sequences) {
    const auto last = [&](Tensor all) {
      const int64_t each = all.elements() / sequences;
      return all.View({each}, all.elements() - each);
    };
    const Tensor x = Zeros(kBF16, {sequences, kLength, kWidth});
    const Tensor qkv = Zeros(kBF16, x.shape);
    const Tensor y = x.View({sequences, kLength, kHeads.query, kHeads.size});
    ops_->Convert(last(qkv), noise);
    ops_->Activate(x, qkv, Activation::kGelu);
    ops_->Norm(qkv, Zeros(kF32, {x.rows(), 2}), x, {gain}, {NormKind::kRms, 1e-5F});
    ops_->Rotate(qkv, noise.View({kLength, 2, kHeads.size / 2}), kHeads);
    ops_->Attention(y, Zeros(kF32, {sequences, kHeads.query, kLength}), qkv, {}, kHeads);
    return Read(last(y));
  };
  const std::vector<float> alone = last_of(1);
  EXPECT_THAT(alone, testing::Contains(testing::Gt(0.1)));
  EXPECT_TRUE(last_of(kSequences) == alone);
}

}  // namespace
}  // namespace stoker::kernels
