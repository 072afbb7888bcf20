#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "libs/base/arithmetic.h"

namespace stoker::kernels::cpu {

// Runs loops on the caller's thread and `threads - 1` others, allocating nothing.
//
// Each thread starts on its own stretch of a loop, so that successive loops over the same rows find
// them in the same cache, and then takes what the others have left. A loop never waits for a thread
// that has taken nothing, and an idle thread soon sleeps, so busy cores slow it only in proportion.
// Loops do not nest, and come from one thread at a time.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(stretches_.size()); }

  // Calls task(index, thread) for each index below `count`, and returns when all have ended.
  void For(int64_t count, absl::FunctionRef<void(int64_t, int)> task);
  // Calls task(begin, end) over `count` rows of `width` elements, a worthwhile number at a time.
  // The ranges depend on the two sizes alone.
  void ForRows(int64_t count, int64_t width, absl::FunctionRef<void(int64_t, int64_t)> task);
  // Likewise over narrow strips of columns, for sums down the rows.
  void ForColumns(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> task);

 private:
  // The indices [end - left, end). `end` and `task_` may be read only after taking one of them.
  struct alignas(128) Stretch {
    std::atomic<int64_t> left = 0;
    int64_t end = 0;
  };

  void ForRanges(int64_t count, int64_t step, absl::FunctionRef<void(int64_t, int64_t)> task);
  void Serve(int thread);
  void RunTasks(int thread);
  void Await(std::condition_variable& change, absl::FunctionRef<bool()> ready);
  void Announce(std::condition_variable& change);

  std::vector<Stretch> stretches_;
  const absl::FunctionRef<void(int64_t, int)>* task_ = nullptr;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<uint64_t> loops_ = 0;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  std::vector<std::jthread> workers_;  // Last, so that they end before the rest goes.
};

}  // namespace stoker::kernels::cpu
