#pragma once

#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "libs/base/process.h"

namespace stoker::storage::s3 {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
  absl::Time expiry = absl::InfiniteFuture();  // Only a role's is known.
  std::string origin;                          // For messages: "the instance's role".
  bool is_fixed = false;  // No others will be found for as long as the process runs.

  bool operator==(const Credentials&) const = default;
};

// Finds credentials where the AWS SDKs do, and keeps them fresh. Safe to call from any thread.
class CredentialSource {
 public:
  CredentialSource(Environment environment, std::stop_token stop)
      : environment_(std::move(environment)), stop_(std::move(stop)) {}

  // Any failure is Unavailable, since a file or a role can be mended while the program runs.
  absl::StatusOr<Credentials> Get();
  // Makes the next Get look again, unless it has found others since it gave these.
  void Doubt(const Credentials& refused);

 private:
  const Environment environment_;
  const std::stop_token stop_;
  std::mutex mutex_;
  std::optional<Credentials> current_;
  absl::Time renew_at_ = absl::InfinitePast();
};

}  // namespace stoker::storage::s3
