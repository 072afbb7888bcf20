#pragma once

#include "services/scheduler/store/redis_connection.h"

namespace stoker::scheduler {

// Asks Redis Sentinel for the primary's address. It keeps to one sentinel for as long as that
// answers.
class Sentinels {
 public:
  explicit Sentinels(RedisOptions options);

  // Tries each in turn. Refused only if all of them refuse.
  absl::StatusOr<std::string> AskAny();
  // Tries one, so it takes little time even where all are away.
  absl::StatusOr<std::string> AskOne();
  // Turns to the next, as when this one's answer proved wrong.
  void Distrust();

 private:
  absl::StatusOr<std::string> Ask(const std::string& sentinel);

  const RedisOptions options_;
  std::vector<std::string> addresses_;
  size_t turn_ = 0;
  std::unique_ptr<RedisConnection> connection_;
};

}  // namespace stoker::scheduler
