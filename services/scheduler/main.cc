#include <unistd.h>

#include <csignal>

#include "libs/base/command_line.h"
#include "libs/base/log.h"
#include "libs/base/process.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/rpc/rpc.h"
#include "services/scheduler/api/metrics.h"
#include "services/scheduler/api/server.h"
#include "services/scheduler/api/worker_hub.h"
#include "services/scheduler/engine/janitor.h"

namespace stoker::scheduler {
namespace {

struct Flags {
  std::string listen = "127.0.0.1:7400";
  std::string metrics_listen = "127.0.0.1:7401";
  RedisOptions redis;
  std::string store;
  std::string token;
  std::string token_user = "admin";
  std::optional<absl::Duration> node_timeout;
  bool shared_files = false;
  bool insecure = false;
};

// Gives nothing if a signal comes first.
std::optional<absl::StatusOr<Records>> ClaimOnceRedisIsUp(StateStore& state,
                                                          const SignalWaiter& signals) {
  for (int tries = 0;; ++tries) {
    absl::StatusOr<Records> records = state.Claim();
    if (!absl::IsUnavailable(records.status())) return records;
    if (tries % 200 == 1) Warn("still trying: {}", MessageOf(records.status()));
    if (signals.Await(absl::Milliseconds(50)) != 0) return std::nullopt;
  }
}

absl::Status Run(const Flags& flags) {
  const SignalWaiter signals({SIGINT, SIGTERM});
  RETURN_IF_ERROR(rpc::CheckToken(flags.token));
  ClusterOptions options;
  options.node_timeout = flags.node_timeout.value_or(options.node_timeout);
  if (options.node_timeout < absl::Seconds(2)) {
    return Invalid("--node-timeout must be at least 2s, since workers report once a second");
  }
  ASSIGN_OR_RETURN(const auto all_clusters, storage::OpenStore(flags.store));

  StateStore state(flags.redis, flags.listen);
  auto claimed = ClaimOnceRedisIsUp(state, signals);
  if (!claimed) return absl::OkStatus();
  ASSIGN_OR_RETURN(Records records, *std::move(claimed));
  options.store_uri = all_clusters->Uri(records.cluster_uid);
  ASSIGN_OR_RETURN(const auto store, storage::OpenStore(options.store_uri));
  RETURN_IF_ERROR(Within("the store", storage::ClaimStore(*store)));
  Log("cluster {} has {} and {}", records.cluster_uid, Count(std::ssize(records.nodes), "node"),
      Count(std::ssize(records.jobs), "live job"));

  WorkerHub workers;
  Janitor janitor(*store);
  History history(flags.redis);
  Engine engine(state, std::move(records), options,
                {.send_orders = std::bind_front(&WorkerHub::SendOrders, &workers),
                 .delete_old_checkpoints = std::bind_front(&Janitor::Sweep, &janitor),
                 .on_fatal_error = [](const absl::Status& status) { _exit(ExitCodeOf(status)); }});
  const Backend backend{engine,           history,           *store, workers, flags.token,
                        flags.token_user, flags.shared_files};
  ASSIGN_OR_RETURN(const auto metrics,
                   monitoring::MetricsServer::Start(
                       flags.metrics_listen, std::bind_front(CollectMetrics, std::cref(backend))));
  ASSIGN_OR_RETURN(const auto api, ApiServer::Start(backend, flags.listen, flags.insecure));
  Log("serving on {}, with metrics on {}", flags.listen, flags.metrics_listen);

  signals.Await();
  Log("stopping; running jobs go on");
  return absl::OkStatus();
}

}  // namespace
}  // namespace stoker::scheduler

int main(int argc, char** argv) {
  stoker::scheduler::Flags flags;
  stoker::Program program("stoker-scheduler", "Queues jobs in Redis and assigns them to workers.",
                          "STOKER_TOKEN=secret stoker-scheduler --store /shared/stoker");
  program.Option("--store", flags.store, "A folder for jobs' files, which every worker sees too")
      .Required()
      .Option("--token", flags.token,
              "What clients and workers must present; best given as a variable")
      .Option("--token-user", flags.token_user, "The user whom that token stands for")
      .Option("--listen", flags.listen, "Where to serve gRPC")
      .Option("--metrics-listen", flags.metrics_listen, "Where to serve /metrics")
      .Option("--node-timeout", flags.node_timeout,
              "Queue a node's jobs again once it has been silent for this long (default: 1m)")
      .Flag("--shared-files", flags.shared_files,
            "Workers see this machine's files, so check absolute paths at submission")
      .Flag("--insecure", flags.insecure, "Listen beyond loopback, although there is no TLS");
  stoker::scheduler::AddRedisFlags(program, flags.redis);
  program.AlsoFromEnvironment().Action(
      [&] { return stoker::ExitCodeOf(stoker::scheduler::Run(flags)); });
  return program.Run(argc, argv);
}
