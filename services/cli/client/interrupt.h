#pragma once

#include <csignal>

namespace stoker::cli {

// While it lives, Ctrl-C only makes calls fail, so that what was fetched can be cleaned up.
// The process then ends by that signal. A second Ctrl-C ends it at once.
class DeferredInterrupt {
 public:
  DeferredInterrupt();
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;
  ~DeferredInterrupt();

  static bool IsPending();

 private:
  struct sigaction former_ {};
};

}  // namespace stoker::cli
