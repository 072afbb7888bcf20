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

}  // namespace

absl::StatusOr<std::vector<std::string>> ListAndNote(const Path& source, const ShareFolder& folder) {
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
  const Path source = subfolder.empty() ? share.checkpoints() : share.checkpoints() / subfolder;
  Snapshot snapshot{.folder = target};
  if (rules.may_be_empty && !Exists(source)) return snapshot;
  if (std::error_code error; std::filesystem::canonical(source, error) != source) {
    return NotFound("it is missing, or behind a link");
  }
  ASSIGN_OR_RETURN(snapshot.files, ListAndNote(source, share));
  if (snapshot.files.empty() && !rules.may_be_empty) return NotFound("it holds no file");
  RETURN_IF_ERROR(RemoveAll(target));
  for (const std::string& file : snapshot.files) {
    RETURN_IF_ERROR(MakeFolders((target / file).parent_path()));
    if (link((source / file).c_str(), (target / file).c_str()) != 0) return SystemError("link " + file);
  }
  // Had the job begun to delete it, the listing might have missed some files.
  if (!Exists(source)) return NotFound("it was removed");

  Measure measure = MeasureFiles(target, snapshot.files);
  if (measure.last_write > rules.complete_since) return Invalid(kRewritten);
  snapshot.bytes = measure.bytes;
  snapshot.fingerprint = std::move(measure.fingerprint);
  return snapshot;
}

absl::Status Snapshot::CheckUnchanged() const {
  return MeasureFiles(folder, files).fingerprint == fingerprint ? absl::OkStatus() : Invalid(kRewritten);
}

}  // namespace stoker::worker
