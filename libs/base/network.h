#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace stoker {

struct Address {
  std::string host;  // An IPv6 address goes without its brackets.
  int port = 0;

  bool IsLoopback() const;
};

// Reads "host:port" and "[::1]:port".
absl::StatusOr<Address> ParseAddress(const std::string& text);

// The IP address from which this machine would reach `peer`. Nothing is sent.
absl::StatusOr<std::string> LocalAddressTowards(const Address& peer);
// The network interface that has `ip`, or nothing where none has.
std::optional<std::string> InterfaceWith(const std::string& ip);

bool IsPortFree(int port);

// A port on which nothing listens. It is below the range that the kernel hands to outgoing
// connections, so it stays free for a server that restarts.
absl::StatusOr<int> FreePort();

}  // namespace stoker
