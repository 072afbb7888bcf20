#include "tests/simulation/scenario.h"

namespace stoker::sim {
namespace {

TEST(Placement, FillsTheFullestNodeThatHoldsTheJob) {
  SimCluster sim({.nodes = 2});
  EXPECT_EQ(sim.NodeOf(sim.Submit({"resources.gpus=2"})), "a");
  EXPECT_EQ(sim.NodeOf(sim.Submit({"resources.gpus=3"})), "b");
  EXPECT_EQ(sim.NodeOf(sim.Submit({"resources.gpus=1"})), "b");
}

TEST(Placement, SmallJobsPassALargeOneOnlyWhereTheyCannotDelayIt) {
  SimCluster sim({});
  const JobId running = sim.Submit({"resources.gpus=1"});
  const JobId large = sim.Submit({"resources.gpus=4"});
  const JobId small = sim.Submit({"resources.gpus=1"});
  EXPECT_EQ(sim.State(sim.Submit({"resources.gpus=0"})), JOB_STATE_RUNNING);
  EXPECT_EQ(sim.Job(large).reason(), "waiting for 4 GPUs and 1 CPU");
  EXPECT_EQ(sim.Job(small).reason(), "waiting behind job 2");

  sim.Finish(running);
  EXPECT_EQ(sim.State(large), JOB_STATE_RUNNING);
}

TEST(Placement, AJobThatNoNodeCouldHoldIsRefusedAndTakesNoId) {
  SimCluster sim({});
  EXPECT_THAT(sim.TrySubmit("large", 1, {"resources.gpus=5"}),
              FailsWith("needs 5 GPUs and 1 CPU on one node, and the largest, a, has 4 GPUs"));
  EXPECT_EQ(sim.Submit(), 1);
}

TEST(Ending, GpusAreFreeAtTheExitAndSuccessWaitsForTheFiles) {
  SimCluster sim({});
  const JobId first = sim.Submit({"resources.gpus=4"});
  const JobId second = sim.Submit({"resources.gpus=4"});
  sim.world().hazards.upload_errors = 100;
  sim.Finish(first);
  EXPECT_EQ(sim.State(first), JOB_STATE_RUNNING);
  EXPECT_EQ(sim.State(second), JOB_STATE_PREPARING);
  EXPECT_THAT(sim.Control(first, Action::kPreempt), FailsWith("has exited already"));
  sim.world().hazards = {};
  sim.Pass(absl::Seconds(2));
  EXPECT_EQ(sim.State(first), JOB_STATE_SUCCEEDED);
}

TEST(Ending, TheWeightierStopStands) {
  SimCluster sim({});
  const JobId job = sim.Submit();
  ASSERT_THAT(sim.TryControl(job, Action::kHold), IsOk());
  ASSERT_THAT(sim.Control(job, Action::kPreempt), IsOk());
  EXPECT_EQ(sim.State(job), JOB_STATE_HELD);

  ASSERT_THAT(sim.Control(job, Action::kRelease), IsOk());
  ASSERT_THAT(sim.TryControl(job, Action::kHold), IsOk());
  ASSERT_THAT(sim.Control(job, Action::kRelease), IsOk());
  EXPECT_EQ(sim.State(job), JOB_STATE_RUNNING);

  ASSERT_THAT(sim.TryControl(job, Action::kCancel), IsOk());
  EXPECT_THAT(sim.Control(job, Action::kHold), FailsWith("stopping for good"));
  EXPECT_THAT(Endings(sim.Job(job)),
              ElementsAre(END_REASON_HELD, END_REASON_PREEMPTED, END_REASON_CANCELLED));
}

TEST(Ending, OnlyAnEndedJobCanBeDeletedAndItsIdStaysTaken) {
  SimCluster sim({});
  const JobId job = sim.Submit();
  EXPECT_THAT(sim.Control(job, Action::kDelete), FailsWith("cancel it first"));
  ASSERT_THAT(sim.Control(job, Action::kCancel), IsOk());
  ASSERT_THAT(sim.Control(job, Action::kDelete), IsOk());
  EXPECT_THAT(sim.Control(job, Action::kRetry), FailsWith("there is no job 1"));
  EXPECT_EQ(sim.Submit(), 2);
}

TEST(TimeLimit, IsSummedOverAttemptsAndRenewedByRetry) {
  SimCluster sim({});
  const JobId job = sim.Submit({"time_limit=2m"});
  sim.Pass(absl::Seconds(60));
  ASSERT_THAT(sim.Control(job, Action::kHold), IsOk());
  sim.Pass(absl::Minutes(2));
  ASSERT_THAT(sim.Control(job, Action::kRelease), IsOk());
  RestartScheduler(sim);
  sim.Pass(absl::Seconds(40));
  EXPECT_EQ(sim.State(job), JOB_STATE_RUNNING);
  sim.Pass(absl::Seconds(10));
  EXPECT_EQ(sim.State(job), JOB_STATE_FAILED);

  ASSERT_THAT(sim.Control(job, Action::kRetry), IsOk());
  sim.Pass(absl::Seconds(110));
  EXPECT_EQ(sim.State(job), JOB_STATE_RUNNING);
}

TEST(TimeLimit, DoesNotCountAnOutage) {
  SimCluster sim({});
  const JobId job = sim.Submit({"time_limit=1m"});
  sim.node("a").Reboot();
  sim.Pass(absl::Minutes(2));
  sim.node("a").StartWorker();
  sim.Pass(absl::Seconds(50));
  EXPECT_EQ(sim.State(job), JOB_STATE_RUNNING);
  sim.Pass(absl::Seconds(10));
  EXPECT_EQ(sim.State(job), JOB_STATE_FAILED);
}

TEST(Draining, MovesPreemptibleJobsAndSparesOthersUnlessForced) {
  SimCluster sim({.nodes = 2});
  const JobId moves = sim.Submit({"preemptible=true"});
  const JobId stays = sim.Submit();
  ASSERT_THAT(Drain(sim, "a"), IsOk());
  ASSERT_TRUE(RunsAttempt(sim, moves, 2));
  EXPECT_EQ(sim.NodeOf(moves), "b");
  EXPECT_EQ(sim.NodeOf(stays), "a");

  ASSERT_THAT(Drain(sim, "a", /*force=*/true), IsOk());
  ASSERT_TRUE(RunsAttempt(sim, stays, 2));
  RestartScheduler(sim);
  const JobId waits = sim.Submit({"resources.cpus=16"});
  EXPECT_EQ(sim.State(waits), JOB_STATE_QUEUED);
  ASSERT_THAT(Undrain(sim, "a"), IsOk());
  EXPECT_EQ(sim.NodeOf(waits), "a");
}

}  // namespace
}  // namespace stoker::sim
