#include "libs/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker {
namespace {

// Package caches, for one, make their folders read-only.
void UnlockFolders(const Path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(std::filesystem::symlink_status(path, error))) return;
  chmod(path.c_str(), S_IRWXU);
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) UnlockFolders(entry);
}

}  // namespace

absl::StatusOr<File> File::Open(const Path& path, int flags, int mode) {
  const int fd = TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (fd < 0) return SystemError("open " + path.string());
  return File(fd, path);
}

absl::StatusOr<File> File::OpenRegular(const Path& path) {
  absl::StatusOr<File> file = Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  const bool exists = (file.ok() ? fstat(file->fd_, &status) : lstat(path.c_str(), &status)) == 0;
  if (exists && !S_ISREG(status.st_mode)) return NotFound("{} is not a file", path.string());
  return file;
}

File& File::operator=(File&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<int64_t> File::Size() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) return SystemError("measure " + name_);
  return status.st_size;
}

absl::StatusOr<int64_t> File::ReadAt(int64_t offset, std::span<char> buffer) const {
  int64_t done = 0;
  while (done < std::ssize(buffer)) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(fd_, buffer.data() + done, buffer.size() - done, offset + done));
    if (count < 0) return SystemError("read " + name_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

absl::StatusOr<std::string> File::ReadAt(int64_t offset, int64_t most_bytes) const {
  ASSIGN_OR_RETURN(const int64_t size, Size());
  std::string bytes(std::clamp<int64_t>(size - offset, 0, most_bytes), '\0');
  ASSIGN_OR_RETURN(const int64_t count, ReadAt(offset, std::span(bytes)));
  bytes.resize(count);
  return bytes;
}

absl::StatusOr<std::string> File::Read(int64_t most_bytes) const {
  std::string bytes(most_bytes, '\0');
  const ssize_t count = TEMP_FAILURE_RETRY(read(fd_, bytes.data(), bytes.size()));
  if (count < 0) return SystemError("read " + name_);
  bytes.resize(count);
  return bytes;
}

absl::Status File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd_, bytes.data(), bytes.size()));
    if (count < 0) return SystemError("write " + name_);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() const {
  return fsync(fd_) == 0 ? absl::OkStatus() : SystemError("sync " + name_);
}

absl::StatusOr<std::string> ReadFile(const Path& path, int64_t most_bytes) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string contents;
  while (std::ssize(contents) <= most_bytes) {
    ASSIGN_OR_RETURN(const std::string piece, file.Read(16 * kKiB));
    if (piece.empty()) return contents;
    contents += piece;
  }
  return Invalid("{} is larger than the limit of {}", path.string(), FormatBytes(most_bytes));
}

absl::Status ReplaceFile(const Path& path, std::string_view contents, int mode) {
  const Path partial = fmt::format("{}.{}.partial", path.string(), gettid());
  ASSIGN_OR_RETURN(const File file, File::Open(partial, O_WRONLY | O_CREAT | O_TRUNC, mode));
  absl::Status status = file.Write(contents);
  if (status.ok()) status = file.Sync();
  if (status.ok()) status = RenameDurably(partial, path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

absl::Status RenameDurably(const Path& from, const Path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) {
    return SystemError(fmt::format("rename {} to {}", from.string(), to.string()));
  }
  return SyncFolder(std::filesystem::absolute(to).parent_path());
}

absl::Status MakeFolders(const Path& folder) {
  const Path path = std::filesystem::absolute(folder);
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return absl::OkStatus();
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  if (mkdir(path.c_str(), 0777) != 0) {
    if (errno != EEXIST) return SystemError("make " + path.string());
    // Another thread may have just made it.
    if (std::error_code ignored; !std::filesystem::is_directory(path, ignored)) {
      return Refused("{} is a file, where a folder is needed", path.string());
    }
  }
  return SyncFolder(path.parent_path());
}

absl::Status SyncFolder(const Path& folder) {
  ASSIGN_OR_RETURN(const File file, File::Open(folder, O_RDONLY | O_DIRECTORY));
  return file.Sync();
}

absl::Status RemoveAll(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  if (error == std::errc::permission_denied) {
    UnlockFolders(path);
    std::filesystem::remove_all(path, error);
  }
  return error ? Internal("cannot remove {}: {}", path.string(), error.message())
               : absl::OkStatus();
}

bool Exists(const Path& path) { return access(path.c_str(), F_OK) == 0; }

absl::Time LastWriteOf(const Path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? absl::TimeFromTimespec(status.st_mtim)
                                          : absl::InfinitePast();
}

Path ProgramFolder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "stoker-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make " + name);
  }
  path_ = name;
}

}  // namespace stoker
