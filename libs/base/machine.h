#pragma once

#include <cstdint>

// What this process may use, going by its affinity and its cgroup.

namespace stoker {

int UsableCpus();
int64_t UsableMemory();

}  // namespace stoker
