#pragma once

#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "workers/trainer/checkpoint/disk.h"

namespace stoker::trainer {

// Changes a real folder, and keeps a model of what has been synced, from which it can show the
// folder as a power cut might leave it.
class ForgetfulDisk : public Disk {
 public:
  explicit ForgetfulDisk(Path root) : root_path_(std::move(root)) {}

  std::function<void()> after_each_change = [] {};
  // Leaves out some syncs, to show that a test would notice.
  std::function<bool(const Path&)> ignores_sync = [](const Path&) { return false; };

  // `survives` decides the fate of each name and each file's contents that were not synced.
  void CutPower(const Path& image, const std::function<bool()>& survives) const {
    Restore(*root_, image, survives);
  }

  absl::Status MakeFolder(const Path& folder) override {
    const std::lock_guard lock(mutex_);
    EntryOf(folder) = std::make_shared<Node>(Node{.is_folder = true});
    return Changed(Disk::MakeFolder(folder));
  }
  absl::Status Write(const Path& file, std::span<const std::string_view> pieces) override {
    const std::lock_guard lock(mutex_);
    Node& node = *(EntryOf(file) = std::make_shared<Node>());
    for (const std::string_view piece : pieces) node.bytes += piece;
    return Changed(Disk::Write(file, pieces));
  }
  absl::Status Sync(const Path& path) override {
    const std::lock_guard lock(mutex_);
    if (ignores_sync(path)) return absl::OkStatus();
    Node& node = *EntryOf(path);
    node.synced_bytes = node.bytes;
    node.synced_entries = node.entries;
    return Changed(absl::OkStatus());
  }
  absl::Status Rename(const Path& from, const Path& to) override {
    const std::lock_guard lock(mutex_);
    EntryOf(to) = std::exchange(EntryOf(from), nullptr);
    return Changed(Disk::Rename(from, to));
  }
  absl::Status Remove(const Path& path) override {
    const std::lock_guard lock(mutex_);
    if (const auto node = std::exchange(EntryOf(path), nullptr)) {
      for (auto& [name, child] : node->entries) child = nullptr;
    }
    return Changed(Disk::Remove(path));
  }

 private:
  struct Node {
    bool is_folder = false;
    std::string bytes, synced_bytes;
    // A name that was removed stays, as null.
    std::map<std::string, std::shared_ptr<Node>> entries, synced_entries;
  };

  std::shared_ptr<Node>& EntryOf(const Path& path) {
    return path == root_path_ ? root_ : EntryOf(path.parent_path())->entries[path.filename()];
  }

  absl::Status Changed(absl::Status status) const {
    after_each_change();
    return status;
  }

  static void Restore(Node& node, const Path& path, const std::function<bool()>& survives) {
    if (!node.is_folder) {
      std::ofstream(path) << (survives() ? node.bytes : node.synced_bytes);
      return;
    }
    std::filesystem::create_directory(path);
    for (const auto& [name, current] : node.entries) {
      const auto& child = survives() ? current : node.synced_entries[name];
      if (child) Restore(*child, path / name, survives);
    }
  }

  std::mutex mutex_;  // Ranks may share the disk.
  Path root_path_;
  std::shared_ptr<Node> root_ = std::make_shared<Node>(Node{.is_folder = true});
};

}  // namespace stoker::trainer
