#include "libs/storage/s3/roles.h"

#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/http/http.h"
#include "re2/re2.h"

namespace stoker::storage::s3 {
namespace {

// A machine that has no agent finds that out by waiting.
constexpr absl::Duration kMostAgentSilence = absl::Seconds(1);
constexpr absl::Duration kMostStsSilence = absl::Seconds(10);

std::string FirstLine(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text.substr(0, text.find('\n'))));
}

absl::StatusOr<std::string> ReadToken(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return FirstLine(text);
}

absl::StatusOr<Credentials> WithExpiry(Credentials credentials, const std::string& time) {
  if (absl::ParseTime(absl::RFC3339_full, time, &credentials.expiry, nullptr)) return credentials;
  return Unavailable("the answer for {} holds no credentials", credentials.origin);
}

absl::StatusOr<std::string> AskAgent(const std::string& origin, http::Request request,
                                     const std::stop_token& stop) {
  request.avoids_proxy = true;
  request.most_silence = kMostAgentSilence;
  const absl::StatusOr<http::Response> response = http::Send(request, stop);
  RETURN_IF_ERROR(Within("cannot get " + origin, response.status()));
  if (!response->succeeded())
    return Unavailable("cannot get {}: HTTP {}", origin, response->status);
  return response->body;
}

absl::StatusOr<Credentials> AskAgentForCredentials(const std::string& origin,
                                                   const http::Request& request,
                                                   const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string body, AskAgent(origin, request, stop));
  const auto answer = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  const auto text = [&](const char* name) {
    return answer.contains(name) && answer[name].is_string() ? answer[name].get<std::string>() : "";
  };
  return WithExpiry({.key_id = text("AccessKeyId"),
                     .secret = text("SecretAccessKey"),
                     .session_token = text("Token"),
                     .origin = origin},
                    text("Expiration"));
}

std::string WebIdentityFile(const Settings& settings) {
  return settings.Get("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
}

std::string ContainerAgentUrl(const Settings& settings) {
  const std::string path = settings.Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  return path.empty() ? settings.Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
                      : "http://169.254.170.2" + path;
}

// AWS's rule: plain HTTP only to this machine, or to the agent of ECS or of EKS.
bool IsSafeForCredentials(const std::string& url) {
  return RE2::PartialMatch(
      url, R"((?i)^https://|^http://(localhost|127(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3}|)"
           R"(\[::1\]|169\.254\.170\.23?|\[fd00:ec2::23\])(:\d+)?(/|$))");
}

}  // namespace

bool HasWebIdentity(const Settings& settings) { return !WebIdentityFile(settings).empty(); }

absl::StatusOr<Credentials> WebIdentityRole(const Settings& settings, const std::stop_token& stop) {
  const std::string role = settings.Get("AWS_ROLE_ARN", "role_arn");
  if (role.empty()) return Refused("AWS_WEB_IDENTITY_TOKEN_FILE is set, and AWS_ROLE_ARN is not");
  const std::string session = settings.Get("AWS_ROLE_SESSION_NAME", "role_session_name");
  ASSIGN_OR_RETURN(const std::string token, ReadToken(WebIdentityFile(settings)));
  const std::string form =
      http::FormatQuery({{"Action", "AssumeRoleWithWebIdentity"},
                         {"RoleArn", role},
                         {"RoleSessionName", session.empty() ? "stoker" : session},
                         {"Version", "2011-06-15"},
                         {"WebIdentityToken", token}});
  const absl::StatusOr<http::Response> response = http::Send({.method = "POST",
                                                              .url = settings.StsUrl() + "/",
                                                              .body = form,
                                                              .trust = settings.Trust(),
                                                              .most_silence = kMostStsSilence},
                                                             stop);
  const std::string origin = "the role " + role;
  RETURN_IF_ERROR(Within("cannot assume " + origin, response.status()));

  pugi::xml_document answer;
  answer.load_string(response->body.c_str());
  if (!response->succeeded()) {
    const pugi::xml_node error = answer.document_element().child("Error");
    const std::string words = absl::StrReplaceAll(error.child_value("Message"), {{token, "..."}});
    return Unavailable("cannot assume {}: HTTP {} {}: {}", origin, response->status,
                       Printable(error.child_value("Code")), Printable(words));
  }
  const pugi::xml_node lent = answer.document_element().first_element_by_path(
      "AssumeRoleWithWebIdentityResult/Credentials");
  return WithExpiry({.key_id = lent.child_value("AccessKeyId"),
                     .secret = lent.child_value("SecretAccessKey"),
                     .session_token = lent.child_value("SessionToken"),
                     .origin = origin},
                    lent.child_value("Expiration"));
}

bool HasContainerRole(const Settings& settings) { return !ContainerAgentUrl(settings).empty(); }

absl::StatusOr<Credentials> ContainerRole(const Settings& settings, const std::stop_token& stop) {
  std::string token = FirstLine(settings.Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
  if (const Path file = settings.Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
      !file.empty()) {
    ASSIGN_OR_RETURN(token, ReadToken(file));
  }
  http::Request request = {.url = ContainerAgentUrl(settings)};
  if (!IsSafeForCredentials(request.url)) {
    return Refused(
        "the container's role would come from {} in the clear\nhint: in "
        "AWS_CONTAINER_CREDENTIALS_FULL_URI, use https, or a loopback address",
        Printable(http::WithoutPassword(request.url)));
  }
  if (!token.empty()) request.headers = {"Authorization: " + token};
  return AskAgentForCredentials("the container's role", request, stop);
}

absl::StatusOr<Credentials> InstanceRole(const Settings& settings, const std::stop_token& stop) {
  const std::string origin = "the instance's role";
  std::string url =
      settings.Get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
  if (url.empty()) url = "http://169.254.169.254";
  if (!url.ends_with('/')) url += '/';

  const http::Request for_token = {.method = "PUT",
                                   .url = url + "latest/api/token",
                                   .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 60"}};
  ASSIGN_OR_RETURN(const std::string token, AskAgent(origin, for_token, stop));
  http::Request request = {.url = url + "latest/meta-data/iam/security-credentials/",
                           .headers = {"X-aws-ec2-metadata-token: " + FirstLine(token)}};
  ASSIGN_OR_RETURN(const std::string role, AskAgent(origin, request, stop));
  request.url += FirstLine(role);
  return AskAgentForCredentials(origin, request, stop);
}

}  // namespace stoker::storage::s3
