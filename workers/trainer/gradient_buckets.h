#pragma once

#include "kernels/collectives/collectives.h"
#include "workers/trainer/model/arena.h"

namespace stoker::trainer {

// Sums the flat gradient over the ranks while a backward pass is still working on the rest of it.
// The buckets depend on the model alone, and so does the order of the sums.
class GradientBuckets {
 public:
  GradientBuckets(kernels::Reducer& reducer, Tensor gradient, int64_t matrix_elements)
      : reducer_(reducer),
        gradient_(gradient),
        matrix_elements_(matrix_elements),
        started_from_(matrix_elements) {}

  // The matrices from element `first` on have their whole gradient. At 0, everything has.
  void Settled(int64_t first);

 private:
  kernels::Reducer& reducer_;
  Tensor gradient_;
  int64_t matrix_elements_;
  int64_t started_from_;
};

}  // namespace stoker::trainer
