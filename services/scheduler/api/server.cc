#include "services/scheduler/api/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server_builder.h>

#include "absl/strings/match.h"
#include "libs/base/crypto.h"
#include "services/scheduler/api/services.h"

namespace stoker::scheduler {
namespace {

struct GrpcServer final : ApiServer {
  // Streams never end by themselves, so they are cancelled at once; their clients reconnect.
  ~GrpcServer() override {
    if (server != nullptr) server->Shutdown(std::chrono::system_clock::now());
  }

  void SetLeading(bool is_leading) override {
    for (const char* name : {"Cluster", "File", "Job", "Node", "Store", "Worker"}) {
      server->GetHealthCheckService()->SetServingStatus(fmt::format("stoker.v1.{}Service", name),
                                                        is_leading);
    }
  }

  std::vector<std::unique_ptr<grpc::Service>> services;
  std::unique_ptr<grpc::Server> server;
};

}  // namespace

absl::Status CheckCall(const Backend& backend, const grpc::ServerContextBase& context) {
  constexpr absl::string_view kScheme = "Bearer ";
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) {
    return absl::UnauthenticatedError(
        "no token was sent\nhint: send `authorization: Bearer TOKEN`");
  }
  const std::string value(header->second.begin(), header->second.end());
  if (absl::StartsWithIgnoreCase(value, kScheme) &&
      SecretsEqual(value.substr(kScheme.size()), backend.token)) {
    return backend.engine.Standing();
  }
  return absl::UnauthenticatedError("the scheduler refused the token\nhint: check STOKER_TOKEN");
}

absl::StatusOr<std::unique_ptr<ApiServer>> ApiServer::Start(const Backend& backend,
                                                            const std::string& address,
                                                            bool insecure) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  RETURN_IF_ERROR(rpc::Listen(builder, address, insecure));

  auto result = std::make_unique<GrpcServer>();
  for (const auto make : {NewClusterService, NewFileService, NewJobService, NewNodeService,
                          NewStoreService, NewWorkerService}) {
    builder.RegisterService(result->services.emplace_back(make(backend)).get());
  }
  result->server = builder.BuildAndStart();
  if (result->server == nullptr) {
    return Refused(
        "cannot listen on {}\nhint: the port may be in use; choose another with --listen", address);
  }
  result->SetLeading(false);
  return result;
}

}  // namespace stoker::scheduler
