#include "libs/base/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <sstream>

#include "libs/base/file.h"

namespace stoker {
namespace {

// A container sees its own cgroup at this path. A limit of "max" reads as no number.
std::istringstream CgroupSetting(const std::string& name) {
  return std::istringstream(ReadFile("/sys/fs/cgroup/" + name).value_or(""));
}

}  // namespace

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int UsableCpus() {
  cpu_set_t allowed;
  int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                 ? CPU_COUNT(&allowed)
                 : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  if (int quota = 0, period = 0; CgroupSetting("cpu.max") >> quota >> period) {
    cpus = std::clamp(quota / period, 1, cpus);
  }
  return cpus;
}

int64_t UsableMemory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* name : {"memory.max", "memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; CgroupSetting(name) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace stoker
