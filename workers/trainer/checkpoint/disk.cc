#include "workers/trainer/checkpoint/disk.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "libs/base/status.h"

namespace stoker::trainer {
namespace {

// For the outcome of the last system call.
absl::Status NoticeFullDisk(const absl::Status& status) {
  if (status.ok() || !MeansFullDisk(errno)) return status;
  return absl::ResourceExhaustedError(
      MessageOf(status) + "\nhint: free some space; it takes `checkpoint.keep` + 1 checkpoints");
}

}  // namespace

absl::Status Disk::MakeFolder(const Path& folder) {
  if (mkdir(folder.c_str(), 0777) == 0) return absl::OkStatus();
  return NoticeFullDisk(SystemError("make " + folder.string()));
}

absl::Status Disk::Write(const Path& file, std::span<const std::string_view> pieces) {
  const absl::StatusOr<File> opened = File::Open(file, O_WRONLY | O_CREAT | O_EXCL);
  RETURN_IF_ERROR(NoticeFullDisk(opened.status()));
  for (const std::string_view piece : pieces) RETURN_IF_ERROR(NoticeFullDisk(opened->Write(piece)));
  return absl::OkStatus();
}

absl::Status Disk::Sync(const Path& file_or_folder) {
  ASSIGN_OR_RETURN(const File opened, File::Open(file_or_folder, O_RDONLY));
  return NoticeFullDisk(opened.Sync());
}

absl::Status Disk::Rename(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  return NoticeFullDisk(SystemError(fmt::format("rename {} to {}", from.string(), to.string())));
}

absl::Status Disk::Remove(const Path& path) { return RemoveAll(path); }

}  // namespace stoker::trainer
