#include "tests/simulation/scenario.h"

namespace stoker::sim {
namespace {

constexpr int kAllWrites = 16;

TEST(NodeLoss, JobResumesElsewhereAndTheOldAttemptIsFenced) {
  SimCluster sim({.nodes = 2});
  const JobId job = sim.Submit({"retries=0", "checkpoint.keep=1000"});
  sim.Isolate("a");  // It trains on, unaware that it will be replaced.
  const int committed = sim.Job(job).checkpoints_size();
  ASSERT_TRUE(RunsAttempt(sim, job, 2));
  EXPECT_EQ(sim.NodeOf(job), "b");

  sim.Isolate("a", false);
  sim.Pass(absl::Seconds(5));
  EXPECT_THAT(sim.node("a").attempts(), IsEmpty());
  const v1::Job after = sim.Job(job);
  EXPECT_EQ(after.checkpoints(committed).attempt(), 2);
  EXPECT_EQ(after.checkpoints(committed).step(), after.checkpoints(committed - 1).step() + 4);
}

TEST(NodeLoss, AnAttemptThatNothingReplacedIsTakenBack) {
  for (const char* replicas : {"replicas=1", "replicas=2"}) {
    SimCluster sim({.nodes = 2});
    const JobId job = sim.Submit({replicas, "resources.gpus=4"});
    for (const char* node : {"a", "b"}) sim.Isolate(node);
    sim.Pass(2 * kNodeTimeout);
    EXPECT_EQ(sim.State(job), JOB_STATE_QUEUED);
    sim.Finish(job);
    for (const char* node : {"a", "b"}) sim.Isolate(node, false);
    sim.Pass(absl::Seconds(5));
    EXPECT_THAT(Endings(sim.Job(job)), ElementsAre(END_REASON_SUCCEEDED));
  }
}

TEST(NodeLoss, AGangIsNotTakenBackOnceAPartOfItIsKnownToBeGone) {
  for (const absl::Duration downtime : {absl::ZeroDuration(), 2 * kNodeTimeout}) {
    SimCluster sim({.nodes = 2});
    const JobId job = sim.Submit({"replicas=2", "resources.gpus=4", "retries=0"});
    sim.Isolate("a");
    sim.node("b").Replace();
    sim.HangUp("b");
    sim.Pass(downtime);
    sim.node("b").StartWorker();
    sim.Pass(2 * kNodeTimeout);
    const std::string ending = sim.Job(job).attempts(0).SerializeAsString();
    sim.Isolate("a", false);
    ASSERT_TRUE(RunsAttempt(sim, job, 2));
    EXPECT_EQ(sim.Job(job).attempts(0).SerializeAsString(), ending);
  }
}

TEST(NodeLoss, AJobThatFinishedUnseenIsNotRunAgainForADrain) {
  SimCluster sim({.nodes = 2});
  const JobId job = sim.Submit({"preemptible=true"});
  sim.Isolate("a");
  sim.Finish(job);
  ASSERT_THAT(Drain(sim, "a"), IsOk());
  sim.Isolate("a", false);
  sim.Pass(absl::Seconds(5));
  EXPECT_THAT(Endings(sim.Job(job)), ElementsAre(END_REASON_SUCCEEDED));
}

TEST(NodeLoss, AnAttemptThatIsTakenBackStillLeavesADrainedNode) {
  SimCluster sim({});
  const JobId job = sim.Submit({"preemptible=true"});
  sim.Isolate("a");
  sim.Pass(2 * kNodeTimeout);
  ASSERT_THAT(Drain(sim, "a"), IsOk());
  sim.Isolate("a", false);
  sim.Pass(absl::Seconds(5));
  EXPECT_THAT(Endings(sim.Job(job)), ElementsAre(END_REASON_DRAINED));
}

TEST(Obstacles, AJobMovesOffANodeThatCannotStartIt) {
  SimCluster sim({.nodes = 2});
  sim.node("a").is_disk_full = true;
  const JobId job = sim.Submit({"retries=0"});
  EXPECT_EQ(sim.Job(job).reason(), "the disk is full");
  ASSERT_TRUE(RunsAttempt(sim, job, 2));
  EXPECT_EQ(sim.NodeOf(job), "b");
}

TEST(Obstacles, OnlyACancelledJobGivesUpOnItsFiles) {
  SimCluster sim({});
  const JobId job = sim.Submit();
  sim.world().hazards.upload_errors = 100;
  ASSERT_THAT(sim.Control(job, Action::kHold), IsOk());
  sim.Pass(5 * kNodeTimeout);
  EXPECT_EQ(sim.State(job), JOB_STATE_STOPPING);
  ASSERT_THAT(sim.Control(job, Action::kCancel), IsOk());
  sim.Pass(kNodeTimeout);
  EXPECT_EQ(sim.Job(job).reason(), "cancelled, without its last files; on a: the store refuses");
  EXPECT_TRUE(sim.IsIdle());
}

TEST(RedisGoesBack, AJobThatIsLiveAgainIsLeftAloneUntilTheReload) {
  SimCluster sim({});
  const JobId job = sim.Submit();
  ASSERT_THAT(sim.Control(job, Action::kCancel), IsOk());
  while (sim.State(job) != JOB_STATE_RUNNING) sim.RollBack(1);
  EXPECT_THAT(sim.Control(job, Action::kHold), FailsWith("gone back in time"));
  EXPECT_EQ(sim.State(job), JOB_STATE_CANCELLED);
}

TEST(Failover, AStandbyTakesOverAndTheOldLeaderWritesNoMore) {
  SimCluster sim({.schedulers = 2});
  const JobId job = sim.Submit();
  sim.FreezeScheduler(0, true);
  sim.Pass(scheduler::kLeaseTime + absl::Seconds(1));
  const int claimant = sim.redis().data().claimant;
  EXPECT_EQ(claimant, 2);
  sim.FreezeScheduler(0, false);
  sim.Finish(job);
  EXPECT_EQ(sim.redis().data().claimant, claimant);
  EXPECT_THAT(Endings(sim.Job(job)), ElementsAre(END_REASON_SUCCEEDED));
}

TEST(RedisGoesBack, S6TheLeaderWritesAgainWhatWasLost) {
  SimCluster sim({});
  const JobId running = sim.Submit({"resources.gpus=4"});
  const JobId queued = sim.Submit({"resources.gpus=4"});
  sim.RollBack(kAllWrites);
  ASSERT_EQ(sim.State(running), JOB_STATE_UNSPECIFIED);
  sim.Pass(absl::Seconds(1));
  EXPECT_EQ(sim.State(running), JOB_STATE_RUNNING);
  EXPECT_EQ(sim.State(queued), JOB_STATE_QUEUED);
}

TEST(RedisGoesBack, S6ANewLeaderAdoptsWhatRunsAndGivesNoIdTwice) {
  SimCluster sim({.nodes = 2});
  const JobId gang = sim.Submit({"replicas=2", "resources.gpus=4"});
  const JobId queued = sim.Submit({"resources.gpus=4"});
  const std::string attempt = sim.Job(gang).attempts(0).uid();
  sim.KillScheduler(0);
  while (sim.State(gang) != JOB_STATE_UNSPECIFIED) sim.RollBack(1);
  sim.StartScheduler(0);

  EXPECT_EQ(sim.Submit(), queued + 1);
  sim.Finish(gang);
  EXPECT_THAT(Endings(sim.Job(gang)), ElementsAre(END_REASON_SUCCEEDED));
  EXPECT_EQ(sim.Job(gang).attempts(0).uid(), attempt);
  EXPECT_EQ(sim.JobsLostToRedis(), 1);
}

TEST(RedisGoesBack, S6ALaterAttemptKeepsItsNumber) {
  SimCluster sim({});
  const JobId job = sim.Submit();
  ASSERT_THAT(sim.Control(job, Action::kPreempt), IsOk());
  const std::string second = sim.Job(job).attempts(1).uid();
  sim.KillScheduler(0);
  while (sim.Job(job).attempts_size() > 1) sim.RollBack(1);
  sim.RollBack(3);
  RestartScheduler(sim);
  ASSERT_TRUE(RunsAttempt(sim, job, 2));
  EXPECT_EQ(sim.Job(job).attempts(1).uid(), second);
}

}  // namespace
}  // namespace stoker::sim
