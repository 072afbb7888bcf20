#include "workers/daemon/roster/checkpoint_queue.h"

#include <algorithm>

namespace stoker::worker {

void CheckpointQueue::Add(v1::Checkpoint staged) {
  staged_.push_back(std::move(staged));
  Trim();
}

void CheckpointQueue::Choose(const std::string& key) {
  chosen_ = std::max(chosen_, key);
  Trim();
}

std::optional<v1::Checkpoint> CheckpointQueue::Begin() {
  const auto next =
      is_alone_ ? staged_.begin() : std::ranges::find(staged_, chosen_, &v1::Checkpoint::key);
  if (next == staged_.end()) return std::nullopt;
  in_flight_ = next->key();
  return *next;
}

void CheckpointQueue::End(Result result) {
  const auto ended =
      std::ranges::find(staged_, std::exchange(in_flight_, ""), &v1::Checkpoint::key);
  if (result == Result::kStored || result == Result::kStoredSlowly) {
    stored_.push_back(*ended);
    if (std::ssize(stored_) > keep_) stored_.pop_front();
  }
  if (result != Result::kFailed) {
    dropped_.push_back(ended->key());
    staged_.erase(ended);
  }
  store_is_slow_ = result == Result::kStoredSlowly || result == Result::kFailed;
  Trim();
}

void CheckpointQueue::Trim() {
  // Nodes stage a checkpoint at slightly different times, so each needs two to have one in common.
  const int most_waiting = is_alone_ ? (store_is_slow_ ? 1 : keep_) : std::max(keep_, 2);
  int waiting = 0;
  for (auto part = staged_.end(); part != staged_.begin();) {
    const std::string& key = (--part)->key();
    if (key == in_flight_ || key == chosen_) continue;
    if (key > chosen_ && ++waiting <= most_waiting) continue;
    dropped_.push_back(key);
    part = staged_.erase(part);
  }
}

void CheckpointQueue::AddTo(v1::ShareReport& report) const {
  report.mutable_staged_checkpoints()->Assign(staged_.begin(), staged_.end());
  report.mutable_stored_checkpoints()->Assign(stored_.begin(), stored_.end());
}

}  // namespace stoker::worker
