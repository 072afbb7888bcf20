#pragma once

#include "stoker/v1/worker.pb.h"

namespace stoker::worker {

// The replicas of one attempt that are on this node, from fetching their files to removing them.
class Share {
 public:
  virtual ~Share() = default;

  virtual const v1::Assignment& assignment() const = 0;
  virtual v1::ShareReport Report() const = 0;

  // Orders may be repeated, or come late.
  virtual void Follow(const v1::ShareOrders& orders) = 0;
  // The scheduler has no more use for it: kills what runs, stores no more, and removes its files.
  virtual void Discard() = 0;
  virtual bool IsGone() const = 0;
};

inline const v1::Attempt& AttemptOf(const v1::Assignment& assignment) {
  return assignment.job().attempts(0);
}

}  // namespace stoker::worker
