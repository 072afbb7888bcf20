#pragma once

#include <array>
#include <vector>

#include "kernels/collectives/star.h"

namespace stoker::kernels {

struct Invitation {
  int rank = 0;
  int size = 1;
  Address master;  // Where rank 0 listens.
  // torchrun's agent has that port. Rank 0 takes any other, and leaves it in the agent's store.
  bool through_agent = false;
  absl::Duration patience;
};

// The links of two stars. Ranks may come in any order.
using Links = std::array<std::vector<Link>, 2>;
absl::StatusOr<Links> Meet(const Invitation& invitation);

}  // namespace stoker::kernels
