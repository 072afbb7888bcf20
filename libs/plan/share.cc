#include "libs/plan/share.h"

#include <algorithm>

namespace stoker::plan {
namespace {

// How many of the parameter's rows end at or before that place in the flat vector.
int64_t RowsBefore(const Parameter& parameter, int64_t place) {
  return std::clamp<int64_t>((place - parameter.offset) / parameter.width(), 0, parameter.shape[0]);
}

int64_t StartOfShare(const ParameterTable& table, int rank, int ranks) {
  const auto even = static_cast<int64_t>(__int128{table.elements} * rank / ranks);
  const Parameter& cut =
      *(std::ranges::upper_bound(table.parameters, even, {}, &Parameter::offset) - 1);
  if (even >= cut.offset + cut.elements()) return even;
  return cut.offset + RowsBefore(cut, even) * cut.width();
}

}  // namespace

Share ShareOf(const ParameterTable& table, int rank, int ranks) {
  const int64_t first = StartOfShare(table, rank, ranks);
  return {first, StartOfShare(table, rank + 1, ranks) - first};
}

int64_t LargestShare(const ParameterTable& table, int ranks) {
  int64_t largest = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    largest = std::max(largest, ShareOf(table, rank, ranks).elements);
  }
  return largest;
}

std::vector<Rows> RowsIn(const ParameterTable& table, Share share) {
  std::vector<Rows> all;
  for (const Parameter& whole : table.parameters) {
    const int64_t first = RowsBefore(whole, share.first);
    const int64_t end = RowsBefore(whole, share.first + share.elements);
    if (first == end) continue;
    Parameter& part = all.emplace_back(Rows{whole, first}).part;
    part.shape[0] = end - first;
    part.offset += first * whole.width() - share.first;
  }
  return all;
}

}  // namespace stoker::plan
