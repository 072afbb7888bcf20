#include "workers/daemon/share/snapshot.h"

#include <sys/stat.h>
#include <unistd.h>

#include "libs/base/status.h"
#include "libs/storage/stored_folder.h"

namespace stoker::worker {
namespace {

constexpr char kRewritten[] = "the job wrote to it after committing it";

struct Measure {
  int64_t bytes = 0;
  absl::Time last_write = absl::InfinitePast();
  std::string fingerprint;  // Changes when any of the files is written to.
};

Measure MeasureFiles(const Path& folder, const std::vector<std::string>& files) {
  Measure measure;
  for (const std::string& file : files) {
    struct stat status {};
    stat((folder / file).c_str(), &status);
    measure.bytes += status.st_size;
    measure.last_write = std::max(measure.last_write, absl::TimeFromTimespec(status.st_mtim));
    measure.fingerprint +=
        fmt::format("{} {}.{} ", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return measure;
}

absl::Status LinkFiles(const Path& source, const Path& target, const ShareFolder& share) {
  if (std::error_code error; std::filesystem::canonical(source, error) != source) {
    return NotFound("it is missing, or behind a link");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ListAndNote(source, share));
  for (const std::string& file : files) {
    RETURN_IF_ERROR(MakeFolders((target / file).parent_path()));
    if (link((source / file).c_str(), (target / file).c_str()) != 0)
      return SystemError("link " + file);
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

absl::StatusOr<Snapshot> Snapshot::Take(const ShareFolder& share, const std::string& subfolder,
                                        const Path& target, const Rules& rules) {
  // One that an earlier run of the worker took may be the only copy by now.
  if (!Exists(target)) {
    const Path source = subfolder.empty() ? share.checkpoints() : share.checkpoints() / subfolder;
    const Path partial = share.staging() / "partial";
    RETURN_IF_ERROR(RemoveAll(partial));
    RETURN_IF_ERROR(MakeFolders(partial));
    if (!rules.may_be_empty || Exists(source)) RETURN_IF_ERROR(LinkFiles(source, partial, share));
    RETURN_IF_ERROR(RenameDurably(partial, target));
  }
  ASSIGN_OR_RETURN(storage::FolderListing listing, storage::ListFolder(target));
  Snapshot snapshot{.folder = target, .files = std::move(listing.files)};
  if (snapshot.files.empty() && !rules.may_be_empty) return NotFound("it holds no file");

  Measure measure = MeasureFiles(target, snapshot.files);
  if (measure.last_write > rules.complete_since) return Invalid(kRewritten);
  snapshot.bytes = measure.bytes;
  snapshot.fingerprint = std::move(measure.fingerprint);
  return snapshot;
}

void Snapshot::Remove(const Path& folder) {
  // It loses its name first, so that a restarted worker never takes what is left of it for whole.
  const Path doomed = folder.string() + ".dropped";
  if (rename(folder.c_str(), doomed.c_str()) == 0) RemoveAll(doomed).IgnoreError();
}

absl::Status Snapshot::CheckUnchanged() const {
  return MeasureFiles(folder, files).fingerprint == fingerprint ? absl::OkStatus()
                                                                : Invalid(kRewritten);
}

}  // namespace stoker::worker
