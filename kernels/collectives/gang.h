#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "kernels/collectives/meeting.h"

namespace stoker::kernels {

// The ranks of one job, from their meeting until they part.
class Gang {
 public:
  // Runs on a thread of its own as soon as a rank is gone, whatever this one is busy with. Only
  // rank 0 sees every rank, so it passes the news on by ending.
  using OnLoss = std::function<void(const absl::Status&)>;

  static absl::StatusOr<std::unique_ptr<Gang>> Join(const Invitation& invitation, OnLoss on_loss);

  // Two threads can each use one.
  Group& foreground() { return foreground_; }
  Group& background() { return background_; }

  // Waits for the others, after which a rank may end without being missed.
  absl::Status Part();

 private:
  Gang(const Group::Member& self, Links links, std::jthread watcher);

  Star foreground_;
  Star background_;
  std::jthread watcher_;
};

}  // namespace stoker::kernels
