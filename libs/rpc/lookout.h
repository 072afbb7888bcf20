#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"

namespace grpc {
class ChannelInterface;
}

namespace stoker::rpc {

// Follows one scheduler's gRPC health, which says whether it leads, and dials again after a break.
class Lookout {
 public:
  // Told whether it leads, or why it cannot be reached. Called on the lookout's own thread.
  using Listener = std::function<void(const absl::StatusOr<bool>& leads)>;

  Lookout(std::shared_ptr<grpc::ChannelInterface> channel, Listener listener);

 private:
  // One stream, until it breaks. Returns whether anything came over it.
  bool Watch(bool waits_for_connection, const std::stop_token& stop) const;

  const std::shared_ptr<grpc::ChannelInterface> channel_;
  const Listener listener_;
  std::jthread thread_;
};

}  // namespace stoker::rpc
