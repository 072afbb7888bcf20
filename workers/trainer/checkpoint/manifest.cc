#include "workers/trainer/checkpoint/manifest.h"

#include <xxhash.h>

#include <nlohmann/json.hpp>

#include "libs/base/file.h"
#include "libs/base/status.h"
#include "libs/model/config.h"

namespace stoker::trainer {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 2;

constexpr std::pair<const char*, int64_t plan::Decoder::*> kSizes[] = {
    {"layers", &plan::Decoder::layers},
    {"heads", &plan::Decoder::heads},
    {"kv_heads", &plan::Decoder::kv_heads},
    {"hidden_size", &plan::Decoder::hidden_size},
    {"intermediate_size", &plan::Decoder::intermediate_size},
    {"vocab_size", &plan::Decoder::vocab_size},
    {"positions", &plan::Decoder::positions},
};

// It opens the object, and holds the checksum of the other lines.
std::string FirstLine(std::string_view rest) {
  return fmt::format("{{\"xxh3\": \"{:016x}\",\n", XXH3_64bits(rest.data(), rest.size()));
}

Json ToJson(const plan::Layout& layout) {
  return {{"tensor", layout.tensor},
          {"pipeline", layout.pipeline},
          {"shard", NameOf(layout.shard)},
          {"recompute", layout.recompute},
          {"offload", layout.offload}};
}

Json ToJson(const plan::Decoder& decoder) {
  Json model = {{"family", NameOf(decoder.family)},
                {"head_size", decoder.head_size},
                {"tied_head", decoder.tied_head}};
  for (const auto& [key, size] : kSizes) model[key] = decoder.*size;
  if (const std::optional<plan::Lora>& lora = decoder.lora) {
    model["lora"] = {{"rank", lora->rank},
                     {"alpha", lora->alpha},
                     {"targets", lora->targets},
                     {"base_bits", lora->base_bits}};
  }
  return model;
}

// These throw where a field is missing or of another type.
plan::Layout LayoutFromJson(const Json& stated, int replicas) {
  plan::Layout layout{.tensor = std::max(1, stated.value("tensor", 1)),
                      .pipeline = std::max(1, stated.value("pipeline", 1)),
                      .recompute = stated.value("recompute", false),
                      .offload = stated.value("offload", false)};
  layout.data = replicas / layout.tensor / layout.pipeline;
  for (const plan::Sharding shard : {plan::Sharding::kOptimizer, plan::Sharding::kAll}) {
    if (stated.value("shard", "") == NameOf(shard)) layout.shard = shard;
  }
  return layout;
}

absl::StatusOr<plan::Decoder> DecoderFromJson(const Json& model) {
  const std::optional<plan::Family> family = plan::FamilyNamed(model.at("family"));
  if (!family) {
    return Refused("it is of the family {}\nhint: use a newer Stoker", model.at("family").dump());
  }
  plan::Decoder decoder{.family = *family};
  for (const auto& [key, size] : kSizes) decoder.*size = model.at(key);
  decoder.head_size =
      model.value("head_size", decoder.hidden_size / std::max<int64_t>(1, decoder.heads));
  decoder.tied_head = model.value("tied_head", family == plan::Family::kGpt2);
  if (const auto lora = model.find("lora"); lora != model.end()) {
    decoder.lora = {.rank = lora->at("rank"),
                    .alpha = lora->at("alpha"),
                    .targets = lora->at("targets"),
                    .base_bits = lora->at("base_bits")};
  }
  const absl::Status valid = model::CheckDecoder(decoder);
  if (!valid.ok()) return Damaged("{}", MessageOf(valid));
  return decoder;
}

absl::StatusOr<Manifest> FromJson(const Json& json) {
  if (json.at("format") != 1 && json.at("format") != kFormat) {
    return Refused("it has format {}, and this Stoker reads up to {}\nhint: use a newer Stoker",
                   json.at("format").dump(), kFormat);
  }
  Manifest manifest{
      .step = json.at("step"),
      .samples = json.at("samples").get<Settings>(),
      .schedule = json.at("schedule").get<Settings>(),
      .layout = LayoutFromJson(json.value("layout", Json::object()), json.value("replicas", 1)),
      .micro_batch_size = json.at("micro_batch_size"),
      .precision = json.at("precision") == NameOfPrecision(plan::Element::kBF16)
                       ? plan::Element::kBF16
                       : plan::Element::kF32,
      .validation_pending = json.at("validation_pending")};
  ASSIGN_OR_RETURN(manifest.decoder, DecoderFromJson(json.at("model")));
  if (const auto base = json.find("base"); base != json.end()) {
    manifest.base = {base->at("from"), base->at("revision"), base->at("fingerprint")};
  }
  for (const Json& shard : json.at("shards")) {
    manifest.shards.push_back(
        {.file = Path(shard.at("file").get<std::string>()).filename(),
         .state = shard.at("state"),
         .bytes = shard.at("bytes"),
         .checksum = std::stoull(shard.at("xxh3").get<std::string>(), nullptr, 16)});
    const Json places = shard.value("tensors", Json::object());
    for (const auto& [name, place] : places.items()) {
      manifest.shards.back().first_rows[name] = place.at("start").at(0);
    }
  }
  return manifest;
}

}  // namespace

std::string FormatManifest(const Manifest& manifest) {
  Json json = {{"format", kFormat},
               {"step", manifest.step},
               {"model", ToJson(manifest.decoder)},
               {"samples", manifest.samples},
               {"schedule", manifest.schedule},
               {"replicas", manifest.layout.replicas()},
               {"layout", ToJson(manifest.layout)},
               {"micro_batch_size", manifest.micro_batch_size},
               {"precision", NameOfPrecision(manifest.precision)},
               {"validation_pending", manifest.validation_pending}};
  if (const auto& [from, revision, fingerprint] = manifest.base; !from.empty()) {
    json["base"] = {{"from", from}, {"revision", revision}, {"fingerprint", fingerprint}};
  }
  for (const Shard& shard : manifest.shards) {
    json["shards"].push_back({{"file", shard.file},
                              {"state", shard.state},
                              {"bytes", shard.bytes},
                              {"xxh3", fmt::format("{:016x}", shard.checksum)}});
  }
  const std::string rest =
      json.dump(-1, ' ', false, Json::error_handler_t::replace).substr(1) + "\n";
  return FirstLine(rest) + rest;
}

absl::StatusOr<Manifest> ParseManifest(const std::string& text) {
  if (!text.starts_with(FirstLine(std::string_view(text).substr(text.find('\n') + 1)))) {
    return Damaged("it does not match its checksum");
  }
  try {
    return FromJson(Json::parse(text));
  } catch (const std::exception& error) {
    return Damaged("{}", error.what());
  }
}

}  // namespace stoker::trainer
