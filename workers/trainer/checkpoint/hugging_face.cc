#include "workers/trainer/checkpoint/hugging_face.h"

#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "libs/base/status.h"
#include "libs/base/units.h"
#include "workers/trainer/checkpoint/byte_tokenizer.h"
#include "workers/trainer/checkpoint/hugging_face_tensors.h"
#include "workers/trainer/checkpoint/safetensors.h"
#include "workers/trainer/checkpoint/stored_decoder.h"

namespace stoker::trainer {
namespace {

using Json = nlohmann::json;
using plan::Decoder;
using plan::Family;

constexpr char kConfigFile[] = "config.json";
constexpr char kWeightsFile[] = "model.safetensors";
// The key in config.json that marks a folder as ours, and its value.
constexpr char kFormatKey[] = "stoker_format";
constexpr int kExportFormat = 1;

struct SizeKey {
  int64_t Decoder::*size;
  const char* gpt2;
  const char* llama;

  const char* For(Family family) const { return family == Family::kGpt2 ? gpt2 : llama; }
};
constexpr SizeKey kSizeKeys[] = {
    {&Decoder::layers, "n_layer", "num_hidden_layers"},
    {&Decoder::heads, "n_head", "num_attention_heads"},
    {&Decoder::kv_heads, "n_head", "num_key_value_heads"},
    {&Decoder::hidden_size, "n_embd", "hidden_size"},
    {&Decoder::intermediate_size, "n_inner", "intermediate_size"},
    {&Decoder::vocab_size, "vocab_size", "vocab_size"},
    {&Decoder::positions, "n_positions", "max_position_embeddings"},
};

// Bytes have no start or end token, and both families would otherwise assume one.
Json NoSpecialTokens() { return {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}}; }

Json ConfigOf(const Decoder& decoder) {
  Json config = NoSpecialTokens();
  config.update({{kFormatKey, kExportFormat},
                 {"model_type", NameOf(decoder.family)},
                 {"torch_dtype", "float32"},
                 {"tie_word_embeddings", decoder.tied_head()}});
  for (const SizeKey& key : kSizeKeys) config[key.For(decoder.family)] = decoder.*key.size;
  if (decoder.family == Family::kGpt2) {
    config.update({{"architectures", {"GPT2LMHeadModel"}},
                   {"activation_function", "gelu_new"},
                   {"layer_norm_epsilon", Decoder::kNormEpsilon},
                   {"attn_pdrop", 0.0},
                   {"embd_pdrop", 0.0},
                   {"resid_pdrop", 0.0}});
  } else {
    // Transformers 4 reads the first spelling of the rotary base, and 5 the second.
    config.update(
        {{"architectures", {"LlamaForCausalLM"}},
         {"hidden_act", "silu"},
         {"rms_norm_eps", Decoder::kNormEpsilon},
         {"rope_theta", Decoder::kRotaryBase},
         {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", Decoder::kRotaryBase}}}});
  }
  return config;
}

// Refuses, by its type, a model that is not ours.
absl::StatusOr<Json> ReadOwnConfig(const Path& folder) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / kConfigFile, kMiB));
  Json config = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) return Damaged("{} is not JSON", (folder / kConfigFile).string());
  if (!config.contains(kFormatKey)) {
    return Refused("{} holds a model of type {} that Stoker did not export", folder.string(),
                   config["model_type"].dump());
  }
  if (config[kFormatKey] != kExportFormat) {
    return Refused("{} was exported by a newer Stoker, in format {}", folder.string(),
                   config[kFormatKey].dump());
  }
  return config;
}

absl::StatusOr<Decoder> DecoderOf(Json config) {
  const Family family = config["model_type"] == "llama" ? Family::kLlama : Family::kGpt2;
  Decoder shape;
  for (const SizeKey& key : kSizeKeys) {
    const Json& value = config[key.For(family)];
    shape.*key.size = value.is_number_integer() ? value.get<int64_t>() : 0;
  }
  ASSIGN_OR_RETURN(const Decoder decoder, CheckStoredDecoder(NameOf(family), shape));
  // A setting that was edited would go unheeded.
  const Json written = ConfigOf(decoder);
  for (const auto& [key, value] : written.items()) {
    if (config.value(key, value) == value) continue;
    return Refused("`{}` is {}, and Stoker computes only {}", key, config[key].dump(),
                   value.dump());
  }
  return decoder;
}

absl::Status ReplaceWeights(const Path& path, const Decoder& decoder, FlatReader weights,
                            std::span<float> scratch) {
  const Path partial = path.string() + ".partial";
  ASSIGN_OR_RETURN(const File file, File::Open(partial, O_WRONLY | O_CREAT | O_TRUNC));
  RETURN_IF_ERROR(WriteHuggingFaceTensors(file, decoder, weights, scratch));
  RETURN_IF_ERROR(file.Sync());
  return RenameDurably(partial, path);
}

}  // namespace

absl::Status HostModel::operator()(int64_t first, std::span<float> into) const {
  std::copy_n(weights.begin() + first, into.size(), into.begin());
  return absl::OkStatus();
}

absl::Status PrepareExportFolder(const Path& folder) {
  if (LooksLikeHuggingFace(folder) && !ReadOwnConfig(folder).ok()) {
    return Refused("{} already holds a model that Stoker did not export\nhint: name another folder",
                   folder.string());
  }
  return MakeFolders(folder);
}

absl::Status WriteHuggingFace(const Decoder& decoder, FlatReader weights, const Path& folder,
                              std::span<float> scratch) {
  RETURN_IF_ERROR(PrepareExportFolder(folder));
  const Json tokenizer_config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                                 {"model_input_names", {"input_ids", "attention_mask"}},
                                 {"model_max_length", decoder.positions},
                                 {"clean_up_tokenization_spaces", false}};
  // The old weights go first and the new ones come last, so that an export that is cut short leaves
  // no weights beside another model's config.
  RETURN_IF_ERROR(RemoveAll(folder / kWeightsFile));
  for (const auto& [name, text] : std::initializer_list<std::pair<const char*, std::string>>{
           {kConfigFile, ConfigOf(decoder).dump(2) + "\n"},
           {"generation_config.json", NoSpecialTokens().dump(2) + "\n"},
           {"tokenizer_config.json", tokenizer_config.dump(2) + "\n"},
           {"tokenizer.json", ByteTokenizerJson()}}) {
    RETURN_IF_ERROR(ReplaceFile(folder / name, text));
  }
  return ReplaceWeights(folder / kWeightsFile, decoder, weights, scratch);
}

absl::StatusOr<HostModel> ReadHuggingFace(const Path& folder) {
  ASSIGN_OR_RETURN(const Json config, ReadOwnConfig(folder));
  const absl::StatusOr<Decoder> decoder = DecoderOf(config);
  RETURN_IF_ERROR(Within((folder / kConfigFile).string(), decoder.status()));

  const Path file = folder / kWeightsFile;
  const plan::ParameterTable table = plan::ListParameters(*decoder);
  const int64_t needed = table.count * int64_t{sizeof(float)};
  std::error_code missing;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, missing));
  if (size < needed) {
    return Damaged("{} is {}, and the model needs {}\nhint: export or copy it again", file.string(),
                   missing ? "missing" : "only " + FormatBytes(size), FormatBytes(needed));
  }
  HostModel model{*decoder, std::vector<float>(table.elements)};
  RETURN_IF_ERROR(ReadSafetensors(file, HuggingFaceTensors(*decoder), model.weights));
  FromHuggingFaceOrder(*decoder, model.weights);
  return model;
}

bool LooksLikeHuggingFace(const Path& folder) {
  return Exists(folder / kConfigFile) || Exists(folder / kWeightsFile);
}

}  // namespace stoker::trainer
