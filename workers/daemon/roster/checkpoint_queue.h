#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "stoker/v1/worker.pb.h"

namespace stoker::worker {

// Decides which of a share's checkpoints to store and which to skip, so that a slow store costs a
// bounded amount of disk. A share that is alone decides for itself; one of several stores what the
// scheduler chooses. It does no I/O. Not thread-safe.
class CheckpointQueue {
 public:
  enum class Result : uint8_t {
    kStored,
    kStoredSlowly,
    kFailed,    // It may be tried again.
    kRejected,  // It never can be stored.
  };

  explicit CheckpointQueue(const v1::Assignment& assignment)
      : keep_(assignment.job().spec().checkpoint().keep()), is_alone_(assignment.nodes() == 1) {}

  // In the order of their keys.
  void Add(v1::Checkpoint staged);
  void Choose(const std::string& key);

  // The one to store now, if any. It stays staged until End.
  std::optional<v1::Checkpoint> Begin();
  void End(Result result);

  // The keys that are no longer staged, whose files can go.
  std::vector<std::string> TakeDropped() { return std::exchange(dropped_, {}); }
  void AddTo(v1::ShareReport& report) const;

 private:
  void Trim();

  const int keep_;
  const bool is_alone_;
  std::deque<v1::Checkpoint> staged_;
  std::deque<v1::Checkpoint> stored_;
  std::vector<std::string> dropped_;
  std::string chosen_;
  std::string in_flight_;
  bool store_is_slow_ = false;
};

}  // namespace stoker::worker
