#pragma once

#include <cerrno>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "libs/base/file.h"

namespace stoker::trainer {

inline bool MeansFullDisk(int error) { return error == ENOSPC || error == EDQUOT; }

// Every change that saving makes to the file system. None lasts through a power cut before a Sync
// of the file, for its contents, and of its folder, for its name. Tests override these to cut the
// power at each point. A full disk is ResourceExhausted.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual absl::Status MakeFolder(const Path& folder);
  // Makes a file of the pieces. It must be new, so that hard links to an old one stay as they are.
  virtual absl::Status Write(const Path& file, std::span<const std::string_view> pieces);
  virtual absl::Status Sync(const Path& file_or_folder);
  virtual absl::Status Rename(const Path& from, const Path& to);
  // With all that is in it. A path that does not exist is no error.
  virtual absl::Status Remove(const Path& path);
};

}  // namespace stoker::trainer
