#include "libs/rpc/rpc.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "libs/base/network.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/rpc/leader_watch.h"

namespace stoker::rpc {
namespace {

// Both ends ping a quiet connection, to keep it open and to notice a dead peer. By default a server
// hangs up on a client that pings more often than every five minutes.
constexpr int kPingEveryMs = 10'000;
constexpr int kPingTimeoutMs = 20'000;
constexpr int kLeastPingGapMs = 1'000;
constexpr std::array<std::pair<const char*, int>, 4> kKeepalive = {{
    {GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
}};

// A status travels in a header, of which clients take 8 KiB, at up to three bytes for each of ours.
constexpr size_t kMaxMessageLength = 2000;

absl::Status CheckPlaintext(const std::string& address, bool insecure) {
  ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  if (parsed.IsLoopback() || insecure) return absl::OkStatus();
  return Invalid(
      "{} is not on loopback, and this version of Stoker has no TLS, so the token would travel in "
      "the clear\nhint: on a network that you trust, set STOKER_INSECURE=1",
      address);
}

std::shared_ptr<grpc::ChannelInterface> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kKeepalive) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 10'000);  // In truth, the connect timeout.
  arguments.SetMaxReceiveMessageSize(-1);  // A worker's orders hold all its jobs' specs.
  return grpc::CreateCustomChannel("dns:///" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(MessageOf(status).substr(0, kMaxMessageLength), /*keep_lines=*/true)};
}

absl::Status FromGrpc(const grpc::Status& status) {
  if (status.error_code() == grpc::CANCELLED) return Unavailable("the call was cut off");
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::Status CheckToken(const std::string& token) {
  if (!token.empty() && std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    return absl::OkStatus();
  }
  return Invalid(
      "the token is {}\nhint: set STOKER_TOKEN to the cluster's token",
      token.empty() ? "missing" : "not valid: it holds a space or a character outside ASCII");
}

absl::StatusOr<Connection> Connection::Open(const std::string& endpoint, const std::string& token,
                                            bool insecure) {
  std::vector<Address> names;
  for (std::string name : std::vector<std::string>(absl::StrSplit(endpoint, ','))) {
    absl::StripAsciiWhitespace(&name);
    RETURN_IF_ERROR(CheckPlaintext(name, insecure));
    names.push_back(*ParseAddress(name));
  }
  RETURN_IF_ERROR(CheckToken(token));
  // Failures reach the user as statuses, so gRPC's own log would only repeat them.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});

  Connection connection;
  connection.endpoint_ = endpoint;
  connection.token_ = token;
  connection.watch_ = std::make_shared<LeaderWatch>(std::move(names), Dial);
  return connection;
}

absl::Status Connection::AwaitLeader(absl::Duration timeout, const std::stop_token& stop) const {
  return watch_->AwaitLeader(timeout, stop);
}

bool Connection::HasFoundNobody() const { return watch_->HasFoundNobody(); }

std::string Connection::leader() const { return watch_->leader(); }

std::shared_ptr<grpc::ClientContext> Connection::NewContext() const {
  auto context = std::make_shared<grpc::ClientContext>();
  context->AddMetadata("authorization", "Bearer " + token_);
  watch_->CancelOnNewLeader(context);
  return context;
}

std::shared_ptr<grpc::ChannelInterface> Connection::channel() const { return watch_->channel(); }

absl::Status Listen(grpc::ServerBuilder& builder, const std::string& address, bool insecure) {
  RETURN_IF_ERROR(CheckPlaintext(address, insecure));
  for (const auto& [name, value] : kKeepalive) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingGapMs);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // A taken port must be an error.
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  return absl::OkStatus();
}

}  // namespace stoker::rpc
