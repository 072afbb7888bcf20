#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/scheduler/store/redis_options.h"

namespace stoker::scheduler {

using RedisCommand = std::vector<std::string>;

struct RedisReply {
  bool is_nil = false;
  int64_t integer = 0;
  std::string text;
  std::vector<RedisReply> items;
};

// A blocking connection to one Redis or sentinel. Not thread-safe.
//
// Unavailable means that the server is away, or cannot serve for now: the command may have run or
// not, and the connection is of no more use. Refused means that a setting is wrong.
class RedisConnection {
 public:
  // `timeout` bounds each step of this, and of each call.
  static absl::StatusOr<std::unique_ptr<RedisConnection>> Open(const std::string& address,
                                                               const RedisLogin& login,
                                                               const RedisTls& tls,
                                                               absl::Duration timeout);
  virtual ~RedisConnection() = default;

  virtual absl::StatusOr<RedisReply> Call(const RedisCommand& command) = 0;
  // Whether the server hung up while the connection was idle, as it does when it restarts.
  virtual bool IsClosed() = 0;
};

}  // namespace stoker::scheduler
