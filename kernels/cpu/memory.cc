#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/out_of_memory.h"
#include "libs/base/arithmetic.h"
#include "libs/base/status.h"
#include "libs/base/units.h"

namespace stoker::kernels::cpu {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePage = 2 * kMiB;

uint16_t RoundToBf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if (std::isnan(x)) return (bits >> 16) | 0x40;  // Rounding could turn it into a number.
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace

absl::StatusOr<Memory> CpuOps::Allocate(int64_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, bytes) != 0) {
    return OutOfMemory(ErrorOf<absl::StatusCode::kResourceExhausted>()(
        "cannot allocate {} of memory", FormatBytes(bytes)));
  }
  // Products stride through memory and would miss the TLB often. It is only advice, so it may fail.
  if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return Memory(memory, [](void* block) { std::free(block); });
}

void CpuOps::Upload(Tensor to, const void* host) { Convert(to, {host, to.dtype, to.shape}); }

void CpuOps::Download(void* host, ConstTensor from) {
  Convert({host, from.dtype, from.shape}, from);
}

absl::Status CpuOps::ReadBehind(void* host, ConstTensor from) {
  std::memcpy(host, from.data, from.bytes());
  return absl::OkStatus();
}

void CpuOps::Zero(Tensor x) {
  pool_.ForRows(x.elements(), 1, [&](int64_t begin, int64_t end) {
    const Tensor part = x.View({end - begin}, begin);
    std::memset(part.data, 0, part.bytes());
  });
}

void CpuOps::Convert(Tensor y, ConstTensor x) {
  pool_.ForRows(x.elements(), 1, [&](int64_t begin, int64_t end) {
    ConvertHere(y.View({end - begin}, begin), x.View({end - begin}, begin));
  });
}

void CpuOps::ConvertHere(Tensor y, ConstTensor x) {
  if (y.dtype == x.dtype) {
    std::memmove(y.data, x.data, x.bytes());
  } else if (y.dtype == DType::kBF16) {
    std::transform(x.as<float>(), x.as<float>() + x.elements(), y.as<uint16_t>(), RoundToBf16);
  } else {
    std::transform(x.as<uint16_t>(), x.as<uint16_t>() + x.elements(), y.as<float>(), WidenBf16);
  }
}

}  // namespace stoker::kernels::cpu
