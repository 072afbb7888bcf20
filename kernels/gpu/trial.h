#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops.h"

namespace stoker::kernels {

// Operands on one device, and what became of them. Trials that ask for the same operands in the
// same order get the same values, all exact in bf16, so their results can be compared.
class Trial {
 public:
  struct Result {
    std::string name;
    std::vector<float> values;
  };

  // `dtype` is that of activations and weights. The operands of a trial must fit in `bytes`.
  static absl::StatusOr<Trial> Create(Ops& ops, DType dtype, int64_t bytes);

  Ops& ops() const { return *ops_; }
  DType dtype() const { return dtype_; }

  // Random values between `low` and `high`. Outputs start like this too.
  Tensor Values(Shape shape, float low = -1, float high = 1);
  Tensor Fp32(Shape shape, float low = -1, float high = 1);
  Tensor Integers(Shape shape, int32_t first, int32_t last);
  // Of records with random lengths.
  Tensor Positions(Shape shape, double share_of_starts = 0.05);
  // Random values for that many elements.
  Quantized Codes(int64_t elements, int bits);

  // Keeps the tensor's values as they are after the operations so far.
  void Keep(std::string name, ConstTensor tensor);
  // Ends the trial; the next one starts afresh.
  absl::StatusOr<std::vector<Result>> Finish();

 private:
  Trial(Ops& ops, DType dtype, Memory memory, int64_t bytes)
      : ops_(&ops), dtype_(dtype), memory_(std::move(memory)), bytes_(bytes) {}

  Tensor Take(DType dtype, Shape shape);
  Tensor Uploaded(DType dtype, Shape shape, const void* host);

  Ops* ops_;
  DType dtype_;
  Memory memory_;
  int64_t bytes_;
  int64_t used_bytes_ = 0;
  std::minstd_rand random_;
  std::vector<Result> results_;
  absl::Status failure_;
};

// Names the first element that differs from what `judge` gave by more than rounding explains.
absl::Status CompareResults(const std::vector<Trial::Result>& found,
                            const std::vector<Trial::Result>& wanted, DType dtype,
                            std::string_view judge);

}  // namespace stoker::kernels
