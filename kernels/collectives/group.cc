#include "kernels/collectives/group.h"

#include "libs/base/status.h"

namespace stoker::kernels {

absl::Status Agree(Group& group, const absl::Status& own) {
  const absl::StatusOr<std::vector<std::string>> all =
      group.Gather(own.ok() ? "" : static_cast<char>(own.code()) + MessageOf(own));
  RETURN_IF_ERROR(own);
  RETURN_IF_ERROR(all);
  for (int rank = 0; const std::string& failure : *all) {
    if (!failure.empty()) {
      return BlamePeer({static_cast<absl::StatusCode>(failure[0]),
                        fmt::format("rank {}: {}", rank, failure.substr(1))});
    }
    ++rank;
  }
  return absl::OkStatus();
}

}  // namespace stoker::kernels
