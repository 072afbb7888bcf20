#include "services/scheduler/store/sentinels.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "libs/base/status.h"

namespace stoker::scheduler {
namespace {

// A sentinel has no disk to wait for, and the lease must outlast a frozen one.
constexpr absl::Duration kSentinelTimeout = absl::Seconds(1);

}  // namespace

Sentinels::Sentinels(RedisOptions options)
    : options_(std::move(options)), addresses_(absl::StrSplit(options_.sentinels, ',')) {
  for (std::string& address : addresses_) absl::StripAsciiWhitespace(&address);
}

absl::StatusOr<std::string> Sentinels::AskAny() {
  absl::Status failure;
  for (size_t i = 0; i < addresses_.size(); ++i) {
    absl::StatusOr<std::string> primary = AskOne();
    if (primary.ok()) return primary;
    if (!absl::IsUnavailable(failure)) failure = primary.status();
  }
  return failure;
}

absl::StatusOr<std::string> Sentinels::AskOne() {
  const std::string& sentinel = addresses_[turn_];
  absl::StatusOr<std::string> primary = Ask(sentinel);
  if (primary.ok()) return primary;
  Distrust();
  return Within("the sentinel at " + sentinel, primary.status());
}

void Sentinels::Distrust() {
  connection_.reset();
  turn_ = (turn_ + 1) % addresses_.size();
}

absl::StatusOr<std::string> Sentinels::Ask(const std::string& sentinel) {
  if (connection_ == nullptr || connection_->IsClosed()) {
    ASSIGN_OR_RETURN(connection_, RedisConnection::Open(sentinel, options_.sentinel_login,
                                                        options_.tls, kSentinelTimeout));
  }
  ASSIGN_OR_RETURN(const RedisReply reply, connection_->Call({"SENTINEL", "GET-MASTER-ADDR-BY-NAME",
                                                              options_.primary_name}));
  if (reply.items.size() != 2) {
    return Refused("it monitors no primary named `{}`\nhint: set --redis-primary",
                   options_.primary_name);
  }
  const std::string& host = reply.items[0].text;
  return (absl::StrContains(host, ':') ? "[" + host + "]" : host) + ":" + reply.items[1].text;
}

}  // namespace stoker::scheduler
