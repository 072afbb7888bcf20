#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stoker::v1 {
class TrainSpec;
}

namespace stoker::plan {

enum class Family : uint8_t { kGpt2, kLlama };

// One description for every model. Code that computes asks for the options, never for the family.
struct Decoder {
  Family family = Family::kGpt2;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t vocab_size = 0;
  int64_t positions = 0;  // The longest sequence.

  static constexpr double kNormEpsilon = 1e-5;
  static constexpr double kRotaryBase = 10000;

  bool rms_norm() const { return family == Family::kLlama; }  // Else LayerNorm.
  bool rotary() const { return family == Family::kLlama; }    // Else learned positions.
  bool gated() const { return family == Family::kLlama; }     // SwiGLU, else GELU.
  bool biases() const { return family == Family::kGpt2; }
  bool tied_head() const { return family == Family::kGpt2; }

  int64_t head_size() const { return hidden_size / heads; }
  int64_t qkv_width() const { return (heads + 2 * kv_heads) * head_size(); }
  int64_t up_width() const { return (gated() ? 2 : 1) * intermediate_size; }

  bool operator==(const Decoder&) const = default;
};

// `train` has its defaults filled in.
Decoder DescribeDecoder(const v1::TrainSpec& train);

// "gpt2" or "llama", as job files and Hugging Face spell it.
std::string NameOf(Family family);

struct Parameter {
  std::string name;            // As in a checkpoint: "blocks.0.qkv.weight".
  std::vector<int64_t> shape;  // [out, in] for a matrix.
  int64_t offset = 0;          // In elements.

  int64_t width() const { return shape.size() == 2 ? shape[1] : 1; }  // Of a row.
  int64_t elements() const { return shape[0] * width(); }
};

// Where each parameter lies in one flat vector. The weights, their gradients and the optimizer's
// moments all share this layout, so that an update is one sweep. The gaps that align the
// parameters hold zeros.
struct ParameterTable {
  std::vector<Parameter> parameters;
  int64_t matrix_elements = 0;  // The matrices come first, since weight decay applies only to them.
  int64_t elements = 0;
  int64_t count = 0;  // Without the gaps.
};

ParameterTable ListParameters(const Decoder& decoder);

}  // namespace stoker::plan
