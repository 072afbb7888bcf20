// Embeddings, norms, linear layers and activations.

#include <cmath>
#include <utility>

#include "tests/kernels/suite/ops_test.h"

namespace stoker::kernels {
namespace {

using enum DType;
using testing::Message;

struct EmbedCase {
  int64_t batch, length, channels, vocabulary;
};

TEST_P(OpsTest, Embed) {
  // The small vocabularies repeat tokens, and the large ones leave rows untouched.
  for (const EmbedCase c : Cases<EmbedCase>(
           {{1, 1, 1, 1}, {3, 7, 13, 5}, {2, 37, 67, 301}, {5, 61, 8, 2}, {3, 2800, 2, 3}},
           {{4, 259, 776, 1009}, {2, 40, 2056, 50}})) {
    for (const auto& [places, longest_record] :
         {std::pair<int64_t, int>{0, 0}, {c.length + 3, 0}, {c.length, 9}}) {
      SCOPED_TRACE(Message() << c.length << " tokens of " << c.channels << ", " << places
                             << " positions, records of up to " << longest_record);
      const Shape shape = {c.batch, c.length, c.channels};
      const Values ids = random_.Whole(c.batch * c.length, 0, c.vocabulary - 1);
      Operand& tokens = Input(kI32, {c.batch, c.length}, ids);
      Operand& positions = Positions(c.batch, c.length, longest_record);
      Operand& by_token = Input({c.vocabulary, c.channels});
      Operand& by_position = places > 0 ? Input({places, c.channels}) : Absent();
      Operand& y = Output(dtype(), shape);
      Operand& dy = Input(shape);
      Operand& d_by_token = Gradient(by_token.shape);
      Operand& d_by_position = places > 0 ? Gradient(by_position.shape) : Absent();
      Run([&](Ops& ops) {
        ops.Embed(y, tokens, positions, by_token, by_position);
        ops.EmbedBackward(d_by_token, d_by_position, dy, tokens, positions);
      });

      EXPECT_TRUE(Near(y, reference::Embed(ids, positions.values, by_token.values,
                                           by_position.values, c.length, c.channels)));
      reference::EmbedBackward(d_by_token.values, d_by_position.values, dy.values, ids,
                               positions.values, c.length);
      EXPECT_TRUE(Near(d_by_token, d_by_token.values));
      EXPECT_TRUE(Near(d_by_position, d_by_position.values));
    }
  }
}

enum class Residual : uint8_t { kAbsent, kApart, kInPlace };

struct Extras {
  bool bias;
  Residual residual;
};
constexpr Extras kEveryExtra[] = {{false, Residual::kAbsent},  {true, Residual::kAbsent},
                                  {false, Residual::kApart},   {true, Residual::kApart},
                                  {false, Residual::kInPlace}, {true, Residual::kInPlace}};

std::ostream& operator<<(std::ostream& out, Extras extras) {
  constexpr const char* kResiduals[] = {"no residual", "a residual", "a residual in place"};
  return out << (extras.bias ? "a bias, " : "no bias, ") << kResiduals[int(extras.residual)];
}

struct RowsCase {
  int64_t rows, channels;
};

TEST_P(OpsTest, Norm) {
  for (const RowsCase c : Cases<RowsCase>({{1, 1}, {3, 7}, {37, 33}, {5, 128}, {7, 101}, {3, 1031}},
                                          {{523, 264}, {9, 8200}, {75, 1600}})) {
    for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
      for (const Extras extras : kEveryExtra) {
        SCOPED_TRACE(Message() << c.rows << " rows of " << c.channels << ", "
                               << (kind == NormKind::kRms ? "RMS, " : "layer, ") << extras);
        const NormOptions options = {kind, 1e-2F};  // Large enough to show if it is left out.
        const Shape shape = {c.rows, c.channels};
        Operand& x = Input(shape, 1, 0.5);
        Operand& weight = Input({c.channels}, 0.5, 1);
        Operand& bias = extras.bias ? Input({c.channels}) : Absent();
        Operand& y = Output(dtype(), shape);
        Operand& stats = Output(kF32, {c.rows, 2});
        Operand& dy = Input(shape);
        Operand& dx = extras.residual == Residual::kInPlace
                          ? InOut(dtype(), shape, random_.Normal(shape.elements()))
                          : Output(dtype(), shape);
        Operand& d_residual = extras.residual == Residual::kInPlace ? dx
                              : extras.residual == Residual::kApart ? Input(shape)
                                                                    : Absent();
        Operand& d_weight = Gradient({c.channels});
        Operand& d_bias = extras.bias ? Gradient({c.channels}) : Absent();
        Run([&](Ops& ops) {
          ops.Norm(y, stats, x, {weight, bias}, options);
          ops.NormBackward(dx, {d_weight, d_bias}, dy, d_residual, x, stats, {weight, bias}, kind);
        });

        const reference::AffineValues weights = {weight.values, bias.values};
        const reference::Normalised expected = reference::Norm(x.values, weights, options);
        EXPECT_TRUE(Near(y, expected.y, {.least_magnitude = 1}));
        EXPECT_TRUE(Near(stats, expected.stats));
        reference::AffineValues gradients = {d_weight.values, d_bias.values};
        const Values expected_dx = reference::NormBackward(gradients, dy.values, d_residual.values,
                                                           x.values, weights, options);
        EXPECT_TRUE(Near(dx, expected_dx, {.least_magnitude = 1}));
        EXPECT_TRUE(Near(d_weight, gradients.weight, {.least_magnitude = 1}));
        EXPECT_TRUE(Near(d_bias, gradients.bias, {.least_magnitude = 1}));
      }
    }
  }
}

// The variance as mean(x²) - mean(x)² would be off by a few percent here.
TEST_P(OpsTest, NormOfRowsFarFromZero) {
  const NormOptions options = {NormKind::kLayer, 1e-5F};
  Operand& x = Input({4, 77}, 4, 1000);
  Operand& weight = Input({77});
  Operand& y = Output(dtype(), x.shape);
  Operand& stats = Output(kF32, {4, 2});
  Run([&](Ops& ops) { ops.Norm(y, stats, x, {weight}, options); });
  EXPECT_TRUE(Near(y, reference::Norm(x.values, {weight.values}, options).y, {.amplification = 5}));
}

struct LinearCase {
  int64_t rows, in, out;
};

TEST_P(OpsTest, Linear) {
  for (const LinearCase c : Cases<LinearCase>(
           {{1, 1, 1}, {1, 67, 35}, {7, 1, 13}, {13, 5, 1}, {37, 19, 67}, {24, 32, 48}},
           {{1, 1100, 1201}, {15, 259, 333}, {301, 523, 131}, {1103, 40, 277}, {50, 70, 2111}})) {
    for (const Extras extras : kEveryExtra) {
      SCOPED_TRACE(Message() << c.rows << " rows of " << c.in << " to " << c.out << ", " << extras);
      const Shape shape = {c.rows, c.out};
      Operand& x = Input({c.rows, c.in});
      Operand& weight = Input({c.out, c.in}, 1 / std::sqrt(c.in));
      Operand& bias = extras.bias ? Input({c.out}) : Absent();
      Operand& y = extras.residual == Residual::kInPlace
                       ? InOut(dtype(), shape, random_.Normal(shape.elements()))
                       : Output(dtype(), shape);
      Operand& residual = extras.residual == Residual::kInPlace ? y
                          : extras.residual == Residual::kApart ? Input(shape)
                                                                : Absent();
      Run([&](Ops& ops) { ops.Linear(y, x, {weight, bias}, residual); });

      // The bias and the residual may be added in two steps.
      const int roundings = extras.bias && extras.residual != Residual::kAbsent ? 1 : 0;
      EXPECT_TRUE(
          Near(y, reference::Linear(x.values, {weight.values, bias.values}, residual.values, c.in),
               {.least_magnitude = 1, .roundings = roundings}));
    }
  }
}

TEST_P(OpsTest, LinearBackward) {
  for (const LinearCase c : Cases<LinearCase>(
           {{1, 1, 1}, {1, 67, 35}, {7, 1, 13}, {13, 5, 1}, {37, 19, 67}, {24, 32, 48}},
           {{301, 523, 131}, {1103, 40, 277}, {50, 70, 2111}, {9, 1300, 30}})) {
    for (const bool has_bias : {false, true}) {
      SCOPED_TRACE(Message() << c.rows << " rows of " << c.in << " to " << c.out);
      Operand& x = Input({c.rows, c.in});
      Operand& weight = Input({c.out, c.in});
      Operand& bias = has_bias ? Input({c.out}) : Absent();
      Operand& dy = Input({c.rows, c.out});
      Operand& dx = Output(dtype(), x.shape);
      Operand& d_weight = Gradient(weight.shape);
      Operand& d_bias = has_bias ? Gradient({c.out}) : Absent();
      Run([&](Ops& ops) { ops.LinearBackward(dx, {d_weight, d_bias}, dy, x, {weight, bias}); });

      reference::AffineValues gradients = {d_weight.values, d_bias.values};
      EXPECT_TRUE(
          Near(dx, reference::LinearBackward(gradients, dy.values, x.values, weight.values, c.in)));
      EXPECT_TRUE(Near(d_weight, gradients.weight, {.least_magnitude = 1}));
      EXPECT_TRUE(Near(d_bias, gradients.bias, {.least_magnitude = 1}));
    }
  }
}

TEST_P(OpsTest, Activate) {
  for (const RowsCase c :
       Cases<RowsCase>({{1, 1}, {3, 7}, {37, 33}, {5, 128}, {2, 1031}}, {{263, 1544}})) {
    for (const Activation activation : {Activation::kGelu, Activation::kSwiGlu}) {
      for (const double deviation : {2.0, 300.0}) {  // The second overflows a careless eˣ.
        const bool gated = activation == Activation::kSwiGlu;
        SCOPED_TRACE(Message() << c.rows << " rows of " << c.channels
                               << (gated ? ", SwiGLU" : ", GELU") << ", deviation " << deviation);
        Operand& x = Input({c.rows, gated ? 2 * c.channels : c.channels}, deviation);
        Operand& y = Output(dtype(), {c.rows, c.channels});
        Operand& dy = Input(y.shape);
        Operand& dx = Output(dtype(), x.shape);
        Run([&](Ops& ops) {
          ops.Activate(y, x, activation);
          ops.ActivateBackward(dx, dy, x, activation);
        });

        const Slack slack = {.least_magnitude = 1};
        EXPECT_TRUE(Near(y, reference::Activate(x.values, c.channels, activation), slack));
        EXPECT_TRUE(Near(
            dx, reference::ActivateBackward(dy.values, x.values, c.channels, activation), slack));
      }
    }
  }
}

}  // namespace
}  // namespace stoker::kernels
