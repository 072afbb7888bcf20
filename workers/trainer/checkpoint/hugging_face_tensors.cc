#include "workers/trainer/checkpoint/hugging_face_tensors.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_split.h"
#include "libs/base/status.h"

namespace stoker::trainer {
namespace {

using plan::Decoder;
using plan::Parameter;

// One of their layers. Where ours is several of theirs stacked, `rows` is its share.
struct Part {
  std::string name;
  int64_t rows = 0;
};

struct Naming {
  std::string blocks;
  std::map<std::string, std::vector<Part>> layers;  // By our name.
};

Naming NamingOf(const Decoder& decoder) {
  if (decoder.family == plan::Family::kGpt2) {
    return {"transformer.h",
            {{"tokens", {{"transformer.wte"}}},
             {"positions", {{"transformer.wpe"}}},
             {"attention_norm", {{"ln_1"}}},
             {"qkv", {{"attn.c_attn"}}},
             {"out", {{"attn.c_proj"}}},
             {"mlp_norm", {{"ln_2"}}},
             {"up", {{"mlp.c_fc"}}},
             {"down", {{"mlp.c_proj"}}},
             {"final_norm", {{"transformer.ln_f"}}}}};
  }
  const int64_t kv_rows = decoder.kv_heads * decoder.head_size();
  const int64_t mlp_rows = decoder.intermediate_size;
  return {"model.layers",
          {{"tokens", {{"model.embed_tokens"}}},
           {"attention_norm", {{"input_layernorm"}}},
           {"qkv",
            {{"self_attn.q_proj", decoder.hidden_size},
             {"self_attn.k_proj", kv_rows},
             {"self_attn.v_proj", kv_rows}}},
           {"out", {{"self_attn.o_proj"}}},
           {"mlp_norm", {{"post_attention_layernorm"}}},
           {"up", {{"mlp.gate_proj", mlp_rows}, {"mlp.up_proj", mlp_rows}}},
           {"down", {{"mlp.down_proj"}}},
           {"final_norm", {{"model.norm"}}},
           {"head", {{"lm_head"}}}}};
}

bool IsTransposed(const Decoder& decoder, const Parameter& parameter) {
  return decoder.family == plan::Family::kGpt2 && parameter.shape.size() == 2 &&
         parameter.name.starts_with("blocks.");
}

// Passes on the transpose of a matrix, a band of its rows at a time.
absl::Status Transpose(std::span<const float> matrix, int64_t columns,
                       absl::FunctionRef<absl::Status(std::span<const float>)> take) {
  constexpr int64_t kBand = 16;  // So that each cache line is read once.
  const int64_t rows = std::ssize(matrix) / columns;
  std::vector<float> band;
  for (int64_t first = 0; first < columns; first += kBand) {
    const int64_t count = std::min(kBand, columns - first);
    band.resize(count * rows);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < count; ++i) band[i * rows + row] = matrix[row * columns + first + i];
    }
    RETURN_IF_ERROR(take(band));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Parameter> HuggingFaceTensors(const Decoder& decoder) {
  const Naming naming = NamingOf(decoder);
  std::vector<Parameter> tensors;
  for (const Parameter& ours : plan::ListParameters(decoder).parameters) {
    // [blocks.N.]layer.weight, or .bias
    const std::vector<std::string> words = absl::StrSplit(ours.name, '.');
    const std::string block = words.size() == 4 ? naming.blocks + "." + words[1] + "." : "";
    int64_t offset = ours.offset;
    for (const Part& part : naming.layers.at(words[words.size() - 2])) {
      Parameter& theirs = tensors.emplace_back(ours);
      theirs.name = block + part.name + "." + words.back();
      theirs.offset = offset;
      if (part.rows > 0) theirs.shape[0] = part.rows;
      if (IsTransposed(decoder, ours)) std::ranges::reverse(theirs.shape);
      offset += theirs.elements();
    }
  }
  return tensors;
}

absl::Status WriteHuggingFaceTensors(const File& file, const Decoder& decoder, FlatReader weights,
                                     std::span<float> scratch) {
  constexpr int64_t kPiece = 1 << 18;
  const auto write = [&](std::span<const float> values) { return file.Write(BytesOf(values)); };
  RETURN_IF_ERROR(file.Write(SafetensorsHeader(HuggingFaceTensors(decoder))));
  std::vector<float> larger;
  for (const Parameter& ours : plan::ListParameters(decoder).parameters) {
    const bool transposed = IsTransposed(decoder, ours);
    const int64_t most = transposed ? ours.elements() : std::min(kPiece, ours.elements());
    if (std::ssize(scratch) < most) scratch = larger = std::vector<float>(most);
    for (int64_t done = 0; done < ours.elements(); done += most) {
      const std::span<float> piece = scratch.first(std::min(most, ours.elements() - done));
      RETURN_IF_ERROR(weights(ours.offset + done, piece));
      RETURN_IF_ERROR(transposed ? Transpose(piece, ours.width(), write) : write(piece));
    }
  }
  return absl::OkStatus();
}

void FromHuggingFaceOrder(const Decoder& decoder, std::span<float> weights) {
  for (const Parameter& ours : plan::ListParameters(decoder).parameters) {
    if (!IsTransposed(decoder, ours)) continue;
    auto next = weights.begin() + ours.offset;
    const std::vector<float> theirs(next, next + ours.elements());
    Transpose(theirs, ours.shape[0], [&](std::span<const float> band) {
      next = std::ranges::copy(band, next).out;
      return absl::OkStatus();
    }).IgnoreError();
  }
}

}  // namespace stoker::trainer
