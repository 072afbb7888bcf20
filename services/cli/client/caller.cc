#include "services/cli/client/caller.h"

#include "libs/base/text.h"
#include "libs/base/units.h"
#include "services/cli/client/interrupt.h"

namespace stoker::cli {
namespace {

// Long enough for a few tries to connect, as one may fail by chance.
constexpr absl::Duration kLeaderWait = absl::Milliseconds(500);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);
constexpr absl::Duration kOutageWorthMentioning = absl::Seconds(1);

}  // namespace

absl::Status Caller::Persist(const std::function<absl::Status()>& attempt, absl::Time deadline) {
  for (outage_ = {};; absl::SleepFor(kRetryPause)) {
    if (DeferredInterrupt::IsPending()) return absl::CancelledError();
    const absl::Status found = connection_.AwaitLeader(kLeaderWait);
    const absl::Status status = found.ok() ? attempt() : found;
    if (!MayPass(status)) return status;

    const absl::Time now = absl::Now();
    outage_.start = std::min(outage_.start, now);
    if (connection_.HasFoundNobody() || now - outage_.start >= patience_) {
      if (found.ok()) return Within("the scheduler at " + connection_.leader(), status);
      if (const absl::Status tls = connection_.CheckTls(); !tls.ok()) {
        return Unavailable("{}", MessageOf(tls));
      }
      return Unavailable(
          "cannot reach the scheduler at {} ({})\nhint: start the local cluster with `stoker up`, "
          "or check STOKER_ENDPOINT",
          connection_.endpoint(), MessageOf(status));
    }
    if (now >= deadline) return absl::DeadlineExceededError("timed out waiting for a scheduler");
    if (now - outage_.start > kOutageWorthMentioning &&
        !std::exchange(outage_.is_announced, true)) {
      fmt::print(stderr, "\n{} ({}); trying again for {}\n",
                 found.ok() ? "the request did not go through" : "lost the scheduler",
                 Printable(MessageOf(status)), FormatElapsed(patience_));
    }
  }
}

}  // namespace stoker::cli
