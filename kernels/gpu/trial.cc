#include "kernels/gpu/trial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

constexpr int64_t kAlignment = 256;
constexpr uint32_t kBitsOfBf16 = 0xffff0000;
// Of an output's largest element. In bf16 one rounding is up to 0.004, and results pass through
// several; a wrong index or a race is off by about 1.
constexpr double kFp32Tolerance = 1e-4;
constexpr double kBf16Tolerance = 0.03;

}  // namespace

absl::StatusOr<Trial> Trial::Create(Ops& ops, DType dtype, int64_t bytes) {
  ASSIGN_OR_RETURN(Memory memory, ops.Allocate(bytes));
  return Trial(ops, dtype, std::move(memory), bytes);
}

Tensor Trial::Take(DType dtype, Shape shape) {
  const Tensor tensor = {static_cast<std::byte*>(memory_.get()) + used_bytes_, dtype, shape};
  used_bytes_ += (tensor.bytes() + kAlignment - 1) / kAlignment * kAlignment;
  if (used_bytes_ > bytes_) throw std::length_error("a trial's operands exceed its memory");
  return tensor;
}

Tensor Trial::Uploaded(DType dtype, Shape shape, const void* host) {
  const Tensor tensor = Take(dtype, shape);
  ops_->Upload(tensor, host);
  failure_.Update(ops_->Synchronize());
  return tensor;
}

Tensor Trial::Fp32(Shape shape, float low, float high) {
  std::uniform_real_distribution<float> draw(low, high);
  std::vector<uint32_t> bits(shape.elements());
  for (uint32_t& value : bits) value = std::bit_cast<uint32_t>(draw(random_)) & kBitsOfBf16;
  return Uploaded(DType::kF32, shape, bits.data());
}

Tensor Trial::Values(Shape shape, float low, float high) {
  const Tensor values = Take(dtype_, shape);
  ops_->Convert(values, Fp32(shape, low, high));
  return values;
}

Tensor Trial::Integers(Shape shape, int32_t first, int32_t last) {
  std::uniform_int_distribution<int32_t> draw(first, last);
  std::vector<int32_t> values(shape.elements());
  for (int32_t& value : values) value = draw(random_);
  return Uploaded(DType::kI32, shape, values.data());
}

Tensor Trial::Positions(Shape shape, double share_of_starts) {
  std::bernoulli_distribution starts_record(share_of_starts);
  std::vector<int32_t> values(shape.elements());
  for (int64_t n = 0; n < shape.elements(); ++n) {
    values[n] = n % shape[1] == 0 || starts_record(random_) ? 0 : values[n - 1] + 1;
  }
  return Uploaded(DType::kI32, shape, values.data());
}

Quantized Trial::Codes(int64_t elements, int bits) {
  const int64_t blocks = (elements + kQuantizedBlock - 1) / kQuantizedBlock;
  std::vector<uint8_t> bytes(blocks * kQuantizedBlock * bits / 8);
  for (uint8_t& byte : bytes) byte = random_();
  return {Uploaded(DType::kU8, {std::ssize(bytes)}, bytes.data()), Fp32({blocks}, 0, 1), bits};
}

void Trial::Keep(std::string name, ConstTensor tensor) {
  const Tensor widened = Take(DType::kF32, tensor.shape);
  ops_->Convert(widened, tensor);
  failure_.Update(ops_->Synchronize());
  results_.push_back({std::move(name), std::vector<float>(tensor.elements())});
  failure_.Update(ops_->ReadBehind(results_.back().values.data(), widened));
}

absl::StatusOr<std::vector<Trial::Result>> Trial::Finish() {
  used_bytes_ = 0;
  random_.seed();
  std::vector<Result> results = std::exchange(results_, {});
  failure_.Update(ops_->Synchronize());
  RETURN_IF_ERROR(std::exchange(failure_, absl::OkStatus()));
  return results;
}

absl::Status CompareResults(const std::vector<Trial::Result>& found,
                            const std::vector<Trial::Result>& wanted, DType dtype,
                            std::string_view judge) {
  for (size_t result = 0; result < wanted.size(); ++result) {
    const std::vector<float>& ours = found[result].values;
    const std::vector<float>& theirs = wanted[result].values;
    double largest = 0;
    for (const double value : theirs) largest = std::max(largest, std::abs(value));
    const double allowed = largest * (dtype == DType::kBF16 ? kBf16Tolerance : kFp32Tolerance);
    for (size_t i = 0; i < theirs.size(); ++i) {
      if (std::abs(ours[i] - theirs[i]) <= allowed) continue;
      return Internal(
          "element {} of {} in {} is {}, and {} gives {}\n"
          "hint: `scripts/gpu-check` tests each kernel on this GPU",
          i, found[result].name, dtype == DType::kBF16 ? "bf16" : "fp32", ours[i], judge,
          theirs[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace stoker::kernels
