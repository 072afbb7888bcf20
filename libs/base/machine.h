#pragma once

#include <cstdint>
#include <string>

namespace stoker {

std::string HostName();

// What this process may use, going by its affinity and its cgroup.
int UsableCpus();
int64_t UsableMemory();

}  // namespace stoker
