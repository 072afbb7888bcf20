#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "libs/plan/decoder.h"

namespace stoker::trainer {

// Draws flat weights as GPT-2 does: matrices from N(0, 0.02²), narrowed by √(2 layers) where they
// add to the residual stream; norms' weights of 1; biases of 0.
class InitialWeights {
 public:
  InitialWeights(const plan::Decoder& decoder, uint32_t seed)
      : table_(plan::ListParameters(decoder)), layers_(decoder.layers), seed_(seed) {}

  // Each call goes on from where the last one ended.
  void Draw(std::span<float> weights);

 private:
  plan::ParameterTable table_;
  int64_t layers_;
  uint32_t seed_;
  int64_t drawn_ = 0;
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
};

}  // namespace stoker::trainer
