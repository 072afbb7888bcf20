#pragma once

#include <stop_token>

#include "libs/storage/s3/credentials.h"
#include "libs/storage/s3/settings.h"

// The services that lend temporary credentials.

namespace stoker::storage::s3 {

// STS, in exchange for a token in a file, as Kubernetes gives one to a service account.
bool HasWebIdentity(const Settings& settings);
absl::StatusOr<Credentials> WebIdentityRole(const Settings& settings, const std::stop_token& stop);

// The agent of ECS, or of EKS Pod Identity.
bool HasContainerRole(const Settings& settings);
absl::StatusOr<Credentials> ContainerRole(const Settings& settings, const std::stop_token& stop);

// EC2's instance metadata service, version 2.
absl::StatusOr<Credentials> InstanceRole(const Settings& settings, const std::stop_token& stop);

}  // namespace stoker::storage::s3
