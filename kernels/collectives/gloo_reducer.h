#pragma once

#include <memory>

#include "kernels/collectives/collectives.h"

namespace stoker::kernels {

// Sums host memory around a ring in the order of the ranks, wherever they run. It uses the first
// interface that GLOO_SOCKET_IFNAME lists, or else the member's address.
absl::StatusOr<std::unique_ptr<Reducer>> ConnectGloo(Group& group);

}  // namespace stoker::kernels
