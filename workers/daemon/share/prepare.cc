#include "workers/daemon/share/prepare.h"

#include <fcntl.h>

#include "libs/base/log.h"
#include "libs/base/process.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "libs/spec/inputs.h"
#include "libs/storage/stored_checkpoint.h"
#include "libs/storage/stored_folder.h"
#include "workers/daemon/share/job_files.h"

namespace stoker::worker {
namespace {

using storage::ObjectStore;

// Gives the newest of `candidates` that verifies. Damaged, with the newest one's fault, if none
// does.
absl::StatusOr<v1::Checkpoint> RestoreNewest(const v1::Job& job,
                                             const std::vector<v1::Checkpoint>& candidates,
                                             const ShareFolder& folder, ObjectStore& store,
                                             Preparation& preparation,
                                             const std::stop_token& stop) {
  std::string first_fault;
  for (auto next = candidates.rbegin(); next != candidates.rend(); ++next) {
    absl::StatusOr<storage::Fetched> fetched =
        storage::FetchFolders(store, storage::PartKeys(*next),
                              folder.checkpoints() / next->folder(), stop, folder.inherited());
    if (fetched.ok()) {
      Log("job {}: restored step {}, with {} from this node's copy and {} from the store", job.id(),
          next->step(), FormatBytes(fetched->bytes_reused), FormatBytes(fetched->bytes_from_store));
      preparation.restored = {next->folder(), std::move(fetched->files)};
      return *next;
    }
    if (!absl::IsDataLoss(fetched.status())) return fetched.status();
    const std::string fault = fmt::format("step {}: {}", next->step(), MessageOf(fetched.status()));
    folder.Note("passing over the checkpoint of " + fault);
    if (first_fault.empty()) first_fault = fault;
    RETURN_IF_ERROR(RemoveAll(folder.checkpoints()));
  }
  return Damaged(
      "no checkpoint verifies ({}); mend one and retry, or submit the job anew to start over",
      first_fault);
}

absl::Status RestoreCheckpoint(const v1::Job& job, const ShareFolder& folder, ObjectStore& store,
                               Preparation& preparation, const std::stop_token& stop) {
  RETURN_IF_ERROR(RemoveAll(folder.checkpoints()));
  const std::vector<v1::Checkpoint> kept(job.checkpoints().begin(), job.checkpoints().end());
  if (kept.empty()) return MakeFolders(folder.checkpoints());
  absl::Status restored = RestoreNewest(job, kept, folder, store, preparation, stop).status();
  if (!absl::IsDataLoss(restored)) return restored;

  // If Redis went back in time, these were deleted to make room for ones that it has forgotten.
  ASSIGN_OR_RETURN(std::vector<v1::Checkpoint> newer, storage::FindCheckpoints(store, job));
  std::erase_if(newer,
                [&](const v1::Checkpoint& found) { return found.key() <= kept.back().key(); });
  if (newer.empty()) return restored;
  ASSIGN_OR_RETURN(preparation.found_checkpoint,
                   RestoreNewest(job, newer, folder, store, preparation, stop));
  folder.Note(
      fmt::format("resuming from step {}, which was in the store but not in the job's record",
                  preparation.found_checkpoint->step()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Preparation> Prepare(const v1::Assignment& assignment, const Environment& secrets,
                                    const ShareFolder& folder, Site& site,
                                    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const auto store, site.open_store(assignment.store_uri(), assignment, stop));
  ASSIGN_OR_RETURN(const auto checkpoints,
                   site.open_store(assignment.checkpoint_store_uri(), assignment, stop));
  RETURN_IF_ERROR(storage::CheckStore(*store));
  if (assignment.checkpoint_store_uri() != assignment.store_uri())
    RETURN_IF_ERROR(storage::CheckStore(*checkpoints));
  RETURN_IF_ERROR(MakeFolders(folder.work()));
  RETURN_IF_ERROR(MakeFolders(folder.output()));

  const v1::JobSpec& job = assignment.job().spec();
  site.kept_checkpoints.Take(assignment.job().uid(), folder.inherited());
  if (const int64_t disk = job.resources().disk_bytes(); disk > 0)
    site.kept_checkpoints.MakeRoom(disk * assignment.replicas());

  if (job.has_train()) {
    Environment variables = secrets;
    variables.insert(job.env().begin(), job.env().end());
    RETURN_IF_ERROR(FetchTrainJob(assignment, variables["HF_TOKEN"], folder, *store, site, stop));
  } else if (spec::IsRelative(job.workdir())) {
    RETURN_IF_ERROR(Within("`workdir`", FetchWorkdir(assignment.job(), folder, *store, stop)));
  } else if (!job.workdir().empty() && !Exists(job.workdir())) {
    return NotFound("`workdir`: this node has no {}", job.workdir());
  }
  Preparation preparation;
  RETURN_IF_ERROR(RestoreCheckpoint(assignment.job(), folder, *checkpoints, preparation, stop));
  RemoveAll(folder.inherited()).IgnoreError();
  RETURN_IF_ERROR(preparation.restored.Write(folder));
  RETURN_IF_ERROR(ReplaceFile(folder.prepared(), BootId()));
  return preparation;
}

}  // namespace stoker::worker
