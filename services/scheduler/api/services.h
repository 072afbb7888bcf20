#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>

#include "libs/base/status.h"
#include "libs/rpc/rpc.h"
#include "services/scheduler/api/backend.h"

// The gRPC services, and what their handlers share.

namespace stoker::scheduler {

std::unique_ptr<grpc::Service> NewClusterService(const Backend& backend);
std::unique_ptr<grpc::Service> NewFileService(const Backend& backend);
std::unique_ptr<grpc::Service> NewJobService(const Backend& backend);
std::unique_ptr<grpc::Service> NewNodeService(const Backend& backend);
std::unique_ptr<grpc::Service> NewStoreService(const Backend& backend);
std::unique_ptr<grpc::Service> NewWorkerService(const Backend& backend);

// OK if the caller has the token, and this scheduler leads.
absl::Status CheckCall(const Backend& backend, const grpc::ServerContextBase& context);

// Every handler's body runs through here, so none can forget the token.
template <typename Body>
grpc::Status Serve(const Backend& backend, const grpc::ServerContextBase* context,
                   const Body& body) {
  const absl::Status allowed = CheckCall(backend, *context);
  return rpc::ToGrpc(allowed.ok() ? body() : allowed);
}

template <typename Writer, typename Message>
absl::Status Send(Writer* writer, const Message& message) {
  return writer->Write(message) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
}

inline absl::StatusOr<int> PageSize(int asked) {
  if (asked < 0) return Invalid("`page_size` must not be negative");
  return asked == 0 ? 100 : std::min(asked, 1000);
}

// A page also ends once it is this large, which keeps it under gRPC's default limit of 4 MiB.
inline constexpr size_t kPageBytes = size_t{1} << 20;

}  // namespace stoker::scheduler
