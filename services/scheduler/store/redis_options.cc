#include "services/scheduler/store/redis_options.h"

namespace stoker::scheduler {

void AddRedisFlags(Command& command, RedisOptions& options) {
  command.Option("--redis", options.address, "Redis's address")
      .Option("--redis-user", options.login.user, "Its ACL user")
      .Option("--redis-password", options.login.password, "Its password; best given as a variable")
      .Option("--redis-sentinels", options.sentinels,
              "Sentinels to ask for Redis's address, with commas between them")
      .Option("--redis-primary", options.primary_name, "The name under which they monitor it")
      .Option("--redis-sentinel-user", options.sentinel_login.user, "Their ACL user")
      .Option("--redis-sentinel-password", options.sentinel_login.password,
              "Their password; best given as a variable")
      .Flag("--redis-tls", options.tls.is_on, "Use TLS to Redis and the sentinels")
      .Option("--redis-ca", options.tls.ca_file,
              "The authorities to trust, as a PEM file (default: the system's)")
      .Option("--redis-cert", options.tls.certificate_file, "A client certificate, as a PEM file")
      .Option("--redis-key", options.tls.key_file, "Its key (default: in the same file)")
      .Option("--redis-server-name", options.tls.server_name,
              "The name that their certificates must bear (default: the host that is dialled)")
      .Flag("--allow-unsafe-redis", options.allow_unsafe,
            "Do not check that Redis syncs every write and evicts no key");
}

}  // namespace stoker::scheduler
