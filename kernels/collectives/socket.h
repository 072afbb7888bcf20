#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "libs/base/file.h"
#include "libs/base/network.h"

namespace stoker::kernels {

// The bytes of a value as they lie in memory, and a string after its 64-bit length.
template <typename T>
std::string Packed(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
inline std::string Framed(std::string_view text) {
  return Packed(uint64_t{text.size()}).append(text);
}

// A blocking TCP socket. A call that waits longer than its patience fails with DeadlineExceeded.
class Socket {
 public:
  static absl::StatusOr<Socket> Dial(const Address& address, absl::Duration patience);
  // Port 0 is any free one. Unless `address` is spelt as loopback it listens on every interface,
  // since a name may mean another address to the other hosts.
  static absl::StatusOr<Socket> Listen(const Address& address);
  absl::StatusOr<Socket> Accept(absl::Duration patience) const;

  Socket() = default;

  int fd() const { return file_.fd(); }
  Address LocalAddress() const;
  void SetPatience(absl::Duration patience) const;

  absl::Status Send(std::string_view bytes) const;
  absl::Status Receive(std::span<char> bytes) const;
  template <typename T>
  absl::StatusOr<T> Receive() const {
    T value;
    const absl::Status received = Receive({reinterpret_cast<char*>(&value), sizeof value});
    if (!received.ok()) return received;
    return value;
  }
  absl::StatusOr<std::string> ReceiveFramed() const;

 private:
  explicit Socket(int fd) : file_(fd, "socket") {}

  File file_;
};

}  // namespace stoker::kernels
