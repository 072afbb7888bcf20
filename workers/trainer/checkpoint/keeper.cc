#include "workers/trainer/checkpoint/keeper.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <random>

#include "libs/base/status.h"

namespace stoker::trainer {
namespace {

constexpr std::string_view kBallot = ".keeper-";

// Every rank tries to make the same new folder, which succeeds once in each place, on NFS too.
absl::StatusOr<bool> WinsBallot(kernels::Group& group, const Path& folder) {
  if (group.self().size == 1) return true;
  ASSIGN_OR_RETURN(const auto draws, group.Gather(std::to_string(std::random_device()())));
  const Path ballot = folder / (std::string(kBallot) + draws[0]);
  const bool won = mkdir(ballot.c_str(), 0777) == 0;
  if (!won && errno != EEXIST) return SystemError("write to " + folder.string());
  RETURN_IF_ERROR(group.Gather(""));
  if (!won) return false;

  // With it go any that a kill left behind.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kBallot)) remove(entry.path(), ignored);
  }
  return true;
}

}  // namespace

absl::StatusOr<std::optional<File>> ChooseKeeper(kernels::Group& group, const Path& folder) {
  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(const bool won, WinsBallot(group, folder));
  if (!won) return std::nullopt;
  ASSIGN_OR_RETURN(File lock, File::Open(folder, O_RDONLY | O_DIRECTORY));
  // Some network file systems cannot lock a folder, which is no reason not to train.
  if (flock(lock.fd(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    return std::optional(std::move(lock));
  }
  return Unavailable("another run is saving to {}\nhint: stop it, or give this job another `name`",
                     folder.string());
}

}  // namespace stoker::trainer
