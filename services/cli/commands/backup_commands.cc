// backup and restore.

#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "libs/base/text.h"
#include "libs/base/units.h"
#include "services/cli/commands/backup_file.h"
#include "services/cli/commands/commands.h"

namespace stoker::cli {
namespace {

constexpr int kRecordsPerCall = 100;
constexpr size_t kBytesPerCall = kMiB;  // Or one record, of up to gRPC's 4 MiB.

struct BackupFlags : CommonFlags {
  std::string file;
  bool force = false;
};

nlohmann::json Outline(const Backup& backup, const std::string& file) {
  return {{"file", Printable(file)},         {"cluster_uid", backup.cluster.uid()},
          {"jobs", backup.jobs.size()},      {"nodes", backup.nodes.size()},
          {"queues", backup.queues.size()},  {"tokens", backup.tokens.size()},
          {"secrets", backup.secrets.size()}};
}

// A timer that goes on after Redis was lost must not replace the one backup that matters.
absl::Status CheckReplaceable(const Path& path, const v1::ClusterInfo& cluster) {
  if (!Exists(path) || std::filesystem::is_empty(path)) return absl::OkStatus();
  const absl::StatusOr<Backup> old = ReadBackup(path);
  if (!old.ok()) {
    return Refused("{} exists, and is not a backup\nhint: name another file, or pass --force",
                   path.string());
  }
  if (old->cluster.uid() == cluster.uid()) return absl::OkStatus();
  return Refused(
      "{} is a backup of cluster {}, and this is cluster {}\nhint: if Redis has lost its records, "
      "`stoker restore` that file; otherwise name another, or pass --force",
      path.string(), old->cluster.uid(), cluster.uid());
}

int32_t FirstAttemptOf(const v1::Job& job) {
  return job.attempts().empty() ? std::numeric_limits<int32_t>::max() : job.attempts(0).number();
}

// A restore goes by ids, so one that is unfinished has not brought back all of the newest job.
absl::Status KeepIfFuller(const Path& path, const Backup& fresh) {
  const absl::StatusOr<Backup> old = ReadBackup(path);
  if (!old.ok() || old->jobs.empty()) return absl::OkStatus();
  const v1::Job& newest = old->jobs.back();
  const auto found = std::ranges::find(fresh.jobs, newest.id(), &v1::Job::id);
  const bool is_absent = found == fresh.jobs.end();
  if (!is_absent && FirstAttemptOf(*found) <= FirstAttemptOf(newest)) return absl::OkStatus();
  const Path kept =
      path.string() + absl::FormatTime(".%Y%m%d-%H%M%S", old->time, absl::UTCTimeZone());
  fmt::print(stderr, "note: the cluster lacks {}job {}, so the backup that has it is kept as {}\n",
             is_absent ? "" : "part of ", newest.id(), Printable(kept.string()));
  return WriteBackup(kept, *old);
}

absl::Status BackUp(const BackupFlags& flags) {
  const Path path = flags.file;
  std::error_code ignored;
  if (!std::filesystem::is_directory(std::filesystem::absolute(path, ignored).parent_path(),
                                     ignored) ||
      (Exists(path) && !std::filesystem::is_regular_file(path, ignored))) {
    return Invalid("`{}` is not a place for a backup\nhint: name a file in a folder that exists",
                   flags.file);
  }
  ASSIGN_OR_RETURN(const Client client, Client::Open());
  ASSIGN_OR_RETURN(const v1::Token caller, client.GetCaller());
  if (caller.role() != v1::ROLE_ADMIN) {
    return Refused("only an admin may make a backup, since only they see all of each record");
  }
  Backup backup{.time = absl::Now()};
  ASSIGN_OR_RETURN(backup.cluster, client.GetCluster());
  if (!flags.force) RETURN_IF_ERROR(CheckReplaceable(path, backup.cluster));

  ASSIGN_OR_RETURN(backup.tokens, client.ListTokens());
  ASSIGN_OR_RETURN(backup.secrets, client.ListSecrets(/*for_backup=*/true));
  ASSIGN_OR_RETURN(backup.nodes, client.ListNodes());
  v1::ListJobsRequest every_job;
  every_job.set_all(true);
  RETURN_IF_ERROR(client.ListJobs(every_job, [&](const v1::Job& job) {
    if (job.id() < backup.cluster.next_job_id()) backup.jobs.push_back(job);
  }));
  // After the jobs, so that the queue of each and the usage of those that have ended are there.
  ASSIGN_OR_RETURN(backup.queues, client.ListQueues());
  v1::ListUsageRequest stored_usage;
  stored_usage.set_ended_only(true);
  RETURN_IF_ERROR(client.ListUsage(stored_usage, [&](const v1::Usage& usage) {
    backup.usage.emplace_back(usage).clear_cost();
  }));
  ASSIGN_OR_RETURN(const v1::ClusterInfo afterwards, client.GetCluster());
  if (afterwards.uid() != backup.cluster.uid()) {
    return Refused("the cluster was replaced by another while it was being read");
  }

  if (!flags.force) RETURN_IF_ERROR(KeepIfFuller(path, backup));
  RETURN_IF_ERROR(WriteBackup(std::filesystem::weakly_canonical(path), backup));
  fmt::print("{}\n", flags.json ? Outline(backup, flags.file).dump()
                                : fmt::format("wrote {}, {}, {}, {} and {} to {}",
                                              Count(std::ssize(backup.jobs), "job"),
                                              Count(std::ssize(backup.queues), "queue"),
                                              Count(std::ssize(backup.nodes), "node"),
                                              Count(std::ssize(backup.secrets), "secret"),
                                              Count(std::ssize(backup.tokens), "token"),
                                              Printable(flags.file)));
  return absl::OkStatus();
}

// Moves as many records as one call takes from the front of `rest` to `batch`.
template <typename Record>
void TakeBatch(std::span<const Record>& rest, google::protobuf::RepeatedPtrField<Record>& batch) {
  for (size_t bytes = 0; !rest.empty() && batch.size() < kRecordsPerCall; rest = rest.subspan(1)) {
    bytes += rest.front().ByteSizeLong();
    if (bytes > kBytesPerCall && !batch.empty()) return;
    *batch.Add() = rest.front();
  }
}

// A job with more attempts than a call takes becomes several records, the one with the latest
// attempts first. The scheduler puts the attempts of each further one before those that it has.
std::vector<v1::Job> DivideLongRecords(std::vector<v1::Job> jobs) {
  std::vector<v1::Job> records;
  for (v1::Job& job : jobs) {
    if (job.ByteSizeLong() <= kBytesPerCall) {
      records.push_back(std::move(job));
      continue;
    }
    google::protobuf::RepeatedPtrField<v1::Attempt> attempts;
    attempts.Swap(job.mutable_attempts());
    auto last = attempts.cend();
    do {
      auto first = last;
      for (size_t bytes = 0; first != attempts.cbegin(); --first) {
        bytes += std::prev(first)->ByteSizeLong();
        if (bytes > kBytesPerCall && first != last) break;
      }
      records.emplace_back(job).mutable_attempts()->Assign(first, std::exchange(last, first));
    } while (last != attempts.cbegin());
  }
  return records;
}

absl::Status Restore(const BackupFlags& flags) {
  ASSIGN_OR_RETURN(Backup backup, ReadBackup(flags.file));
  ASSIGN_OR_RETURN(const Client client, Client::Open());
  nlohmann::json result = Outline(backup, flags.file);
  const int64_t job_count = std::ssize(backup.jobs);
  std::span<const v1::Token> tokens = backup.tokens;
  std::span<const v1::Secret> secrets = backup.secrets;
  std::span<const v1::Node> nodes = backup.nodes;
  std::span<const v1::Queue> queues = backup.queues;
  const std::vector<v1::Job> job_records = DivideLongRecords(std::move(backup.jobs));
  std::span<const v1::Job> jobs = job_records;
  // A row that exists is left as it is, so today's go first, before any attempt can end and make
  // it.
  const std::vector<v1::Usage> newest_first(backup.usage.rbegin(), backup.usage.rend());
  std::span<const v1::Usage> usage = newest_first;
  const auto are_jobs_next = [&] {
    return nodes.empty() && tokens.empty() && secrets.empty() && queues.empty() && usage.empty();
  };
  int restored = 0;
  int unreadable = 0;
  std::string warning;
  do {
    v1::RestoreRecordsRequest request;
    *request.mutable_cluster() = backup.cluster;
    TakeBatch(nodes, *request.mutable_nodes());
    TakeBatch(tokens, *request.mutable_tokens());
    TakeBatch(secrets, *request.mutable_secrets());
    TakeBatch(queues, *request.mutable_queues());
    TakeBatch(usage, *request.mutable_usage());
    if (are_jobs_next()) TakeBatch(jobs, *request.mutable_jobs());
    ASSIGN_OR_RETURN(const v1::RestoreRecordsResponse response, client.Restore(request));
    restored += response.restored_jobs();
    unreadable += response.unreadable_secrets();
    if (!response.warning().empty()) warning = response.warning();
  } while (!are_jobs_next() || !jobs.empty());

  if (!warning.empty()) fmt::print(stderr, "warning: {}\n", Printable(warning, true));
  if (unreadable > 0) {
    fmt::print(stderr,
               "warning: the scheduler's token has changed, so it cannot read {}\nhint: start it "
               "with the old one as --former-token, or have their users set them again\n",
               Count(unreadable, "secret"));
  }
  if (!backup.tokens.empty()) {
    fmt::print(stderr,
               "note: the tokens are back as they were at the backup; see `stoker token list`, and "
               "revoke again any that were revoked since\n");
  }
  result["restored_jobs"] = restored;
  fmt::print(
      "{}\n",
      flags.json
          ? result.dump()
          : fmt::format("restored {} of {} from the backup of {}{}", WithCommas(restored),
                        Count(job_count, "job"),
                        absl::FormatTime("%Y-%m-%d %H:%M:%S", backup.time, absl::LocalTimeZone()),
                        restored < job_count ? "; the cluster had records of the rest" : ""));
  return absl::OkStatus();
}

}  // namespace

void AddBackupCommands(Command& stoker) {
  Command backup = stoker.Subcommand(
      "backup", "Write the records of jobs, queues, usage, nodes, tokens and secrets to a file",
      "stoker backup stoker.jsonl");
  auto& flags = Bind<BackupFlags>(backup, BackUp);
  backup.Option("file", flags.file, "Where to write; the store's files are not part of it")
      .Required()
      .Flag("--force", flags.force, "Replace a file that is not a backup of this cluster");

  Command restore = stoker.Subcommand("restore", "Bring back the records that Redis has lost",
                                      "stoker restore stoker.jsonl");
  restore.Option("file", Bind<BackupFlags>(restore, Restore).file, "What `stoker backup` wrote")
      .Required();
}

}  // namespace stoker::cli
