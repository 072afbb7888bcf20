#include <google/protobuf/util/message_differencer.h>

#include "absl/strings/numbers.h"
#include "libs/spec/job_state.h"
#include "services/scheduler/api/journals.h"
#include "services/scheduler/api/services.h"
#include "services/scheduler/api/submission.h"
#include "services/scheduler/files/janitor.h"
#include "services/scheduler/policy/admission.h"
#include "stoker/v1/job_service.grpc.pb.h"

namespace stoker::scheduler {
namespace {

using grpc::ServerContext;

// Progress is not committed, so no bell rings for it.
constexpr absl::Duration kProgressInterval = absl::Milliseconds(200);
// A filter that matches little returns a short page, rather than reading all of history at once.
constexpr int kMostScannedForAPage = 5000;

bool Matches(const v1::ListJobsRequest& filter, const v1::Job& job) {
  return (filter.queue().empty() || filter.queue() == job.spec().queue()) &&
         (filter.user().empty() || filter.user() == job.user()) &&
         (filter.state() == v1::JOB_STATE_UNSPECIFIED || filter.state() == job.state());
}

absl::Status ReadPage(History& history, const v1::ListJobsRequest& request,
                      v1::ListJobsResponse& page) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  JobId last = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &last)) {
    return Invalid("`page_token` is not one that ListJobs returned");
  }
  const bool live_only = !request.all() && !HasEnded(request.state());
  size_t bytes = 0;
  for (int scanned = 0;;) {
    ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, history.Read([&](StateStore& store) {
      return store.ReadJobsAfter(last, live_only);
    }));
    if (jobs.empty()) return absl::OkStatus();
    for (v1::Job& job : jobs) {
      if (page.jobs_size() == size || bytes >= kPageBytes || ++scanned > kMostScannedForAPage) {
        page.set_next_page_token(std::to_string(last));
        return absl::OkStatus();
      }
      last = job.id();
      if (!Matches(request, job)) continue;
      bytes += job.ByteSizeLong();
      *page.add_jobs() = std::move(job);
    }
  }
}

class JobService final : public v1::JobService::Service {
 public:
  explicit JobService(const Backend& backend) : backend_(backend) {}

  grpc::Status SubmitJob(ServerContext* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Submission submission, CheckSubmission(backend_, *request));
      if (request->validate_only()) {
        absl::Status verdict;
        RETURN_IF_ERROR(backend_.engine.Inspect(
            [&](const ClusterState& state) { verdict = Admit(state, submission.spec).status(); }));
        return verdict;
      }
      ASSIGN_OR_RETURN(*response->mutable_job(), backend_.engine.Submit(submission));
      return absl::OkStatus();
    });
  }

  grpc::Status GetJob(ServerContext* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      JobId id = request->id();
      if (request->has_name()) {
        ASSIGN_OR_RETURN(id, backend_.history.Read([&](StateStore& store) {
          return store.FindByName(backend_.user, request->name());
        }));
      }
      ASSIGN_OR_RETURN(*response->mutable_job(), backend_.engine.Get(id));
      return absl::OkStatus();
    });
  }

  grpc::Status ListJobs(ServerContext* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      RETURN_IF_ERROR(ReadPage(backend_.history, *request, *response));
      // Redis has no news of progress, nor of why a job waits.
      return backend_.engine.Inspect([&](const ClusterState& state) {
        for (v1::Job& job : *response->mutable_jobs()) {
          const auto live = state.jobs.find(job.id());
          if (live != state.jobs.end() && live->second.job.state() == job.state()) {
            job = live->second.job;
          }
        }
      });
    });
  }

  grpc::Status WatchJob(ServerContext* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      const std::shared_ptr<Bell> changed = backend_.engine.Watch(request->id());
      for (v1::WatchJobResponse last; !context->IsCancelled(); changed->Await(kProgressInterval)) {
        ASSIGN_OR_RETURN(v1::Job job, backend_.engine.Get(request->id()));
        if (google::protobuf::util::MessageDifferencer::Equals(job, last.job())) continue;
        *last.mutable_job() = std::move(job);
        RETURN_IF_ERROR(Send(writer, last));
        if (HasEnded(last.job().state())) return absl::OkStatus();
      }
      return absl::CancelledError();
    });
  }

  grpc::Status CancelJob(ServerContext* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return Control(context, request->id(), Action::kCancel, *response->mutable_job());
  }

  grpc::Status HoldJob(ServerContext* context, const v1::HoldJobRequest* request,
                       v1::HoldJobResponse* response) override {
    return Control(context, request->id(), Action::kHold, *response->mutable_job());
  }

  grpc::Status ReleaseJob(ServerContext* context, const v1::ReleaseJobRequest* request,
                          v1::ReleaseJobResponse* response) override {
    return Control(context, request->id(), Action::kRelease, *response->mutable_job());
  }

  grpc::Status PreemptJob(ServerContext* context, const v1::PreemptJobRequest* request,
                          v1::PreemptJobResponse* response) override {
    return Control(context, request->id(), Action::kPreempt, *response->mutable_job());
  }

  grpc::Status RetryJob(ServerContext* context, const v1::RetryJobRequest* request,
                        v1::RetryJobResponse* response) override {
    return Control(context, request->id(), Action::kRetry, *response->mutable_job());
  }

  grpc::Status DeleteJob(ServerContext* context, const v1::DeleteJobRequest* request,
                         v1::DeleteJobResponse* /*response*/) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const v1::Job job, backend_.engine.Control(request->id(), Action::kDelete));
      const absl::Status swept = SweepFiles(backend_.stores, job);
      if (swept.ok()) return swept;
      return Internal("job {} is deleted, but its files will only go with a later sweep: {}",
                      job.id(), MessageOf(swept));
    });
  }

  grpc::Status StreamLogs(ServerContext* context, const v1::StreamLogsRequest* request,
                          grpc::ServerWriter<v1::StreamLogsResponse>* writer) override {
    return Serve(backend_, context, [&] {
      return ReadLogs(
          backend_, *request, [&](const auto& piece) { return Send(writer, piece); },
          [&] { return context->IsCancelled(); });
    });
  }

  grpc::Status StreamMetrics(ServerContext* context, const v1::StreamMetricsRequest* request,
                             grpc::ServerWriter<v1::StreamMetricsResponse>* writer) override {
    return Serve(backend_, context, [&] {
      return ReadMetrics(backend_, request->id(),
                         [&](const auto& steps) { return Send(writer, steps); });
    });
  }

 private:
  grpc::Status Control(ServerContext* context, JobId id, Action action, v1::Job& result) {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(result, backend_.engine.Control(id, action));
      return absl::OkStatus();
    });
  }

  const Backend& backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewJobService(const Backend& backend) {
  return std::make_unique<JobService>(backend);
}

}  // namespace stoker::scheduler
