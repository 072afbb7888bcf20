#include "services/cli/client/interrupt.h"

#include <atomic>

namespace stoker::cli {
namespace {

std::atomic<bool> is_pending = false;

}  // namespace

DeferredInterrupt::DeferredInterrupt() {
  sigaction(SIGINT, nullptr, &former_);
  if (former_.sa_handler == SIG_IGN) return;
  struct sigaction action {};
  action.sa_handler = [](int) { is_pending = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

DeferredInterrupt::~DeferredInterrupt() {
  sigaction(SIGINT, &former_, nullptr);
  if (is_pending) raise(SIGINT);
}

bool DeferredInterrupt::IsPending() { return is_pending; }

}  // namespace stoker::cli
