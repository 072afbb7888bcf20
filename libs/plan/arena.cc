#include "libs/plan/arena.h"

#include <algorithm>
#include <bit>

namespace stoker::plan {

int64_t Cursor::Take(Element element, std::initializer_list<int64_t> extents) {
  int64_t size = SizeOf(element);
  for (const int64_t extent : extents) {
    size = size > 0 && extent > kMostBytes / size ? kMostBytes : size * extent;
  }
  const int64_t offset = bytes_;
  bytes_ = std::min(kMostBytes, offset + CeilDiv(size, kAlignment) * kAlignment);
  return offset;
}

int64_t LogitRows(int64_t vocabulary, int64_t tokens, bool on_gpu) {
  // Each round of rows reads the head and rewrites its gradient, so a round should not be small.
  const uint64_t most_logits = on_gpu ? 1 << 28 : 1 << 25;
  const auto rows = static_cast<int64_t>(std::bit_floor(most_logits / vocabulary));
  return std::min(rows, tokens);
}

}  // namespace stoker::plan
