#include "kernels/cuda/instructions.cuh"

#include <cstring>
#include <utility>
#include <vector>

#include "tests/kernels/cuda/emulator/memory.h"
#include "tests/kernels/cuda/emulator/threads.h"

namespace stoker::emulator {
namespace {

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

std::vector<Copy>& CopiesOfThisThread() {
  static auto& of_thread = *new std::array<std::vector<Copy>, 1024>;
  return of_thread.at(threadIdx.x);
}

void TrapUnlessAligned(const void* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) __builtin_trap();
}

float DotOfPairs(uint32_t a, uint32_t b) {
  return __uint_as_float(a << 16) * __uint_as_float(b << 16) +
         __uint_as_float(a & 0xffff0000) * __uint_as_float(b & 0xffff0000);
}

}  // namespace

// The destination is spoilt at once and written at the last moment.
void StartCopy(void* shared, const void* from, int bytes) {
  TrapUnlessAligned(shared, bytes);
  TrapUnlessAligned(from, bytes);
  Poison({static_cast<std::byte*>(shared), static_cast<size_t>(bytes)});
  CopiesOfThisThread().push_back({shared, from, bytes});
}

void LoadMatrices(uint32_t (&pairs)[4], const void* row, bool transposed) {
  TrapUnlessAligned(row, 16);
  Registers own = {};
  std::memcpy(own.data(), row, 16);
  const auto& rows = ExchangeInWarp(own, __LINE__);
  const unsigned across = threadIdx.x % 4;
  const unsigned down = threadIdx.x % kLanes / 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](unsigned i, unsigned j) {
      if (transposed) std::swap(i, j);
      return rows[8 * matrix + i][j / 2] >> (j % 2 * 16) & 0xffff;
    };
    pairs[matrix] = at(down, 2 * across) | at(down, 2 * across + 1) << 16;
  }
}

}  // namespace stoker::emulator

namespace stoker::kernels::cuda {

void AwaitCopies() {
  for (const auto& [to, from, bytes] : std::exchange(emulator::CopiesOfThisThread(), {})) {
    from == nullptr ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
  }
}

void MultiplyMatrices(float (&sums)[8], const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  const auto& lanes =
      emulator::ExchangeInWarp({a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}, __LINE__);
  for (unsigned i = 0; i < 8; ++i) {
    const unsigned row = threadIdx.x % emulator::kLanes / 4 + i / 2 % 2 * 8;
    const unsigned column = threadIdx.x % 4 * 2 + i % 2 + i / 4 * 8;
    for (unsigned pair = 0; pair < 8; ++pair) {
      sums[i] +=
          emulator::DotOfPairs(lanes[row % 8 * 4 + pair % 4][row / 8 + pair / 4 * 2],
                               lanes[column % 8 * 4 + pair % 4][4 + column / 8 * 2 + pair / 4]);
    }
  }
}

}  // namespace stoker::kernels::cuda
