#include "libs/spec/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"

namespace stoker::spec {
namespace {

using google::protobuf::Descriptor;

constexpr std::string_view kSizeSuffix = "_bytes";

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The full path of a field called `key` anywhere under `section`, or an empty string.
std::string FindElsewhere(const Descriptor& section, const std::string& key) {
  for (int i = 0; i < section.field_count(); ++i) {
    if (KeyOf(*section.field(i)) == key) return key;
  }
  for (int i = 0; i < section.field_count(); ++i) {
    if (!IsSection(*section.field(i))) continue;
    if (const std::string rest = FindElsewhere(*section.field(i)->message_type(), key);
        !rest.empty()) {
      return section.field(i)->name() + "." + rest;
    }
  }
  return "";
}

}  // namespace

bool IsSize(const Field& field) { return field.name().ends_with(kSizeSuffix); }

bool IsSection(const Field& field) {
  const Descriptor* type = field.message_type();
  return type != nullptr && !field.is_map() && type != google::protobuf::Duration::descriptor() &&
         type != v1::Interval::descriptor() && type != v1::Validation::descriptor();
}

std::string KeyOf(const Field& field) {
  return field.name().substr(0, field.name().size() - (IsSize(field) ? kSizeSuffix.size() : 0));
}

bool TakesAuto(const Field& field) {
  static const std::set<std::string> kNames = {"deterministic",    "every",   "format",
                                               "micro_batch_size", "offload", "precision",
                                               "recompute",        "shard"};
  return kNames.contains(field.name());
}

std::string WordOf(const google::protobuf::EnumValueDescriptor& value) {
  const size_t prefix = value.type()->value(0)->name().size() - std::string("UNSPECIFIED").size();
  return absl::AsciiStrToLower(value.name().substr(prefix));
}

const std::vector<std::string>& ScriptPrefix() {
  static const std::vector<std::string> kPrefix = {"bash", "-e", "-c"};
  return kPrefix;
}

std::optional<std::string> ScriptOf(const v1::JobSpec& job) {
  const std::vector<std::string>& prefix = ScriptPrefix();
  if (job.command_size() != std::ssize(prefix) + 1 ||
      !std::equal(prefix.begin(), prefix.end(), job.command().begin())) {
    return std::nullopt;
  }
  return *job.command().rbegin();
}

std::string HintForUnknownKey(const Descriptor& section, const std::string& key) {
  std::string typed = absl::AsciiStrToLower(key.substr(0, 64));
  if (typed == "lr") typed = "learning_rate";  // By its letters it would be taken for `lora`.
  std::vector<std::string> keys;
  keys.reserve(section.field_count());
  for (int i = 0; i < section.field_count(); ++i) keys.push_back(KeyOf(*section.field(i)));

  const auto distance = [&](const std::string& other) { return EditDistance(typed, other); };
  const std::string nearest = *std::ranges::min_element(keys, {}, distance);
  const std::string elsewhere = FindElsewhere(*v1::JobSpec::descriptor(), typed);
  const bool is_like_a_variable = key == absl::AsciiStrToUpper(key) && absl::ascii_isupper(key[0]);
  if (distance(nearest) > 1 && is_like_a_variable && &section == v1::JobSpec::descriptor()) {
    return fmt::format("did you mean the variable `env.{}`{}?", key,
                       elsewhere.empty() ? "" : fmt::format(", or `{}`", elsewhere));
  }
  if (distance(nearest) > 1 && !elsewhere.empty()) {
    return fmt::format("did you mean `{}`? It belongs in another section", elsewhere);
  }
  if (distance(nearest) <= std::max<size_t>(2, nearest.size() / 3)) {
    return fmt::format("did you mean `{}`?", nearest);
  }
  return fmt::format("the nearest is `{}`; the fields here are {}", nearest, fmt::join(keys, ", "));
}

}  // namespace stoker::spec
