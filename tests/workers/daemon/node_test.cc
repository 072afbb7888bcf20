#include "libs/base/process.h"
#include "tests/libs/support.h"
#include "workers/daemon/devices/offer.h"
#include "workers/daemon/node/worker.h"
#include "workers/daemon/share/restored.h"

namespace stoker::worker {
namespace {

// Job 2's two replicas saved, wrote an output and exited with 0 while their worker was down.
Path CopyOfFormat1(const TemporaryFolder& scratch) {
  Path directory = std::filesystem::canonical(scratch.path()) / "worker";
  std::filesystem::copy(STOKER_SOURCE_DIR "/tests/workers/daemon/format-1", directory,
                        std::filesystem::copy_options::recursive);
  // A copy has new times, and a checkpoint must be older than its line.
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (entry.path().filename() != "metrics.jsonl") continue;
    std::filesystem::last_write_time(entry, std::filesystem::file_time_type::clock::now());
  }
  return directory;
}

// What a worker that starts in `directory` reports once its one share is done.
void TakeUp(const Path& directory, const Path& store, v1::WorkerReport& report) {
  Site site{.directory = directory,
            .isolation = *Isolation::Establish(directory, std::to_string(geteuid())),
            .open_store = [&](const std::string&, const v1::Assignment&,
                              const std::stop_token&) { return storage::OpenStore(store); },
            .data_cache = {directory / "cache", 0},
            .hub_cache = {directory, "", 0},
            .kept_checkpoints = {directory / "kept", 0}};
  const absl::StatusOr<Identity> identity = LoadIdentity(directory);
  ASSERT_THAT(identity, IsOk());
  Worker worker(site, *identity, {});
  report = worker.Report();
  ASSERT_EQ(report.shares_size(), 1);
  while ((report = worker.Report()).shares(0).phase() != v1::SHARE_PHASE_DONE) {
    worker.news().Await(absl::Seconds(1));
  }
}

TEST(WorkerFolder, OneOfFormat1IsTakenUpAndItsFilesAreStored) {
  const TemporaryFolder scratch;
  const Path store = scratch.path() / "store";
  v1::WorkerReport report;
  ASSERT_NO_FATAL_FAILURE(TakeUp(CopyOfFormat1(scratch), store, report));

  const v1::ShareReport& share = report.shares(0);
  EXPECT_EQ(report.cluster_uid().size(), 16);
  EXPECT_EQ(share.job_id(), 2);
  ASSERT_EQ(share.replicas_size(), 2);
  for (const v1::ReplicaReport& replica : share.replicas()) {
    EXPECT_EQ(replica.outcome().end_reason(), v1::END_REASON_SUCCEEDED);
    EXPECT_EQ(replica.progress().step(), 7);
  }
  EXPECT_TRUE(share.has_output());
  ASSERT_EQ(share.stored_checkpoints_size(), 1);
  EXPECT_THAT(ReadFile(store / share.stored_checkpoints(0).key() / "rank-1"),
              IsOkWith("state of rank 1\n"));
}

TEST(WorkerFolder, OneOfFormat1SaysWhatItsShareResumedFrom) {
  const TemporaryFolder scratch;
  const Path directory = CopyOfFormat1(scratch);
  v1::Assignment assignment;
  ASSERT_TRUE(assignment.ParseFromString(
      ReadFile(directory / "attempts/2-1-625696b3e27056dc/assignment.pb").value()));
  const ShareFolder folder(directory, assignment);
  for (const char* writer : {"format 1", "this release"}) {
    SCOPED_TRACE(writer);
    const absl::StatusOr<Restored> restored = Restored::Read(folder);
    ASSERT_THAT(restored, IsOk());
    EXPECT_EQ(restored->subfolder, "step-3");
    ASSERT_EQ(restored->files.size(), 1);
    const storage::StoredFile& file = restored->files[0];
    EXPECT_EQ(file.key, "earlier/state");
    EXPECT_EQ(file.part, 1);
    EXPECT_EQ(file.entry.path(), "state");
    EXPECT_EQ(file.entry.bytes(), 3);
    EXPECT_EQ(file.entry.modify_time().nanos(), 678575995);
    ASSERT_THAT(restored->Write(folder), IsOk());
  }
}

TEST(WorkerFolder, ARebootVoidsWhatACommandHadNotYetStored) {
  for (const bool has_rebooted : {false, true}) {
    const TemporaryFolder scratch;
    const Path directory = CopyOfFormat1(scratch);
    ASSERT_THAT(ReplaceFile(directory / "attempts/2-1-625696b3e27056dc/prepared",
                            has_rebooted ? "an-earlier-boot" : BootId()),
                IsOk());
    v1::WorkerReport report;
    ASSERT_NO_FATAL_FAILURE(TakeUp(directory, scratch.path() / "store", report));

    EXPECT_EQ(report.shares(0).replicas(1).outcome().end_reason(),
              has_rebooted ? v1::END_REASON_NODE_LOST : v1::END_REASON_SUCCEEDED);
    EXPECT_EQ(report.shares(0).stored_checkpoints_size(), has_rebooted ? 0 : 1);
  }
}

TEST(Offer, GroupsGpusThatAreJoinedThroughOthersAndStopsAt64) {
  GpuSurvey survey;
  for (const NvLinkEnds& ends :
       std::vector<NvLinkEnds>{{"a", "d"}, {"b", "hidden"}, {"c", "d"}, {"d", "a", "c"}, {}}) {
    survey.gpus.push_back({.nvlink_ends = ends});
  }
  survey.gpus.resize(70, {.nvlink_ends = {"switch"}});
  const v1::Offer offer = WithRealGpus({}, survey);
  std::vector<int> groups;
  for (const v1::Gpu& gpu : offer.gpus()) groups.push_back(gpu.nvlink_group());
  std::vector<int> expected = {1, 0, 1, 1, 0};
  expected.resize(64, 6);
  EXPECT_EQ(groups, expected);
}

}  // namespace
}  // namespace stoker::worker
