#include "libs/plan/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "libs/base/status.h"
#include "libs/base/units.h"
#include "stoker/v1/job_spec.pb.h"

namespace stoker::plan {
namespace {

constexpr int kShortestSequence = 64;

// A job at its fewest replicas, and the words that have changed it.
class Draft {
 public:
  explicit Draft(const v1::JobSpec& submitted)
      : job_(submitted), most_replicas_(submitted.replicas()) {
    if (job_.has_min_replicas()) job_.set_replicas(job_.min_replicas());
    is_elastic_ = job_.replicas() < most_replicas_;
  }

  const v1::JobSpec& job() const { return job_; }
  const std::vector<std::string>& sets() const { return sets_; }

  // For the caller to make the same change.
  v1::JobSpec& Set(const std::string& path, const auto& value) {
    sets_.push_back(fmt::format("{}={}", path, value));
    return job_;
  }
  v1::TrainSpec& SetInTrain(const std::string& path, const auto& value) {
    return *Set("train." + path, value).mutable_train();
  }

  void SetReplicas(int replicas) {
    const bool is_whole = most_replicas_ % ReplicasOfACopy(job_.train()) == 0;
    if (replicas > most_replicas_ || !is_whole) Set("replicas", replicas);
    if (is_elastic_ && replicas != job_.replicas()) Set("min_replicas", replicas);
    job_.set_replicas(replicas);
  }

 private:
  v1::JobSpec job_;
  int most_replicas_;
  bool is_elastic_;
  std::vector<std::string> sets_;
};

// Each leaves to the planner a setting that the job has fixed.
using Freeing = void (*)(Draft&);

std::vector<Freeing> FreeingsOf(const v1::JobSpec& job) {
  const v1::TrainSpec& train = job.train();
  std::vector<Freeing> all;
  if (train.micro_batch_size() > 1) {
    all.push_back(
        [](Draft& d) { d.SetInTrain("micro_batch_size", "auto").clear_micro_batch_size(); });
  }
  if (train.has_recompute()) {
    all.push_back([](Draft& d) { d.SetInTrain("recompute", "auto").clear_recompute(); });
  }
  if (train.parallel().shard() != v1::SHARDING_UNSPECIFIED) {
    all.push_back(
        [](Draft& d) { d.SetInTrain("parallel.shard", "auto").mutable_parallel()->clear_shard(); });
  }
  if (train.has_offload()) {
    all.push_back([](Draft& d) { d.SetInTrain("offload", "auto").clear_offload(); });
  }
  if (train.precision() == v1::PRECISION_FP32) {
    all.push_back([](Draft& d) { d.SetInTrain("precision", "auto").clear_precision(); });
  }
  return all;
}

class Adviser {
 public:
  Adviser(const v1::JobSpec& job, const RoomFor& room_for)
      : submitted_(job), room_for_(room_for), decoder_(DescribeDecoder(job.train())) {}

  std::vector<Remedy> Advise() {
    FreeSettings();
    RaiseLimit();
    AddCopies();
    DivideFurther();
    ShortenSequences();
    Adapt();
    return remedies_;
  }

 private:
  std::optional<Room> RoomOf(const Draft& draft) const {
    const v1::JobSpec& job = draft.job();
    if (job.replicas() > kMaxReplicas) return std::nullopt;
    const v1::ParallelSpec& parallel = job.train().parallel();
    if (!CheckDivisible(DescribeDecoder(job.train()), std::max(1, parallel.tensor()),
                        parallel.pipeline())
             .ok()) {
      return std::nullopt;
    }
    std::optional<Room> room = room_for_(job);
    if (room && room->on_gpu && submitted_.job().train().precision() != job.train().precision()) {
      room->precision = RoomOn(room->gpu, job).precision;
    }
    return room;
  }

  std::optional<Remedy> Plan(const Draft& draft) const {
    const std::optional<Room> room = RoomOf(draft);
    if (!room) return std::nullopt;
    Chooser chooser(draft.job());
    if (std::isinf(chooser.LeastSeconds(*room))) return std::nullopt;
    const Choice choice = chooser.Smallest(*room);
    if (!choice.fits) return std::nullopt;
    return Remedy{draft.sets(), choice.footprint.memory.total()};
  }

  // With no more of the fixed settings freed than it takes.
  std::optional<Remedy> PlanFreely(const Draft& draft) const {
    std::vector<Freeing> freeings = FreeingsOf(draft.job());
    const auto plan_with = [&](const std::vector<Freeing>& some) {
      Draft freed = draft;
      for (const Freeing free : some) free(freed);
      return Plan(freed);
    };
    std::optional<Remedy> remedy = plan_with(freeings);
    for (size_t i = freeings.size(); remedy && i-- > 0;) {
      std::vector<Freeing> fewer = freeings;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
      if (std::optional<Remedy> simpler = plan_with(fewer)) {
        remedy = std::move(simpler);
        freeings = std::move(fewer);
      }
    }
    return remedy;
  }

  // Once freeing a setting is enough, other changes are offered only where they do without that.
  bool Offer(const Draft& draft) {
    const std::optional<Remedy> remedy = is_freeing_enough_ ? Plan(draft) : PlanFreely(draft);
    if (remedy) remedies_.push_back(*remedy);
    return remedy.has_value();
  }

  void FreeSettings() {
    is_freeing_enough_ = !FreeingsOf(submitted_.job()).empty() && Offer(submitted_);
  }

  void RaiseLimit() {
    if (!submitted_.job().resources().has_memory_bytes()) return;
    v1::JobSpec unlimited = submitted_.job();
    unlimited.mutable_resources()->clear_memory_bytes();
    const std::optional<Room> room = room_for_(unlimited);
    if (!room) return;
    Chooser chooser(unlimited);
    const int64_t needed = std::min(chooser.Smallest(*room).footprint.host_bytes,
                                    chooser.Choose(*room).footprint.host_bytes);
    const int64_t unit = needed > 10 * kGiB ? kGiB : 16 * kMiB;
    const int64_t limit = CeilDiv(needed, unit) * unit;
    Draft draft = submitted_;
    draft.Set("resources.memory", SpellBytes(limit)).mutable_resources()->set_memory_bytes(limit);
    if (const std::optional<Remedy> remedy = Plan(draft)) remedies_.push_back(*remedy);
  }

  // Copies beyond one for each sequence of the batch would only hold weights.
  void AddCopies() {
    const v1::JobSpec& job = submitted_.job();
    const int copy = ReplicasOfACopy(job.train());
    for (int copies = job.replicas() / copy * 2;
         copies <= std::min(job.train().batch_size(), kMaxReplicas); copies *= 2) {
      Draft draft = submitted_;
      draft.SetReplicas(copies * copy);
      if (Offer(draft)) return;
    }
  }

  // Into the fewest parts that fit, by tensor rather than by pipeline.
  void DivideFurther() {
    const v1::JobSpec& job = submitted_.job();
    const int peers = std::max(1, job.train().parallel().tensor());
    const int stages = std::max(1, job.train().parallel().pipeline());
    for (int factor = 2; peers * stages * factor <= kMaxReplicas; factor *= 2) {
      for (int wider = std::min(factor, kGpusOfANode); wider >= 1; wider /= 2) {
        Draft draft = submitted_;
        if (const int tensor = peers * wider; tensor > peers) {
          draft.SetInTrain("parallel.tensor", tensor).mutable_parallel()->set_tensor(tensor);
        }
        if (const int pipeline = stages * factor / wider; pipeline > stages) {
          draft.SetInTrain("parallel.pipeline", pipeline)
              .mutable_parallel()
              ->set_pipeline(pipeline);
        }
        const int copy = peers * stages * factor;
        draft.SetReplicas(static_cast<int>(CeilDiv(job.replicas(), copy)) * copy);
        if (Offer(draft)) return;
        // A pipeline with fewer peers holds no less, so it is tried only where these cannot be.
        if (RoomOf(draft)) break;
      }
    }
  }

  void ShortenSequences() {
    const auto shortened = [&](int length) {
      Draft draft = submitted_;
      draft.SetInTrain("sequence_length", length).set_sequence_length(length);
      return draft;
    };
    if (!PlanFreely(shortened(kShortestSequence))) return;
    for (int length = submitted_.job().train().sequence_length(); length > kShortestSequence;) {
      length = std::max(length / 2, kShortestSequence);
      if (Offer(shortened(length))) return;
    }
  }

  void Adapt() {
    if (submitted_.job().train().model().from().empty()) return;
    for (const int bits : {16, 8, 4}) {
      if (decoder_.lora && bits >= decoder_.lora->base_bits) continue;
      Draft draft = submitted_;
      v1::LoraSpec& lora = *(bits == 16 ? draft.SetInTrain("lora.rank", 8)
                                        : draft.SetInTrain("lora.base_bits", bits))
                                .mutable_lora();
      lora.set_base_bits(bits);
      if (!decoder_.lora) {
        lora.set_rank(8);
        lora.add_targets("all");
      }
      if (Offer(draft)) return;
    }
  }

  Draft submitted_;
  const RoomFor& room_for_;
  Decoder decoder_;
  bool is_freeing_enough_ = false;
  std::vector<Remedy> remedies_;
};

}  // namespace

RoomFor UpTo(const Room& room, int most_replicas, int most_peers) {
  return [=](const v1::JobSpec& job) -> std::optional<Room> {
    if (job.replicas() > most_replicas || job.train().parallel().tensor() > most_peers) return {};
    return room;
  };
}

std::vector<Remedy> FindRemedies(const v1::JobSpec& job, const RoomFor& room_for) {
  return Adviser(job, room_for).Advise();
}

std::string DescribeParts(const MemoryByPart& memory) {
  return fmt::format("weights {}, gradients {}, optimizer {}, activations {}, overhead {}",
                     FormatBytes(memory.weights), FormatBytes(memory.gradients),
                     FormatBytes(memory.optimizer), FormatBytes(memory.activations),
                     FormatBytes(memory.overhead));
}

std::string DescribeRemedies(const std::vector<Remedy>& remedies) {
  if (remedies.empty()) return "no one change makes it fit: use a smaller model, or more memory";
  std::vector<std::string> ways;
  for (const Remedy& remedy : std::span(remedies).first(std::min<size_t>(3, remedies.size()))) {
    ways.push_back(fmt::format("`--set {}` ({})", fmt::join(remedy.sets, " --set "),
                               FormatBytes(remedy.bytes)));
  }
  return fmt::format("it fits with {}", fmt::join(ways, " or "));
}

absl::Status CheckFits(const v1::JobSpec& job, const Room& room, const std::string& owner,
                       const RoomFor& room_for) {
  const Draft fewest(job);
  const Choice smallest = Chooser(fewest.job()).Smallest(room);
  if (smallest.fits) return absl::OkStatus();
  const Footprint& needed = smallest.footprint;
  const bool is_alone = fewest.job().replicas() == 1;
  const std::string each =
      is_alone ? "" : fmt::format(" for each of {} replicas", fewest.job().replicas());
  const int64_t host = room.on_gpu ? room.host_bytes : std::min(room.host_bytes, room.free_bytes);
  const int64_t limit = job.resources().memory_bytes();
  // Where the host is short, `smallest` has spared the host and not the GPU.
  const bool lacks_host = needed.host_bytes > (limit > 0 ? std::min(limit, host) : host);
  const bool lacks_gpu = room.on_gpu && !lacks_host;
  const std::string shortfall =
      lacks_gpu ? fmt::format("{} on {} GPU, and {} has {}", FormatBytes(needed.device_bytes),
                              is_alone ? "one" : "each", owner, FormatBytes(room.free_bytes))
      : limit > 0 && limit < host
          ? fmt::format("{} of memory{}, and `resources.memory` limits it to {}",
                        FormatBytes(needed.host_bytes), each, FormatBytes(limit))
          : fmt::format("{} of {}memory{}, and {} has {}", FormatBytes(needed.host_bytes),
                        room.on_gpu ? "host " : "", each, owner, FormatBytes(host));
  const std::string parts = lacks_gpu || !room.on_gpu ? "\n  " + DescribeParts(needed.memory) : "";
  return Refused("the job needs {}{}\nhint: {}", shortfall, parts,
                 DescribeRemedies(FindRemedies(job, room_for)));
}

}  // namespace stoker::plan
