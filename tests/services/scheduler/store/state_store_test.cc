// The Ledger's promises, kept by a real Redis. tests/e2e/test_redis.py has TLS, ACLs and Sentinel.

#include "services/scheduler/store/state_store.h"

#include <sys/wait.h>

#include <csignal>

#include "absl/time/clock.h"
#include "libs/base/network.h"
#include "libs/base/process.h"
#include "libs/spec/proto_time.h"
#include "tests/libs/support.h"

namespace stoker::scheduler {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

bool Eventually(const std::function<bool()>& holds) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!holds()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

class RedisServer {
 public:
  RedisServer() { Start(); }
  ~RedisServer() { Kill(); }

  void Start() {
    process_ = *Process::Start(
        {.command = {*FindProgram("redis-server", GetEnv("PATH")), "--bind", "127.0.0.1", "--port",
                     port_, "--appendonly", "yes", "--appendfsync", "always", "--save", "",
                     "--repl-diskless-sync-delay", "0"},
         .folder = folder_.path(),
         .log = folder_.path() / "log"});
    EXPECT_TRUE(Eventually([&] { return Call({"DBSIZE"}).ok(); }));
  }
  void Kill() const {
    process_->Signal(SIGKILL);
    process_->Reap();
  }
  // A signal is only queued, and Redis could still answer before it arrives.
  void Freeze() const {
    process_->Signal(SIGSTOP);
    EXPECT_EQ(waitpid(process_->pid(), nullptr, WUNTRACED), process_->pid());
  }
  void Thaw() const { process_->Signal(SIGCONT); }

  void Follow(const RedisServer& primary) const {
    EXPECT_THAT(Call({"REPLICAOF", "127.0.0.1", primary.port_}), IsOk());
    EXPECT_TRUE(Eventually([&] { return !primary.Call({"ROLE"})->items[2].items.empty(); }));
  }

  absl::StatusOr<RedisReply> Call(const RedisCommand& command) const {
    ASSIGN_OR_RETURN(const auto connection,
                     RedisConnection::Open(options().address, {}, {}, absl::Seconds(10)));
    return connection->Call(command);
  }
  RedisOptions options() const { return {.address = "127.0.0.1:" + port_}; }

 private:
  const TemporaryFolder folder_;
  const std::string port_ = std::to_string(*FreePort());
  std::optional<Process> process_;
};

v1::Job JobOf(int32_t id, v1::JobState state, const std::string& name = "job") {
  v1::Job job;
  job.set_id(id);
  job.set_state(state);
  job.set_user("ada");
  job.set_request_id(fmt::format("request {}", id));
  job.mutable_spec()->set_name(name);
  job.mutable_spec()->set_queue("default");
  return job;
}

Records Changes(const std::string& version, std::vector<v1::Job> jobs = {}) {
  return {.cluster_uid = "uid", .next_job_id = 1000, .version = version, .jobs = std::move(jobs)};
}

std::vector<int32_t> IdsOf(const std::vector<v1::Job>& jobs) {
  std::vector<int32_t> ids;
  std::ranges::transform(jobs, std::back_inserter(ids), &v1::Job::id);
  return ids;
}

class StateStoreTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_THAT(store_.Claim(), IsOk()); }

  RedisServer redis_;
  StateStore store_{redis_.options(), "host/first"};
};

TEST_F(StateStoreTest, LoadsWhatIsLiveAfterRedisWasKilled) {
  Records changes = Changes("v1", {JobOf(1, v1::JOB_STATE_FAILED)});
  changes.former_cluster_uid = "former";
  for (int id = 2; id <= 250; ++id) changes.jobs.push_back(JobOf(id, v1::JOB_STATE_QUEUED));
  for (const char* name : {"kept", "removed"}) changes.nodes.emplace_back().set_name(name);
  ASSERT_THAT(store_.Commit(changes), IsOk());
  changes = Changes("v2");
  changes.former_cluster_uid = "former";
  changes.removed_nodes = {"removed"};
  ASSERT_THAT(store_.Commit(changes), IsOk());

  redis_.Kill();
  redis_.Start();
  EXPECT_TRUE(store_.Campaign()->is_claim_intact);
  const absl::StatusOr<Records> loaded = store_.Claim();
  ASSERT_THAT(loaded, IsOk());
  EXPECT_EQ(loaded->cluster_uid, "uid");
  EXPECT_EQ(loaded->former_cluster_uid, "former");
  EXPECT_EQ(loaded->version, "v2");
  EXPECT_EQ(loaded->next_job_id, 1000);
  EXPECT_EQ(loaded->jobs.size(), 249);
  EXPECT_THAT(loaded->nodes, ElementsAre(testing::Property(&v1::Node::name, "kept")));
}

TEST_F(StateStoreTest, KeepsOnlyTheLatestAuditEntries) {
  Records changes = Changes("v1", {JobOf(1, v1::JOB_STATE_QUEUED)});
  changes.audit.emplace_back().set_action("first");
  changes.audit.emplace_back().set_action("second");
  ASSERT_THAT(store_.Commit(changes), IsOk());
  const std::string nearly_full = std::to_string(kAuditEntriesKept);
  ASSERT_THAT(redis_.Call({"HSET", "stoker:cluster", "audited", nearly_full}), IsOk());
  changes = Changes("v2");
  changes.audit.emplace_back().set_action("last");
  ASSERT_THAT(store_.Commit(changes), IsOk());

  EXPECT_EQ(*store_.LastAuditSerial(), kAuditEntriesKept + 1);
  EXPECT_THAT(*store_.ReadAudit(1, 2), ElementsAre(testing::Property(&v1::AuditEntry::serial, 2)));
  EXPECT_EQ(store_.ReadAudit(kAuditEntriesKept, kAuditEntriesKept + 1)->at(0).action(), "last");
  EXPECT_THAT(store_.ReadJob(1), IsOk());
}

TEST_F(StateStoreTest, AStandbyWaitsForTheLeaseAndThenFencesTheLeader) {
  StateStore standby(redis_.options(), "host/second");
  ASSERT_TRUE(store_.Campaign()->is_ours);
  EXPECT_EQ(standby.Campaign()->holder, "host/first");
  EXPECT_THAT(standby.Claim(), FailsWith("another scheduler leads: host/first"));
  ASSERT_THAT(standby.Resign(), IsOk());
  EXPECT_FALSE(standby.Campaign()->is_ours);

  ASSERT_TRUE(Eventually([&] { return standby.Campaign()->is_ours; }));
  ASSERT_THAT(standby.Claim(), IsOk());
  const Lease lease = *store_.Campaign();
  EXPECT_FALSE(lease.is_ours || lease.is_claim_intact);
  EXPECT_TRUE(absl::IsUnavailable(store_.Commit(Changes("v1", {JobOf(1, v1::JOB_STATE_HELD)}))));
  EXPECT_THAT(standby.ReadJob(1), FailsWith("job 1 has no record"));
  EXPECT_TRUE(standby.Campaign()->is_claim_intact);

  ASSERT_THAT(standby.Resign(), IsOk());
  EXPECT_TRUE(store_.Campaign()->is_ours);
}

TEST_F(StateStoreTest, ARestartedSchedulerTakesItsLeaseAtOnceAndANamesakeDoesNotFightBack) {
  StateStore restarted(redis_.options(), "host/first");
  EXPECT_TRUE(restarted.Campaign()->is_ours);
  EXPECT_FALSE(store_.Campaign()->is_ours);
}

// S6.
TEST_F(StateStoreTest, RecordsThatWentBackInTimeAreNotWrittenOver) {
  ASSERT_THAT(store_.Commit(Changes("v1")), IsOk());
  const std::string earlier = redis_.Call({"DUMP", "stoker:cluster"})->text;
  ASSERT_THAT(store_.Commit(Changes("v2")), IsOk());
  ASSERT_THAT(redis_.Call({"RESTORE", "stoker:cluster", "0", earlier, "REPLACE"}), IsOk());

  EXPECT_FALSE(store_.Campaign()->is_claim_intact);
  EXPECT_THAT(store_.Commit(Changes("v3")), FailsWith("gone back in time"));
  EXPECT_EQ(store_.Claim()->version, "v1");
}

// S6.
TEST_F(StateStoreTest, NothingIsAcknowledgedThatNoReplicaHas) {
  const RedisServer replica;
  replica.Follow(redis_);
  ASSERT_TRUE(Eventually([&] { return store_.Claim().ok(); }));
  ASSERT_THAT(store_.Commit(Changes("v1")), IsOk());
  EXPECT_EQ(replica.Call({"HGET", "stoker:cluster", "version"})->text, "v1");

  replica.Freeze();
  EXPECT_THAT(store_.Commit(Changes("v2")), FailsWith("no replica had the write"));
  EXPECT_THAT(store_.Claim(), FailsWith("no replica had the write"));
  replica.Kill();
  EXPECT_TRUE(Eventually([&] { return store_.Claim().ok(); }));
}

// S6.
TEST_F(StateStoreTest, ADemotedPrimaryIsUnavailable) {
  const RedisServer promoted;
  redis_.Follow(promoted);
  for (const char* words : {"READONLY", "it is not a primary"}) {
    const absl::Status status = store_.Campaign().status();
    EXPECT_TRUE(absl::IsUnavailable(status));
    EXPECT_THAT(status, FailsWith(words));
  }
}

TEST_F(StateStoreTest, AfterACommitHasTimedOutOnlyANewClaimWrites) {
  redis_.Freeze();
  EXPECT_THAT(store_.Commit(Changes("v1")), FailsWith("timed out"));
  redis_.Thaw();
  EXPECT_FALSE(store_.Campaign()->is_claim_intact);
  EXPECT_TRUE(absl::IsUnavailable(store_.Commit(Changes("v2"))));
  ASSERT_THAT(store_.Claim(), IsOk());
  EXPECT_THAT(store_.Commit(Changes("v2")), IsOk());
}

TEST_F(StateStoreTest, ANameStandsForTheNewestJobThroughRestoresAndDeletes) {
  ASSERT_THAT(store_.Commit(Changes("v1", {JobOf(10, v1::JOB_STATE_SUCCEEDED)})), IsOk());
  ASSERT_THAT(store_.Commit(Changes("v2", {JobOf(9, v1::JOB_STATE_FAILED)})), IsOk());
  EXPECT_THAT(store_.FindByName("ada", "job"), IsOkWith(10));
  EXPECT_THAT(store_.FindByRequest("ada", "request 9"), IsOkWith(9));
  EXPECT_THAT(store_.FindByName("eve", "job"), FailsWith("you have no job named"));

  v1::Job deleted;
  deleted.set_id(10);
  deleted.set_deleted(true);
  ASSERT_THAT(store_.Commit(Changes("v3", {deleted})), IsOk());
  ASSERT_THAT(store_.Commit(Changes("v4", {deleted})), IsOk());
  EXPECT_TRUE(store_.ReadJob(10)->deleted());
  EXPECT_THAT(store_.FindByName("ada", "job"), IsOkWith(9));
  EXPECT_TRUE(absl::IsNotFound(store_.FindByRequest("ada", "request 10").status()));
  EXPECT_THAT(IdsOf(*store_.ReadJobsAfter(0, /*live_only=*/false)), ElementsAre(9));
  EXPECT_THAT(*store_.ReadJobsAfter(0, /*live_only=*/true), IsEmpty());
  EXPECT_THAT(*store_.CountJobs(), ElementsAre(Pair(Pair("default", v1::JOB_STATE_FAILED), 1)));
}

TEST_F(StateStoreTest, LoadsTheQueuesThatRemain) {
  Records changes = Changes("v1");
  for (const char* name : {"kept", "removed"}) changes.queues.emplace_back().set_name(name);
  ASSERT_THAT(store_.Commit(changes), IsOk());
  changes = Changes("v2");
  changes.removed_queues = {"removed"};
  ASSERT_THAT(store_.Commit(changes), IsOk());
  EXPECT_THAT(store_.Claim()->queues, ElementsAre(testing::Property(&v1::Queue::name, "kept")));
}

v1::Usage UsageOf(int days_ago, const std::string& user, double amount) {
  v1::Usage usage;
  *usage.mutable_day() = ToProto(absl::Now() - days_ago * absl::Hours(24));
  usage.set_user(user);
  usage.set_queue("default");
  usage.set_gpu_model("a\tmodel");
  usage.set_gpu_seconds(amount);
  usage.set_cpu_seconds(2 * amount);
  usage.set_energy_joules(300 * amount);
  return usage;
}

auto IsUsage(const std::string& user, double amount) {
  using testing::Property;
  return testing::AllOf(Property(&v1::Usage::user, user), Property(&v1::Usage::queue, "default"),
                        Property(&v1::Usage::gpu_model, "a\tmodel"),
                        Property(&v1::Usage::gpu_seconds, amount),
                        Property(&v1::Usage::cpu_seconds, 2 * amount),
                        Property(&v1::Usage::energy_joules, 300 * amount));
}

TEST_F(StateStoreTest, UsageAddsUpAndCanBeTakenBackExactly) {
  Records changes = Changes("v1");
  changes.usage = {UsageOf(0, "ada", 1.5), UsageOf(0, "ada", 1e6 / 7), UsageOf(1, "eve", 4),
                   UsageOf(99, "ada", 8)};
  ASSERT_THAT(store_.Commit(changes), IsOk());
  changes = Changes("v2");
  changes.usage = {UsageOf(0, "ada", -1e6 / 7), UsageOf(1, "eve", 1), UsageOf(1, "bob", 1)};
  changes.restored_usage = {UsageOf(99, "ada", 100), UsageOf(1, "bob", 2)};
  ASSERT_THAT(store_.Commit(changes), IsOk());

  EXPECT_THAT(store_.Claim()->usage,
              ElementsAre(IsUsage("bob", 3), IsUsage("eve", 5), IsUsage("ada", 1.5)));
  const std::vector<v1::Usage> page = *store_.ReadUsageAfter({}, 2);
  EXPECT_THAT(page, ElementsAre(IsUsage("ada", 8), IsUsage("bob", 3)));
  EXPECT_THAT(*store_.ReadUsageAfter(page.back(), 1), ElementsAre(IsUsage("eve", 5)));
}

v1::Job EndedAt(int32_t id, int second) {
  v1::Job job = JobOf(id, v1::JOB_STATE_FAILED);
  job.mutable_end_time()->set_seconds(second);
  return job;
}

TEST_F(StateStoreTest, LoadsTheJobsThatEndedLast) {
  constexpr int kJobs = kEndedJobsLoaded + 50;
  Records changes = Changes("v1");
  for (int id = 1; id <= kJobs; ++id) changes.jobs.push_back(EndedAt(id, kJobs - id));
  ASSERT_THAT(store_.Commit(changes), IsOk());
  ASSERT_THAT(store_.Commit(Changes("v2", {JobOf(1, v1::JOB_STATE_QUEUED), EndedAt(9, kJobs)})),
              IsOk());

  const std::vector<int32_t> ids = IdsOf(store_.Claim()->ended_jobs);
  ASSERT_EQ(ids.size(), kEndedJobsLoaded);
  EXPECT_EQ(ids.front(), kEndedJobsLoaded + 1);
  EXPECT_THAT(std::vector(ids.end() - 3, ids.end()), ElementsAre(3, 2, 9));
  EXPECT_THAT(IdsOf(*store_.ReadJobsEndedBefore(absl::FromUnixSeconds(2))),
              ElementsAre(kJobs, kJobs - 1));
}

TEST_F(StateStoreTest, NothingRemainsOfAPurgedJobAndOnlyADeletedOneIsPurged) {
  ASSERT_THAT(store_.Commit(Changes("v1", {EndedAt(1, 10)})), IsOk());
  const int64_t keys = redis_.Call({"DBSIZE"})->integer;
  v1::Job job = EndedAt(2, 20);
  ASSERT_THAT(store_.Commit(Changes("v2", {job})), IsOk());
  job.set_deleted(true);
  job.mutable_control_time()->set_seconds(30);
  ASSERT_THAT(store_.Commit(Changes("v3", {job})), IsOk());
  EXPECT_THAT(IdsOf(*store_.ReadJobsEndedBefore(absl::Now())), ElementsAre(1));
  EXPECT_THAT(*store_.ReadJobsDeletedBefore(absl::FromUnixSeconds(30), 0), IsEmpty());
  EXPECT_THAT(IdsOf(*store_.ReadJobsDeletedBefore(absl::Now(), 0)), ElementsAre(2));

  Records changes = Changes("v4");
  changes.purged_jobs = {1, 2};
  ASSERT_THAT(store_.Commit(changes), IsOk());
  EXPECT_THAT(store_.ReadJob(1), IsOk());
  EXPECT_THAT(store_.ReadJob(2), FailsWith("has no record"));
  EXPECT_EQ(redis_.Call({"DBSIZE"})->integer, keys);
}

TEST_F(StateStoreTest, EachNewConnectionChecksThatRedisIsDurable) {
  ASSERT_THAT(redis_.Call({"CONFIG", "SET", "appendfsync", "everysec"}), IsOk());
  ASSERT_THAT(redis_.Call({"CLIENT", "KILL", "TYPE", "normal"}), IsOk());
  const absl::Status status = store_.Campaign().status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status, FailsWith("appendfsync everysec"));

  ASSERT_THAT(redis_.Call({"CONFIG", "SET", "no-appendfsync-on-rewrite", "yes"}), IsOk());
  EXPECT_THAT(store_.Campaign(), FailsWith("no-appendfsync-on-rewrite yes"));
}

TEST_F(StateStoreTest, ALaterFormatIsRefused) {
  ASSERT_THAT(redis_.Call({"HSET", "stoker:cluster", "format", "2"}), IsOk());
  EXPECT_THAT(store_.Claim(), FailsWith("records of format 2"));
}

}  // namespace
}  // namespace stoker::scheduler
