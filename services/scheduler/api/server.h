#pragma once

#include <memory>

#include "services/scheduler/api/backend.h"

namespace stoker::scheduler {

// Serves the API, with health and reflection, until it is destroyed.
class ApiServer {
 public:
  // `backend` must outlive the server.
  static absl::StatusOr<std::unique_ptr<ApiServer>> Start(const Backend& backend,
                                                          const std::string& address,
                                                          bool insecure);
  virtual ~ApiServer() = default;

  // Clients find the leader by the health of its services.
  virtual void SetLeading(bool is_leading) = 0;
};

}  // namespace stoker::scheduler
