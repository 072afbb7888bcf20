#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "libs/base/arithmetic.h"
#include "libs/plan/decoder.h"

namespace stoker::plan {

inline constexpr int64_t kAlignment = 256;        // Of every buffer and parameter, in bytes.
inline constexpr int64_t kElementsOfAScale = 64;  // In quantized weights.

// Rounded up, so that what follows is aligned even in bf16.
constexpr int64_t Aligned(int64_t elements) {
  return CeilDiv(elements, kAlignment / 2) * (kAlignment / 2);
}

struct Parameter {
  std::string name;            // As in a checkpoint: "blocks.0.qkv.weight".
  std::vector<int64_t> shape;  // [out, in] for a matrix.
  int64_t offset = 0;          // In elements.

  int64_t width() const { return shape.size() == 2 ? shape[1] : 1; }  // Of a row.
  int64_t elements() const { return shape[0] * width(); }
  bool is_matrix() const { return shape.size() == 2; }
  bool is_blocks_matrix() const { return is_matrix() && name.starts_with("blocks."); }
};

// Where each parameter of a whole model lies in one flat vector, as which files are read and
// written. The gaps that align the parameters hold zeros.
struct ParameterTable {
  std::vector<Parameter> parameters;  // The matrices come first.
  int64_t elements = 0;
  int64_t count = 0;  // Without the gaps.
};

// The model's own weights, whether they train or not.
ParameterTable ListWeights(const Decoder& decoder);
// What trains: those, or with LoRA each adapter's A and then its B.
ParameterTable ListParameters(const Decoder& decoder);

// "blocks.3.".
std::string BlockPrefix(int64_t layer);
inline constexpr char kAdapterA[] = ".lora_A.weight";  // After the prefix and a Projection's name.
inline constexpr char kAdapterB[] = ".lora_B.weight";

}  // namespace stoker::plan
