#include "libs/storage/folder_store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "libs/base/acting_as.h"
#include "libs/base/crypto.h"
#include "libs/base/status.h"
#include "libs/storage/layout.h"

namespace stoker::storage {
namespace {

constexpr size_t kPartialNameBytes = 8;

absl::Status CheckKey(const std::string& key) {
  return IsContained(key) ? absl::OkStatus() : Invalid("`{}` is not a key in the store", key);
}

}  // namespace

absl::Status FolderStore::AsOwner(const std::string& key,
                                  const std::function<absl::Status(const Path&)>& action) const {
  RETURN_IF_ERROR(CheckKey(key));
  if (geteuid() != 0) return action(root_);
  // It is held open, or its owner could swap it for another after this look at it.
  const absl::StatusOr<File> held = File::Open(root_, O_PATH | O_DIRECTORY);
  if (!held.ok()) return held.status();
  struct stat status {};
  fstat(held->fd(), &status);
  const bool is_anybodys = status.st_uid == 0 && (status.st_mode & S_IWOTH) != 0;
  const ActingAs owner(is_anybodys ? kNobody : status.st_uid,
                       is_anybodys ? kNobody : status.st_gid);
  const std::string way = fmt::format("/proc/self/fd/{}", held->fd());
  const absl::Status done = action(way);
  return {done.code(), absl::StrReplaceAll(done.message(), {{way + "/", (root_ / "").string()}})};
}

absl::StatusOr<File> FolderStore::OpenObject(const std::string& key) const {
  File file;
  RETURN_IF_ERROR(AsOwner(key, [&](const Path& root) -> absl::Status {
    const Path path = root / key;
    std::error_code error;
    if (std::filesystem::is_directory(path, error) || error == std::errc::not_a_directory) {
      return NotFound("{} is not a file", path.string());
    }
    ASSIGN_OR_RETURN(file, File::Open(path, O_RDONLY));
    return absl::OkStatus();
  }));
  return file;
}

absl::Status FolderStore::Publish(
    const std::string& key,
    const std::function<absl::Status(const Path&, const Path&)>& make) const {
  if (IsContained(key)) RETURN_IF_ERROR(MakeFolders(root_));
  return AsOwner(key, [&](const Path& root) -> absl::Status {
    const Path partial = root / "partial" / RandomHex(kPartialNameBytes);
    RETURN_IF_ERROR(MakeFolders(partial.parent_path()));
    // Also after a success: renaming one link to a file over another leaves both.
    const absl::Cleanup discard = [&] { RemoveAll(partial).IgnoreError(); };
    RETURN_IF_ERROR(make(root, partial));
    RETURN_IF_ERROR(MakeFolders((root / key).parent_path()));
    return RenameDurably(partial, root / key);
  });
}

absl::Status FolderStore::Put(const std::string& key, const PieceSource& source,
                              int64_t /*expected_bytes*/) {
  return Publish(key, [&](const Path&, const Path& partial) -> absl::Status {
    ASSIGN_OR_RETURN(const File file, File::Open(partial, O_WRONLY | O_CREAT | O_EXCL));
    while (true) {
      ASSIGN_OR_RETURN(const std::string piece, source());
      if (piece.empty()) return file.Sync();
      RETURN_IF_ERROR(file.Write(piece));
    }
  });
}

// Objects never change, so two may be one file.
absl::Status FolderStore::Copy(const std::string& source_key, const std::string& key) {
  RETURN_IF_ERROR(CheckKey(source_key));
  return Publish(key, [&](const Path& root, const Path& partial) {
    const Path source = root / source_key;
    return link(source.c_str(), partial.c_str()) == 0 ? absl::OkStatus()
                                                      : SystemError("link to " + source.string());
  });
}

absl::Status FolderStore::Get(const std::string& key, int64_t offset, const PieceSink& sink) {
  ASSIGN_OR_RETURN(const File file, OpenObject(key));
  while (true) {
    ASSIGN_OR_RETURN(const std::string piece, file.ReadAt(offset, kPieceBytes));
    if (piece.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(sink(piece));
    offset += std::ssize(piece);
  }
}

absl::StatusOr<int64_t> FolderStore::Size(const std::string& key) {
  ASSIGN_OR_RETURN(const File file, OpenObject(key));
  return file.Size();
}

absl::StatusOr<std::vector<std::string>> FolderStore::List(const std::string& key) {
  std::vector<std::string> names;
  const absl::Status listed = AsOwner(key, [&](const Path& root) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(root / key, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    const bool is_absent =
        error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
    return !error || is_absent
               ? absl::OkStatus()
               : Internal("cannot list {}: {}", (root / key).string(), error.message());
  });
  if (!absl::IsNotFound(listed)) RETURN_IF_ERROR(listed);
  std::ranges::sort(names);
  return names;
}

absl::Status FolderStore::Remove(const std::string& key) {
  const absl::Status removed =
      AsOwner(key, [&](const Path& root) { return RemoveAll(root / key); });
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

absl::Status FolderStore::DiscardAbandoned(absl::Duration older_than) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, List("partial"));
  for (const std::string& name : names) {
    // The folder may be a user's, with a `partial` of their own in it.
    if (name.size() != 2 * kPartialNameBytes || !std::ranges::all_of(name, absl::ascii_isxdigit)) {
      continue;
    }
    const std::string key = "partial/" + name;
    if (absl::Now() - LastWriteOf(root_ / key) >= older_than) RETURN_IF_ERROR(Remove(key));
  }
  return absl::OkStatus();
}

std::string FolderStore::Uri(const std::string& key) const {
  return "file://" + (key.empty() ? root_ : root_ / key).string();
}

}  // namespace stoker::storage
