#pragma once

#include "libs/storage/object_store.h"
#include "stoker/v1/job.pb.h"

// A checkpoint in the store: a stored folder for each node that wrote it.

namespace stoker::storage {

std::vector<std::string> PartKeys(const v1::Checkpoint& checkpoint);

// The job's checkpoints of which the store holds every part, whether or not they were committed,
// oldest first. For when the job's record is older than the store.
absl::StatusOr<std::vector<v1::Checkpoint>> FindCheckpoints(ObjectStore& store, const v1::Job& job);

}  // namespace stoker::storage
