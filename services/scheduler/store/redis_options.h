#pragma once

#include <string>

#include "libs/base/command_line.h"

namespace stoker::scheduler {

struct RedisLogin {
  std::string user;  // Empty for the default user.
  std::string password;
};

// It covers the sentinels too. Naming a file turns it on.
struct RedisTls {
  bool is_on = false;
  std::string ca_file;  // Empty for the system's authorities.
  std::string certificate_file;
  std::string key_file;
  std::string server_name;  // Empty for the host that was dialled.
};

struct RedisOptions {
  std::string address = "127.0.0.1:6379";
  RedisLogin login;
  // Addresses with commas between them. If there are any, they are asked in place of `address`.
  std::string sentinels;
  std::string primary_name = "mymaster";
  RedisLogin sentinel_login;
  RedisTls tls;
  // Use a primary without checking that it keeps what it acknowledges.
  bool allow_unsafe = false;
};

void AddRedisFlags(Command& command, RedisOptions& options);

}  // namespace stoker::scheduler
