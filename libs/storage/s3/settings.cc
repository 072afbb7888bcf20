#include "libs/storage/s3/settings.h"

#include <ini.h>

#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "re2/re2.h"

namespace stoker::storage::s3 {
namespace {

using Properties = std::map<std::string, std::string>;

constexpr int kMostSettingsFileBytes = kMiB;
constexpr size_t kLongestProfileName = 40;  // inih cuts "profile NAME" off at 49 bytes.

std::string ValueOf(const Properties& properties, const std::string& name) {
  const auto found = properties.find(name);
  return found == properties.end() ? "" : std::string(absl::StripAsciiWhitespace(found->second));
}

// Adds what the file has under [NAME] or [profile NAME].
absl::Status ReadProfile(const Path& path, const std::string& name, Properties& properties) {
  static std::once_flag once;
  std::call_once(once, [] {
    ini_max_line = kMostSettingsFileBytes;  // A session token is far longer than the default.
    ini_use_stack = false;
    ini_initial_alloc = ini_max_line;
    ini_allow_multiline = false;  // What is indented below "s3 =" counts as the profile's own.
    ini_inline_comment_prefixes = ini_start_comment_prefixes;
  });

  absl::StatusOr<std::string> text = ReadFile(path, kMostSettingsFileBytes);
  if (absl::IsNotFound(text.status())) return absl::OkStatus();
  if (!text.ok()) return Refused("{}", MessageOf(text.status()));
  if (text->find('\0') != std::string::npos) {
    return Refused("{} is not UTF-8 text\nhint: save it as UTF-8", path.string());
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &*text);

  auto take = [&](const char* section, const char* key, const char* value) {
    static const LazyRE2 kSection = {R"re(\s*(?:profile\s+)?"?(.*?)"?\s*)re", RE2::Latin1};
    std::string profile;
    if (RE2::FullMatch(section, *kSection, &profile) && profile == name) {
      properties[absl::AsciiStrToLower(key)] = value;
    }
    return *section != '\0';
  };
  const auto handler = [](void* user, const char* section, const char* key, const char* value) {
    return (*static_cast<decltype(take)*>(user))(section, key, value) ? 1 : 0;
  };
  const int bad_line = ini_parse_string(text->c_str(), handler, &take);
  if (bad_line == 0) return absl::OkStatus();
  // The line itself may hold a secret.
  return Refused(
      "{}:{}: this line cannot be read\nhint: write `[default]` or another profile's name, and "
      "below it lines of `name = value`",
      path.string(), bad_line);
}

}  // namespace

absl::StatusOr<Settings> Settings::Read(const Environment& environment) {
  Settings settings(environment);
  for (const Path& file :
       {settings.FileNamedBy("AWS_CONFIG_FILE", "config"), settings.CredentialsFile()}) {
    RETURN_IF_ERROR(ReadProfile(file, settings.ProfileName(), settings.profile_));
  }
  RETURN_IF_ERROR(settings.Check());
  return settings;
}

absl::Status Settings::Check() const {
  if (ProfileName().size() > kLongestProfileName) {
    return Refused("AWS_PROFILE is longer than the limit of {} bytes\nhint: rename the profile",
                   kLongestProfileName);
  }
  if (!RE2::FullMatch(Region(), R"([\w.-]{1,60})")) {
    return Refused("`{}` is not a region\nhint: set AWS_REGION to one such as us-east-1", Region());
  }
  if (!Property("services").empty() && CustomEndpoint("s3").empty()) {
    return Refused(
        "the AWS profile `{}` has `services`, which Stoker does not read\n"
        "hint: set AWS_ENDPOINT_URL_S3",
        ProfileName());
  }
  for (const char* service : {"s3", "sts"}) {
    if (RE2::FullMatch(Endpoint(service), R"(https?://[\w.:\[\]-]+(/[\w.~/-]*)?)")) continue;
    // It is not shown, since it may hold a password.
    return Refused(
        "the endpoint for {} is not a plain URL\n"
        "hint: set AWS_ENDPOINT_URL to one such as https://s3.example.com:9000",
        absl::AsciiStrToUpper(service));
  }
  return absl::OkStatus();
}

std::string Settings::Variable(const std::string& name) const {
  return ValueOf(environment_, name);
}

std::string Settings::Property(const std::string& name) const { return ValueOf(profile_, name); }

std::string Settings::Get(const std::string& variable, const std::string& property) const {
  return Variable(variable).empty() ? Property(property) : Variable(variable);
}

std::string Settings::ProfileName() const {
  return Variable("AWS_PROFILE").empty() ? "default" : Variable("AWS_PROFILE");
}

Path Settings::CredentialsFile() const {
  return FileNamedBy("AWS_SHARED_CREDENTIALS_FILE", "credentials");
}

Path Settings::FileNamedBy(const std::string& variable, const std::string& usual_name) const {
  const std::string name = Variable(variable).empty() ? "~/.aws/" + usual_name : Variable(variable);
  return name.starts_with("~/") ? Variable("HOME") + name.substr(1) : name;
}

std::string Settings::Region() const {
  for (const std::string& region : {Variable("AWS_REGION"), Get("AWS_DEFAULT_REGION", "region")}) {
    if (!region.empty()) return region;
  }
  return "us-east-1";
}

std::string Settings::CustomEndpoint(const std::string& service) const {
  std::string url = Variable("AWS_ENDPOINT_URL_" + absl::AsciiStrToUpper(service));
  if (url.empty()) url = Get("AWS_ENDPOINT_URL", "endpoint_url");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string Settings::Endpoint(const std::string& service) const {
  if (std::string url = CustomEndpoint(service); !url.empty()) return url;
  return fmt::format("https://{}.{}.amazonaws.com{}", service, Region(),
                     Region().starts_with("cn-") ? ".cn" : "");
}

std::string Settings::BucketUrl(const std::string& bucket) const {
  // A name with a dot in it would not match Amazon's certificate.
  const bool suits_amazon = CustomEndpoint("s3").empty() && RE2::FullMatch(bucket, "[a-z0-9-]+");
  const std::string style = absl::AsciiStrToLower(Property("addressing_style"));
  std::string url = Endpoint("s3");
  if (style == "virtual" || (style != "path" && suits_amazon)) {
    return url.insert(url.find("//") + 2, bucket + ".");
  }
  return url + "/" + bucket;
}

std::string Settings::StsUrl() const { return Endpoint("sts"); }

}  // namespace stoker::storage::s3
