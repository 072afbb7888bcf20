#pragma once

#include <string>
#include <string_view>

#include "kernels/collectives/socket.h"

// The key-value store that torchrun's agent serves: a TCPStore of PyTorch 2.2 or later.

namespace stoker::kernels {

absl::Status SetInAgentStore(const Address& store, absl::Duration patience, std::string_view key,
                             std::string_view value);
// Waits until the key is there.
absl::StatusOr<std::string> GetFromAgentStore(const Address& store, absl::Duration patience,
                                              std::string_view key);

}  // namespace stoker::kernels
