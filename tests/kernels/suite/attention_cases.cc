// Rotary positions, and attention with and without a cache.

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/kernels/suite/ops_test.h"

namespace stoker::kernels {
namespace {

using enum DType;
using reference::Sequences;
using reference::Values;

std::string Describe(Sequences s) {
  return (testing::Message() << s.batch << " sequences of " << s.length << ", " << s.heads.query
                             << " query and " << s.heads.key_value << " key/value heads of "
                             << s.heads.size)
      .GetString();
}

Values Slice(const Values& x, int64_t first, int64_t count) {
  return {x.begin() + first, x.begin() + first + count};
}

TEST_P(OpsTest, Rotate) {
  for (const Sequences s : Cases<Sequences>({{1, 1, {1, 1, 2}},
                                             {3, 7, {6, 2, 6}},
                                             {2, 33, {3, 3, 70}},
                                             {1, 5, {4, 1, kMaxHeadSize}}},
                                            {{3, 131, {12, 4, 64}}})) {
    SCOPED_TRACE(Describe(s));
    const Shape table = {s.length + s.batch - 1, 2, s.heads.size / 2};  // Some have spare rows.
    Operand& rotations = Input(kF32, table, random_.Normal(table.elements()));
    Operand& qkv = InOut(dtype(), s.qkv(), random_.Normal(s.qkv().elements()));
    Operand& d_qkv = InOut(dtype(), s.qkv(), random_.Normal(s.qkv().elements()));
    Run([&](Ops& ops) {
      ops.Rotate(qkv, rotations, s.heads);
      ops.RotateBackward(d_qkv, rotations, s.heads);
    });
    EXPECT_TRUE(Near(qkv, reference::Rotate(qkv.values, rotations.values, s)));
    EXPECT_TRUE(Near(d_qkv, reference::RotateBackward(d_qkv.values, rotations.values, s)));
  }
}

struct AttentionCase {
  Sequences sequences;
  int longest_record = 0;  // 0 for no positions.
  bool huge_scores = false;
};

TEST_P(OpsTest, Attention) {
  for (const auto& c : Cases<AttentionCase>({{{1, 1, {1, 1, 1}}},
                                             {{2, 7, {3, 3, 5}}},
                                             {{1, 33, {6, 2, 17}}},
                                             {{2, 64, {1, 1, 32}}},
                                             {{1, 67, {2, 1, 8}}},
                                             {{1, 131, {1, 1, 3}}},
                                             {{1, 19, {1, 1, 129}}},
                                             {{1, 9, {2, 1, kMaxHeadSize - 1}}},
                                             {{1, 35, {1, 1, kMaxHeadSize}}},
                                             {{1, 70, {1, 1, 16}}, 0, true},
                                             {{2, 9, {2, 1, 4}}, 1},
                                             {{2, 150, {2, 1, 5}}, 20},
                                             {{1, 260, {1, 1, 3}}, 140},
                                             {{2, 150, {2, 1, 8}}, 20},
                                             {{1, 290, {1, 1, 8}}, 200},
                                             {{1, 140, {2, 1, 72}}, 50},
                                             {{1, 70, {1, 1, 16}}, 30, true}},
                                            {{{2, 257, {4, 2, 64}}},
                                             {{1, 200, {3, 1, 128}}},
                                             {{3, 130, {2, 2, 80}}},
                                             {{1, 1025, {1, 1, 24}}},
                                             {{3, 515, {4, 2, 24}}, 200},
                                             {{1, 1300, {2, 1, 128}}, 1200}})) {
    const Sequences s = c.sequences;
    SCOPED_TRACE(Describe(s) + ", records of up to " + std::to_string(c.longest_record));
    Operand& positions = Positions(s.batch, s.length, c.longest_record);
    // Huge scores are exact multiples of 16 in the hundreds, where eˣ overflows. log_sum_exp is as
    // large, so fp32 keeps it only to 3e-5, and the backward pass inherits that.
    const int64_t count = s.qkv().elements();
    Operand& qkv = Input(dtype(), s.qkv(),
                         c.huge_scores ? random_.Whole(count, -2, 2, 8) : random_.Normal(count));
    const double amplification = c.huge_scores ? 10 : 1;
    const reference::Attended expected = reference::Attention(qkv.values, positions.values, s);

    Operand& y = Output(dtype(), s.y());
    Operand& log_sum_exp = Output(kF32, s.log_sum_exp());
    Operand& kept_y = Input(dtype(), s.y(), expected.y);
    Operand& kept_log_sum_exp = Input(kF32, s.log_sum_exp(), expected.log_sum_exp);
    Operand& dy = Input(s.y());
    Operand& d_qkv = Output(dtype(), s.qkv());
    Operand& scratch = Scratch(kF32, s.log_sum_exp());
    Run([&](Ops& ops) {
      ops.Attention(y, log_sum_exp, qkv, positions, s.heads);
      ops.AttentionBackward(d_qkv, scratch, dy, kept_y, kept_log_sum_exp, qkv, positions, s.heads);
    });

    // Tensor cores take the probabilities in bf16, and going backward y is rounded too.
    EXPECT_TRUE(Near(y, expected.y, {.roundings = 1, .amplification = amplification}));
    EXPECT_TRUE(Near(log_sum_exp, expected.log_sum_exp, {.least_magnitude = 1}));
    EXPECT_TRUE(Near(d_qkv,
                     reference::AttentionBackward(dy.values, qkv.values, positions.values, s),
                     {.roundings = 2, .amplification = amplification}));
  }
}

// Tiles of other records are skipped, not multiplied by zero, so even NaN stays in its own.
TEST_P(OpsTest, AttentionSkipsTilesOfOtherRecords) {
  const Sequences s = {1, 128, {1, 1, 3}};
  Values places;
  for (int64_t t = 0; t < s.length; ++t) places.push_back(t % 64);
  for (const int64_t ruined : {0, 1}) {
    Values values = random_.Normal(s.qkv().elements());
    std::fill_n(values.begin() + ruined * std::ssize(values) / 2, values.size() / 2, NAN);
    Operand& positions = Input(kI32, {1, s.length}, places);
    Operand& qkv = Input(dtype(), s.qkv(), values);
    Operand& dy = Input(s.y());
    Operand& y = Scratch(dtype(), s.y());
    Operand& log_sum_exp = Scratch(kF32, s.log_sum_exp());
    Operand& d_qkv = Scratch(dtype(), s.qkv());
    Operand& scratch = Scratch(kF32, s.log_sum_exp());
    Run([&](Ops& ops) {
      ops.Attention(y, log_sum_exp, qkv, positions, s.heads);
      ops.AttentionBackward(d_qkv, scratch, dy, y, log_sum_exp, qkv, positions, s.heads);
    });
    for (const Operand* x : {&y, &d_qkv}) {
      const int64_t half = std::ssize(x->result) / 2;
      for (const double value : Slice(x->result, (1 - ruined) * half, half)) {
        ASSERT_TRUE(std::isfinite(value));
      }
    }
  }
}

TEST_P(OpsTest, AttendCachedIsAttentionsLastRows) {
  for (const Sequences s : Cases<Sequences>({{1, 1, {1, 1, 1}},
                                             {1, 2, {6, 2, 17}},
                                             {1, 64, {2, 2, 32}},
                                             {1, 65, {2, 1, 5}},
                                             {1, 259, {1, 1, 7}},
                                             {1, 9, {2, 1, kMaxHeadSize}}},
                                            {{1, 1031, {4, 2, 24}}})) {
    const Values all = Rounded(dtype(), random_.Normal(s.qkv().elements()));
    const Values expected = reference::Attention(all, {}, s).y;
    // A long prompt starts within a tile, and reaches into another.
    for (const auto& [tokens, spare] :
         {std::pair<int64_t, int64_t>{1, 0}, {1, 3}, {std::min<int64_t>(s.length, 67), 1}}) {
      SCOPED_TRACE(Describe(s) + ", " + std::to_string(tokens) + " new");
      const int64_t query_width = int64_t{s.heads.query} * s.heads.size;
      const int64_t cache_width = int64_t{2} * s.heads.key_value * s.heads.size;
      const int64_t width = query_width + cache_width;
      const int64_t first = s.length - tokens;
      Values stored;
      for (int64_t t = 0; t < s.length; ++t) {
        const Values row = Slice(all, t * width + query_width, cache_width);
        stored.insert(stored.end(), row.begin(), row.end());
      }
      Values earlier = Slice(stored, 0, first * cache_width);
      earlier.resize((s.length + spare) * cache_width, NAN);

      const Sequences fresh = {1, tokens, s.heads};
      Operand& qkv = Input(dtype(), fresh.qkv(), Slice(all, first * width, tokens * width));
      Operand& cache =
          InOut(dtype(), {s.length + spare, 2 * s.heads.key_value, s.heads.size}, earlier);
      Operand& y = Output(dtype(), fresh.y());
      Run([&](Ops& ops) { ops.AttendCached(y, cache, qkv, first, s.heads); });

      EXPECT_TRUE(Near(y, Slice(expected, first * query_width, tokens * query_width),
                       {.least_magnitude = 1, .roundings = 1}));
      EXPECT_TRUE(Slice(cache.result, 0, std::ssize(stored)) == stored);
      EXPECT_TRUE(std::all_of(cache.result.begin() + std::ssize(stored), cache.result.end(),
                              [](double x) { return std::isnan(x); }));
    }
  }
}

// A run that has gone wrong must show it, or the trainer would save ruined weights.
TEST_P(OpsTest, AttentionPassesNanOn) {
  const Sequences s = {1, 5, {1, 1, 9}};
  Values values = random_.Normal(s.qkv().elements());
  values[s.heads.size] = NAN;  // In the first key, which every query sees.
  Operand& qkv = Input(dtype(), s.qkv(), values);
  Operand& y = InOut(dtype(), s.y(), Values(s.y().elements()));
  Operand& log_sum_exp = Output(kF32, s.log_sum_exp());
  Run([&](Ops& ops) { ops.Attention(y, log_sum_exp, qkv, {}, s.heads); });
  for (const double value : y.result) EXPECT_TRUE(std::isnan(value));
}

}  // namespace
}  // namespace stoker::kernels
