#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/tensor.h"

// What the ranks of a job do together. Every rank makes the same calls in the same order.

namespace stoker::kernels {

// Small values on the host. A call returns once every rank has made it. For one thread at a time.
class Group {
 public:
  struct Member {
    int rank = 0;
    int size = 1;
    std::string address;      // The IP address at which the other ranks reach this one.
    absl::Duration patience;  // How long to wait for a rank that is alive but silent.
  };

  virtual ~Group() = default;

  virtual const Member& self() const = 0;
  // In place, in the order of the ranks. It allocates nothing.
  virtual absl::Status Sum(std::span<double> values) = 0;
  // What each rank passed.
  virtual absl::StatusOr<std::vector<std::string>> Gather(std::string_view own) = 0;
};

// Sums of fp32 tensors on the device, beside its other work. Ops::Connect makes one.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // Replaces `x`, as the operations so far leave it, with its sum over the ranks. Every rank gets
  // the same bits. Nothing may touch `x` until Finish.
  virtual void StartSum(Tensor x) = 0;
  virtual absl::Status Finish() = 0;
};

}  // namespace stoker::kernels
