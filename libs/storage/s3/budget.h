#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>

namespace stoker::storage::s3 {

// An amount that threads take shares of, in the order of their asking.
class Budget {
 public:
  struct GiveBack {
    int64_t amount = 0;

    void operator()(Budget* budget) const {
      const std::lock_guard lock(budget->mutex_);
      budget->left_ += amount;
      budget->changed_.notify_all();
    }
  };
  using Share = std::unique_ptr<Budget, GiveBack>;

  explicit Budget(int64_t total) : left_(total) {}

  // Waits until that much is free. Null if `stop` comes first.
  Share Take(int64_t amount, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto place = queue_.insert(queue_.end(), amount);
    changed_.wait(lock, stop, [&] { return place == queue_.begin() && amount <= left_; });
    queue_.erase(place);
    changed_.notify_all();
    if (stop.stop_requested()) return {nullptr, GiveBack{0}};
    left_ -= amount;
    return {this, GiveBack{amount}};
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<int64_t> queue_;
  int64_t left_;
};

}  // namespace stoker::storage::s3
