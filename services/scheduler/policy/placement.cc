#include "services/scheduler/policy/placement.h"

#include "libs/base/network.h"

namespace stoker::scheduler {
namespace {

// Replicas on different nodes must reach each other, and use the same library to do so.
auto KindOf(const Seats& seats) {
  const v1::Node& node = *seats.candidate->node;
  const bool has_real_gpu = seats.demand.gpus > 0 && !node.offer().gpus(0).declared();
  return std::pair(!has_real_gpu, Address{.host = node.address()}.IsLoopback());
}

bool IsPreferred(const Seats& a, const Seats& b, Preference preference) {
  const auto room = [](const Seats& seats) {
    const Capacity& free = seats.candidate->free;
    return std::tuple(free.gpus.size(), free.cpus, free.memory_bytes);
  };
  return preference == Preference::kFullest ? room(a) < room(b) : room(b) < room(a);
}

// Fills the nodes that hold the most, until one can take all that is left.
std::vector<Seats> Fill(std::vector<Seats> offers, int64_t wanted, Preference preference) {
  std::vector<Seats> taken;
  while (wanted > 0) {
    const auto best = std::ranges::min_element(offers, [&](const Seats& a, const Seats& b) {
      const int64_t surplus = std::min(a.replicas, wanted) - std::min(b.replicas, wanted);
      return surplus != 0 ? surplus > 0 : IsPreferred(a, b, preference);
    });
    taken.push_back({best->candidate, best->demand, std::min(best->replicas, wanted)});
    wanted -= taken.back().replicas;
    offers.erase(best);
  }
  return taken;
}

std::vector<Seats> SeatAvoiding(const std::multiset<std::string>& avoided, const JobEntry& entry,
                                std::vector<Candidate>& nodes, Capacity Candidate::*capacity,
                                Preference preference) {
  const int64_t wanted = entry.job.spec().replicas();
  std::vector<Seats> offers;
  bool fits_on_one = false;
  for (Candidate& candidate : nodes) {
    if (avoided.contains(candidate.node->name())) continue;
    const Demand demand = DemandOn(entry, candidate.node->offer());
    const int64_t room = HowManyFit(demand, candidate.*capacity);
    if (room > 0) offers.push_back({&candidate, demand, room});
    fits_on_one |= room >= wanted;
  }
  if (fits_on_one) return Fill(std::move(offers), wanted, preference);

  std::map<std::pair<bool, bool>, std::vector<Seats>> by_kind;
  for (const Seats& offer : offers) by_kind[KindOf(offer)].push_back(offer);
  for (auto& [kind, alike] : by_kind) {
    int64_t room = 0;
    for (const Seats& offer : alike) room += offer.replicas;
    if (room >= wanted) return Fill(std::move(alike), wanted, preference);
  }
  return {};
}

}  // namespace

std::vector<Seats> Seat(const JobEntry& entry, std::vector<Candidate>& nodes,
                        Capacity Candidate::*capacity, Preference preference) {
  std::vector<Seats> seats = SeatAvoiding(entry.avoided_nodes, entry, nodes, capacity, preference);
  if (!seats.empty() || entry.avoided_nodes.empty()) return seats;
  return SeatAvoiding({}, entry, nodes, capacity, preference);
}

}  // namespace stoker::scheduler
