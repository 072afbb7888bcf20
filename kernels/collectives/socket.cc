#include "kernels/collectives/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

#include "absl/strings/strip.h"
#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::kernels {
namespace {

constexpr uint64_t kLongestFrame = 256 * kMiB;

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// A null `host` is every interface.
absl::StatusOr<Resolved> Resolve(const char* host, int port, int family = AF_UNSPEC) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found)) {
    return Unavailable("cannot look up {}: {}", host ? host : "this host", gai_strerror(error));
  }
  return Resolved(found, freeaddrinfo);
}

void SetOption(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

absl::Status TransferError(const char* action) {
  return errno == EAGAIN ? absl::DeadlineExceededError("there was no answer") : SystemError(action);
}

}  // namespace

absl::StatusOr<Socket> Socket::Dial(const Address& address, absl::Duration patience) {
  ASSIGN_OR_RETURN(const Resolved resolved, Resolve(address.host.c_str(), address.port));
  absl::Status failure;
  for (const addrinfo* each = resolved.get(); each != nullptr; each = each->ai_next) {
    Socket dialed(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    dialed.SetPatience(patience);
    SetOption(dialed.fd(), IPPROTO_TCP, TCP_NODELAY, 1);
    if (connect(dialed.fd(), each->ai_addr, each->ai_addrlen) == 0) return dialed;
    failure = SystemError("connect");
  }
  return failure;
}

absl::StatusOr<Socket> Socket::Listen(const Address& address) {
  ASSIGN_OR_RETURN(Resolved at, Resolve(address.host.c_str(), address.port));
  if (!address.IsLoopback()) {
    ASSIGN_OR_RETURN(at, Resolve(nullptr, address.port, at->ai_family));
  }
  Socket listener(socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  SetOption(listener.fd(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener.fd(), at->ai_addr, at->ai_addrlen) != 0 ||
      listen(listener.fd(), SOMAXCONN) != 0) {
    return SystemError(fmt::format("listen on port {}", address.port));
  }
  return listener;
}

absl::StatusOr<Socket> Socket::Accept(absl::Duration patience) const {
  Socket accepted(TEMP_FAILURE_RETRY(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)));
  if (accepted.fd() < 0) return SystemError("accept a connection");
  accepted.SetPatience(patience);
  SetOption(accepted.fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  return accepted;
}

Address Socket::LocalAddress() const {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  getsockname(fd(), address, &size);
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "0";
  getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  // An IPv6 socket shows an IPv4 address behind this prefix.
  return {std::string(absl::StripPrefix(host, "::ffff:")), std::stoi(port)};
}

void Socket::SetPatience(absl::Duration patience) const {
  const timeval limit = absl::ToTimeval(patience);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(fd(), SOL_SOCKET, option, &limit, sizeof limit);
  }
}

absl::Status Socket::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count < 0) return TransferError("send");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status Socket::Receive(std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(fd(), bytes.data(), bytes.size(), 0));
    if (count < 0) return TransferError("receive");
    if (count == 0) return Unavailable("the connection was closed");
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Socket::ReceiveFramed() const {
  ASSIGN_OR_RETURN(const uint64_t size, Receive<uint64_t>());
  if (size > kLongestFrame) return Unavailable("another kind of program answered");
  std::string text(size, '\0');
  RETURN_IF_ERROR(Receive(text));
  return text;
}

}  // namespace stoker::kernels
