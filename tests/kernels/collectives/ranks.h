#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <thread>
#include <vector>

#include "kernels/collectives/gang.h"

namespace stoker::kernels {

inline Invitation InvitationFor(int rank, int size, int port) {
  return {.rank = rank, .size = size, .master = {"127.0.0.1", port}, .patience = absl::Minutes(1)};
}

// Runs `body` as each rank of a gang, on a thread each.
inline void OnRanks(int size, const std::function<void(Gang&, int rank)>& body) {
  const int port = FreePort().value();
  std::vector<std::jthread> threads;
  for (int rank = size - 1; rank >= 0; --rank) {
    threads.emplace_back([&, rank] {
      const auto on_loss = [](const absl::Status& loss) { ADD_FAILURE() << loss; };
      const std::unique_ptr<Gang> gang =
          Gang::Join(InvitationFor(rank, size, port), on_loss).value();
      body(*gang, rank);
      EXPECT_EQ(gang->Part(), absl::OkStatus());
    });
  }
}

}  // namespace stoker::kernels
