#pragma once

#include "absl/status/statusor.h"
#include "kernels/collectives/gang.h"
#include "stoker/v1/job_spec.pb.h"
#include "workers/trainer/environment.h"
#include "workers/trainer/training_loop.h"

namespace stoker::trainer {

// Runs one rank of a valid train job with its defaults filled in, from the newest checkpoint that
// verifies. Rank 0 exports the model if it finishes. Relative data paths start from `job_folder`.
absl::StatusOr<Outcome> Train(v1::JobSpec job, const Path& job_folder, const Places& places,
                              kernels::Gang& gang, LocalRank local = {});

}  // namespace stoker::trainer
