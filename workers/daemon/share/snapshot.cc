#include "workers/daemon/share/snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "libs/base/status.h"
#include "libs/spec/proto_time.h"

namespace stoker::worker {
namespace {

constexpr char kRewritten[] = "the job wrote to it after committing it";

// Where the file system can, the two share their blocks.
absl::Status CopyTo(const File& handle, const Path& target) {
  const Path source = storage::PathThrough(handle);
  struct stat status {};
  fstat(handle.fd(), &status);
  RETURN_IF_ERROR(MakeFolders(target.parent_path()));
  const absl::StatusOr<File> from = File::Open(source, O_RDONLY);
  if (!from.ok()) return Invalid("{} cannot be read", target.filename().string());
  ASSIGN_OR_RETURN(const File to, File::Open(target, O_WRONLY | O_CREAT | O_EXCL,
                                             static_cast<int>(status.st_mode & 0777)));
  for (int64_t left = status.st_size; left > 0;) {
    const ssize_t copied = copy_file_range(from->fd(), nullptr, to.fd(), nullptr, left, 0);
    if (copied < 0) return SystemError("copy " + target.filename().string());
    left = copied == 0 ? 0 : left - copied;
  }
  const std::array<timespec, 2> times = {status.st_atim, status.st_mtim};
  futimens(to.fd(), times.data());
  return Stamp::Of(source) == Stamp::Of(target) ? absl::OkStatus() : Invalid(kRewritten);
}

absl::Status TakeFiles(const Path& source, const Path& target, const ShareFolder& share,
                       const Snapshot::Chooser& way_of) {
  if (!storage::HoldInPlace(source).ok()) return NotFound("it is missing, or behind a link");
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ListAndNote(source, share));
  for (const std::string& file : files) {
    ASSIGN_OR_RETURN(const File handle, storage::HoldInPlace(source / file));
    if (std::error_code error; !is_regular_file(storage::PathThrough(handle), error))
      return Invalid(kRewritten);
    const Snapshot::Way way = way_of(file, Stamp::Of(storage::PathThrough(handle)));
    if (way == Snapshot::Way::kCopy) RETURN_IF_ERROR(CopyTo(handle, target / file));
    if (way == Snapshot::Way::kLink) RETURN_IF_ERROR(storage::LinkTo(handle, target / file));
  }
  // Had the job begun to delete it, the listing might have missed some files.
  return Exists(source) ? absl::OkStatus() : NotFound("it was removed");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListAndNote(const Path& source,
                                                     const ShareFolder& folder) {
  ASSIGN_OR_RETURN(storage::FolderListing listing, storage::ListFolder(source));
  if (!listing.left_out.empty()) {
    folder.Note(
        fmt::format("only regular files with UTF-8 names are stored; left out: {} ({} in all)",
                    (source / listing.left_out.front()).string(), listing.left_out.size()));
  }
  return std::move(listing.files);
}

Stamp Stamp::Of(const Path& file) {
  struct stat status {};
  stat(file.c_str(), &status);
  return {status.st_size, absl::TimeFromTimespec(status.st_mtim)};
}

Stamp Stamp::Of(const v1::FileEntry& file) { return {file.bytes(), FromProto(file.modify_time())}; }

Stamps StampFiles(const Path& folder, const std::vector<std::string>& files) {
  Stamps stamps;
  for (const std::string& file : files) stamps[file] = Stamp::Of(folder / file);
  return stamps;
}

absl::StatusOr<Snapshot> Snapshot::Take(const ShareFolder& share, const std::string& subfolder,
                                        const Path& target, const Rules& rules,
                                        const Chooser& way_of) {
  // One that an earlier run of the worker took may be the only copy by now.
  if (!Exists(target)) {
    const Path source = subfolder.empty() ? share.checkpoints() : share.checkpoints() / subfolder;
    const Path partial = target.string() + ".partial";
    const absl::Cleanup free_its_room = [&] { RemoveAll(partial).IgnoreError(); };
    RETURN_IF_ERROR(RemoveAll(partial));
    RETURN_IF_ERROR(MakeFolders(partial));
    if (!rules.may_be_empty || Exists(source))
      RETURN_IF_ERROR(TakeFiles(source, partial, share, way_of));
    RETURN_IF_ERROR(RenameDurably(partial, target));
  }
  ASSIGN_OR_RETURN(const storage::FolderListing listing, storage::ListFolder(target));
  if (listing.files.empty() && !rules.may_be_empty) return NotFound("it holds no file");
  Snapshot snapshot{.folder = target, .files = StampFiles(target, listing.files)};
  for (const auto& [path, stamp] : snapshot.files) {
    if (stamp.last_write > rules.complete_since) return Invalid(kRewritten);
  }
  // Only now, or a write through a hard link could get into the stamps, and never be noticed.
  if (rules.is_still_whole && !rules.is_still_whole()) return Invalid(kRewritten);
  return snapshot;
}

void Snapshot::Remove(const Path& folder) {
  // It loses its name first, so that a restarted worker never takes what is left of it for whole.
  const Path doomed = folder.string() + ".dropped";
  RemoveAll(doomed).IgnoreError();  // An earlier run may have been killed while it removed one.
  if (rename(folder.c_str(), doomed.c_str()) == 0) RemoveAll(doomed).IgnoreError();
}

absl::Status Snapshot::CheckUnchanged(const std::string& path) const {
  return Stamp::Of(folder / path) == files.at(path) ? absl::OkStatus() : Invalid(kRewritten);
}

std::vector<std::string> Snapshot::Paths() const {
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const auto& [path, stamp] : files) paths.push_back(path);
  return paths;
}

int64_t Snapshot::Bytes() const {
  int64_t bytes = 0;
  for (const auto& [path, stamp] : files) bytes += stamp.bytes;
  return bytes;
}

}  // namespace stoker::worker
