#include "tests/simulation/checker.h"

#include "libs/spec/job_state.h"
#include "libs/storage/layout.h"
#include "services/scheduler/policy/cluster_state.h"

namespace stoker::sim {
namespace {

using scheduler::LastAttempt;

void CheckGpus(World& world, const RedisData& data) {
  std::set<std::string> in_use;
  for (const auto& [id, job] : data.jobs) {
    if (!IsPlaced(job->state())) continue;
    const v1::Attempt& attempt = LastAttempt(*job);
    world.Require(attempt.replicas_size() == job->spec().replicas(), "a gang was placed in part");
    for (const v1::Replica& replica : attempt.replicas()) {
      for (const std::string& gpu : replica.gpus()) {
        world.Require(replica.has_exit_time() || in_use.insert(gpu).second,
                      "a GPU was given twice");
      }
    }
  }
}

void CheckJob(World& world, const v1::Job& before, const v1::Job& after) {
  world.Require(before.uid() == after.uid(), "a job's id was given to another");
  world.Require(before.state() != v1::JOB_STATE_SUCCEEDED || after.state() == before.state(),
                "a job ran again after it had succeeded");
  if (after.deleted()) return;
  world.Require(!before.deleted(), "a deleted job came back");
  world.Require(after.retries_used() <= after.spec().retries(), "a job had too many retries");
  for (int i = 1; i < after.attempts_size(); ++i) {
    world.Require(after.attempts(i - 1).has_end_time(), "two attempts were live at once");
    world.Require(after.attempts(i - 1).number() < after.attempts(i).number(),
                  "an attempt's number was used twice");
  }

  // An adopted attempt brings along what was committed in the history that Redis lost.
  const bool may_be_adopted = world.has_gone_back && after.attempts_size() > before.attempts_size();
  const v1::Checkpoint newest =
      before.checkpoints().empty() ? v1::Checkpoint() : *before.checkpoints().rbegin();
  world.Require(before.checkpoints().empty() || !after.checkpoints().empty(),
                "a checkpoint was forgotten");
  for (const v1::Checkpoint& checkpoint : after.checkpoints()) {
    if (checkpoint.key() <= newest.key()) continue;
    for (int part = 0; part < checkpoint.parts(); ++part) {
      world.Require(world.store.contains(storage::PartKey(checkpoint.key(), part)),
                    "a checkpoint was committed without all of its parts");
    }
    if (may_be_adopted) continue;
    world.Require(checkpoint.key().find(LastAttempt(before).uid()) != std::string::npos,
                  "a fenced attempt committed a checkpoint");
    world.Require(world.has_gone_back || checkpoint.step() >= newest.step(),
                  "a job's work went backwards");
  }
  if (after.state() == v1::JOB_STATE_SUCCEEDED) {
    world.Require(!after.checkpoints().empty() &&
                      after.checkpoints().rbegin()->step() >= world.lengths.at(after.spec().name()),
                  "a job succeeded before its last checkpoint was durable");
  }
}

}  // namespace

void CheckCommit(World& world, const RedisData& before, const RedisData& after) {
  CheckGpus(world, after);
  for (const auto& [id, job] : before.jobs) {
    if (job != after.jobs.at(id)) CheckJob(world, *job, *after.jobs.at(id));
  }
}

}  // namespace stoker::sim
