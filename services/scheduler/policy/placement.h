#pragma once

#include "services/scheduler/policy/resources.h"

// Which nodes take a job's replicas.

namespace stoker::scheduler {

struct Candidate {
  const v1::Node* node;
  Capacity whole;
  Capacity idle;  // What no replica holds.
  Capacity free;  // The same, less what is reserved.
};

// Some of a job's replicas on one node.
struct Seats {
  Candidate* candidate;
  Demand demand;
  int64_t replicas;
};

enum class Preference : uint8_t { kFullest, kEmptiest };

// Seats all of the job's replicas within the nodes' `capacity`, on as few nodes as it can, or
// returns nothing. `preference` goes by what is free, and picks among nodes that would do equally
// well.
std::vector<Seats> Seat(const JobEntry& entry, std::vector<Candidate>& nodes,
                        Capacity Candidate::*capacity, Preference preference);

}  // namespace stoker::scheduler
