#pragma once

#include <mutex>

#include "services/scheduler/engine/engine.h"
#include "services/scheduler/files/stores.h"
#include "services/scheduler/store/state_store.h"

namespace stoker::scheduler {

class WorkerHub;

// Reads history from Redis on a connection of its own, so that a long read never holds up the
// engine.
class History {
 public:
  explicit History(RedisOptions options) : store_(std::move(options)) {}

  template <typename Function>
  auto Read(const Function& read) {
    const std::lock_guard lock(mutex_);
    return read(store_);
  }

 private:
  std::mutex mutex_;
  StateStore store_;
};

// What the services work with.
struct Backend {
  Engine& engine;
  History& history;
  Stores& stores;
  WorkerHub& workers;
  std::string name;  // This scheduler's.
  std::string token;
  std::string user;  // Whom the token stands for.
  // The workers see this machine's files, so absolute paths can be checked at submission.
  bool shared_files = false;
};

}  // namespace stoker::scheduler
