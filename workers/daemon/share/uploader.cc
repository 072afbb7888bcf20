#include "workers/daemon/share/uploader.h"

#include <sys/stat.h>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "libs/base/log.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/storage/stored_folder.h"
#include "workers/daemon/roster/share.h"

namespace stoker::worker {
namespace {

// Between checkpoints, this is how much of a log a lost node can take with it.
constexpr absl::Duration kJournalInterval = absl::Seconds(30);
constexpr absl::Duration kSlowUpload = absl::Seconds(1);
constexpr absl::Duration kFirstBackOff = absl::Milliseconds(100);
constexpr absl::Duration kLongestBackOff = absl::Seconds(10);

CheckpointQueue::Result ResultOf(const absl::Status& status, absl::Duration took) {
  using enum CheckpointQueue::Result;
  if (status.ok()) return took > kSlowUpload ? kStoredSlowly : kStored;
  return absl::IsInvalidArgument(status) ? kRejected : kFailed;
}

std::multimap<int64_t, Path> ListStaged(const ShareFolder& folder) {
  std::multimap<int64_t, Path> staged;
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(folder.staging(), none)) {
    if (int64_t sequence = 0; absl::SimpleAtoi(entry.path().stem().string(), &sequence))
      staged.emplace(sequence, entry.path());
  }
  return staged;
}

}  // namespace

Uploader::Uploader(const v1::Assignment& assignment, const ShareFolder& folder, Site& site)
    : assignment_(assignment),
      folder_(folder),
      site_(site),
      keys_(assignment.job()),
      queue_(assignment),
      leftovers_(ListStaged(folder)),
      restored_(std::make_shared<Known>("", std::vector<storage::StoredFile>())),
      last_stored_(restored_),
      thread_([this](const std::stop_token& stop) { Loop(stop); }) {}

Uploader::Known::Known(std::string subfolder, const std::vector<storage::StoredFile>& files)
    : subfolder(std::move(subfolder)) {
  for (const storage::StoredFile& file : files) by_path[file.entry.path()] = file;
}

const storage::StoredFile* Uploader::Known::Find(const std::string& in_subfolder,
                                                 const std::string& path,
                                                 const Stamp& stamp) const {
  const auto found = by_path.find(path);
  const bool is_same = in_subfolder == subfolder && found != by_path.end() &&
                       Stamp::Of(found->second.entry) == stamp;
  return is_same ? &found->second : nullptr;
}

void Uploader::NoteRestored(const Restored& restored) {
  const std::lock_guard lock(mutex_);
  last_stored_ = restored_ = std::make_shared<Known>(restored.subfolder, restored.files);
}

Snapshot::Chooser Uploader::WayOfTaking(const std::string& subfolder,
                                        const Snapshot::Rules& rules) const {
  const std::lock_guard lock(mutex_);
  return [&, restored = restored_, stored = last_stored_](const std::string& path,
                                                          const Stamp& stamp) {
    // Every node has restored every file. One of them carries it on, and so may also delete it.
    const storage::StoredFile* untouched = restored->Find(subfolder, path, stamp);
    if (untouched != nullptr && subfolder.empty() &&
        untouched->part % assignment_.nodes() != assignment_.node_rank()) {
      return Snapshot::Way::kLeaveOut;
    }
    const bool must_be_read = stored->Find(subfolder, path, stamp) == nullptr;
    return must_be_read && rules.will_be_rewritten ? Snapshot::Way::kCopy : Snapshot::Way::kLink;
  };
}

absl::Status Uploader::Commit(v1::Checkpoint checkpoint, int64_t sequence,
                              const Snapshot::Rules& rules) {
  const Path target = folder_.staging() / std::to_string(sequence);
  {
    const std::lock_guard lock(mutex_);
    leftovers_.erase(sequence);
  }
  absl::StatusOr<Snapshot> snapshot = Snapshot::Take(folder_, checkpoint.folder(), target, rules,
                                                     WayOfTaking(checkpoint.folder(), rules));
  if (!snapshot.ok()) {
    if (absl::IsInternal(snapshot.status())) return snapshot.status();
    Snapshot::Remove(target);
    NoteRejection(checkpoint, snapshot.status());
    return absl::OkStatus();
  }
  checkpoint.set_bytes(snapshot->Bytes());
  checkpoint.set_key(keys_.Checkpoint(AttemptOf(assignment_), sequence));
  checkpoint.set_uri(fmt::format("{}/{}", assignment_.checkpoint_store_uri(), checkpoint.key()));
  checkpoint.set_attempt(AttemptOf(assignment_).number());
  checkpoint.set_parts(assignment_.nodes());
  {
    const std::lock_guard lock(mutex_);
    snapshots_[checkpoint.key()] = *std::move(snapshot);
    queue_.Add(std::move(checkpoint));
  }
  work_.Ring();
  site_.news.Ring();
  RemoveDropped();
  RemoveLeftoversBefore(sequence);
  return absl::OkStatus();
}

void Uploader::Choose(const std::string& key) {
  const std::lock_guard lock(mutex_);
  queue_.Choose(key);
  if (std::exchange(chosen_, key) != key) work_.Ring();
}

void Uploader::Finish() {
  const std::lock_guard lock(mutex_);
  finishing_ = true;
  work_.Ring();
}

void Uploader::AddTo(v1::ShareReport& report) const {
  const std::lock_guard lock(mutex_);
  queue_.AddTo(report);
  for (v1::Checkpoint& staged : *report.mutable_staged_checkpoints()) staged.set_reason(error_);
  if (!error_.empty() && report.obstacle().empty())
    report.set_obstacle("its files are not yet durable: " + error_);
  if (!done_) return;
  report.set_phase(v1::SHARE_PHASE_DONE);
  report.set_has_output(has_output_);
  v1::Outcome& outcome = *report.mutable_replicas(0)->mutable_outcome();
  if (!output_refusal_.empty() && outcome.end_reason() == v1::END_REASON_SUCCEEDED) {
    outcome.set_end_reason(v1::END_REASON_FAILED);
    outcome.set_reason(output_refusal_);
    outcome.set_would_repeat(true);
  }
}

void Uploader::Loop(const std::stop_token& stop) {
  absl::Duration back_off = kFirstBackOff;
  for (absl::Duration pause = kJournalInterval;;) {
    work_.Await(pause, stop);
    const absl::Status status = stop.stop_requested() ? absl::CancelledError() : StoreAll(stop);
    if (stop.stop_requested()) return;
    pause = status.ok() ? kJournalInterval : back_off;
    back_off = status.ok() ? kFirstBackOff : std::min(2 * back_off, kLongestBackOff);

    const std::lock_guard lock(mutex_);
    if (!status.ok()) {
      ++site_.upload_failures;
      if (error_.empty())
        Warn("job {}: {}; trying again", assignment_.job().id(), MessageOf(status));
    }
    error_ = Printable(MessageOf(status), /*keep_lines=*/true);
    site_.news.Ring();
  }
}

absl::Status Uploader::OpenStores(const std::stop_token& stop) {
  if (store_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(checkpoint_store_,
                   site_.open_store(assignment_.checkpoint_store_uri(), assignment_, stop));
  ASSIGN_OR_RETURN(store_, site_.open_store(assignment_.store_uri(), assignment_, stop));
  for (int i = 0; i < assignment_.replicas(); ++i) {
    const int rank = assignment_.first_rank() + i;
    for (const v1::Journal journal : {v1::JOURNAL_METRICS, v1::JOURNAL_LOG}) {
      // Only the trainer's rank 0 has figures.
      if (journal == v1::JOURNAL_METRICS && rank > 0 && assignment_.job().spec().has_train())
        continue;
      journals_.emplace_back(*store_, keys_.Journal(AttemptOf(assignment_), journal, rank),
                             folder_.replica(rank).journal(journal));
    }
  }
  return absl::OkStatus();
}

absl::Status Uploader::StoreAll(const std::stop_token& stop) {
  RETURN_IF_ERROR(OpenStores(stop));
  std::unique_lock lock(mutex_);
  while (const std::optional<v1::Checkpoint> checkpoint = queue_.Begin()) {
    const Snapshot snapshot = snapshots_.at(checkpoint->key());
    lock.unlock();
    const absl::Time start = absl::Now();
    const absl::Status status = StoreSnapshot(*checkpoint, snapshot, stop);
    const CheckpointQueue::Result result = ResultOf(status, absl::Now() - start);
    if (result == CheckpointQueue::Result::kRejected) NoteRejection(*checkpoint, status);
    lock.lock();
    queue_.End(result);
    if (status.ok()) error_.clear();
    lock.unlock();
    site_.news.Ring();
    RemoveDropped();
    if (result == CheckpointQueue::Result::kFailed) return status;
    lock.lock();
  }
  const bool is_finishing = finishing_ && !done_;
  lock.unlock();
  RemoveDropped();

  if (is_finishing) RETURN_IF_ERROR(StoreOutput(stop));
  RETURN_IF_ERROR(StoreJournals());
  lock.lock();
  done_ |= is_finishing;
  return absl::OkStatus();
}

absl::Status Uploader::StoreJournals() {
  for (storage::JournalWriter& journal : journals_) RETURN_IF_ERROR(journal.Flush());
  return absl::OkStatus();
}

absl::Status Uploader::StoreSnapshot(const v1::Checkpoint& checkpoint, const Snapshot& snapshot,
                                     const std::stop_token& stop) {
  // The journals go first, so that no step that a durable checkpoint covers can lose its metrics.
  RETURN_IF_ERROR(StoreJournals());
  // Before a restart, this worker may have stored it already.
  const std::string key = storage::PartKey(checkpoint.key(), assignment_.node_rank());
  absl::Status found = checkpoint_store_->Size(storage::ManifestKey(key)).status();
  if (!absl::IsNotFound(found)) return found;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Known> known = last_stored_;
  lock.unlock();
  const storage::StoreRules rules{
      .checkpoint = &checkpoint,
      .find_stored =
          [&](const std::string& path) {
            return known->Find(checkpoint.folder(), path, snapshot.files.at(path));
          },
      .approve = [&](const v1::FileEntry& file) { return snapshot.CheckUnchanged(file.path()); }};
  ASSIGN_OR_RETURN(const storage::Stored stored,
                   storage::StoreFolder(*checkpoint_store_, key, snapshot.folder, snapshot.Paths(),
                                        stop, rules));
  site_.checkpoint_bytes_stored += stored.bytes_sent;
  lock.lock();
  last_stored_ = std::make_shared<Known>(checkpoint.folder(), stored.files);
  return absl::OkStatus();
}

absl::Status Uploader::StoreOutput(const std::stop_token& stop) {
  const Path kept = folder_.unstored();
  const auto refuse = [&](const std::string& cause) {
    const std::string refusal =
        fmt::format("its output was not stored, and is on its node in {}{}", kept.string(), cause);
    folder_.Note(refusal);
    const std::lock_guard lock(mutex_);
    output_refusal_ = Printable(refusal);
    return absl::OkStatus();
  };
  if (Exists(kept)) return refuse("");  // Before a restart.

  const absl::StatusOr<std::vector<std::string>> files = ListAndNote(folder_.output(), folder_);
  if (absl::IsNotFound(files.status()) || (files.ok() && files->empty())) return absl::OkStatus();
  const std::string key =
      storage::PartKey(keys_.Output(AttemptOf(assignment_)), assignment_.node_rank());
  const absl::Status stored =
      files.ok() ? storage::StoreFolder(*store_, key, folder_.output(), *files, stop).status()
                 : files.status();
  if (!absl::IsInvalidArgument(stored)) {
    const std::lock_guard lock(mutex_);
    has_output_ = stored.ok();
    return stored;
  }
  // No later try would fare better. It is moved out of the way of the clean-up instead.
  RETURN_IF_ERROR(MakeFolders(kept.parent_path()));
  chmod(folder_.output().c_str(), 0700);
  RETURN_IF_ERROR(RenameDurably(folder_.output(), kept));
  return refuse(": " + MessageOf(stored));
}

void Uploader::RemoveDropped() {
  std::vector<Path> folders;
  {
    const std::lock_guard lock(mutex_);
    for (const std::string& key : queue_.TakeDropped())
      folders.push_back(snapshots_.extract(key).mapped().folder);
  }
  for (const Path& folder : folders) Snapshot::Remove(folder);
}

void Uploader::RemoveLeftoversBefore(int64_t sequence) {
  std::unique_lock lock(mutex_);
  while (!leftovers_.empty() && leftovers_.begin()->first < sequence) {
    const Path folder = leftovers_.extract(leftovers_.begin()).mapped();
    lock.unlock();
    Snapshot::Remove(folder);
    lock.lock();
  }
}

void Uploader::NoteRejection(const v1::Checkpoint& checkpoint, const absl::Status& why) const {
  const std::string& name = checkpoint.folder();
  folder_.Note(fmt::format("{} is not committed: {}",
                           name.empty() ? "STOKER_CHECKPOINT_DIR" : "the checkpoint `" + name + "`",
                           MessageOf(why)));
}

}  // namespace stoker::worker
