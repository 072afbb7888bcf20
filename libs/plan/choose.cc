#include "libs/plan/choose.h"

#include <algorithm>
#include <limits>

#include "stoker/v1/job_spec.pb.h"

namespace stoker::plan {
namespace {

// Of the buffers that a device failed to hold, the most that the next attempt takes.
constexpr double kAfterOutOfMemory = 0.9;

// Past this many tokens in a pass, the matrix products get no faster.
int64_t MostUsefulTokens(bool on_gpu) { return on_gpu ? 65536 : 4096; }

int DegreeOf(int32_t asked) { return std::clamp(asked, 1, kMaxReplicas); }

// Counts only the blocks' matrices, to rule out at a glance what a footprint is slow to.
double FewerBytesThan(const Workload& workload) {
  const Decoder& model = workload.decoder;
  const Layout& layout = workload.layout;
  const double weights = 1.0 * model.layers * model.hidden_size / layout.tensor / layout.pipeline *
                         model.matrices_width();
  if (model.lora) return weights * model.lora->base_bits / 8;
  const double both = SizeOf(workload.precision) + 4.0;
  const double state = layout.offload ? 0 : 8;
  return weights * (both / (layout.shard == Sharding::kAll ? layout.data : 1) +
                    state / (layout.shard == Sharding::kNone ? 1 : layout.data));
}

template <typename T>
std::vector<T> AskedOr(const std::optional<T>& asked, const std::vector<T>& open) {
  return asked ? std::vector{*asked} : open;
}

}  // namespace

int ReplicasOfACopy(const v1::TrainSpec& train) {
  return DegreeOf(train.parallel().tensor()) * DegreeOf(train.parallel().pipeline());
}

Room RoomOn(const Gpu& gpu, const v1::JobSpec& job) {
  const v1::Precision asked = job.train().precision();
  const bool is_bf16 =
      asked == v1::PRECISION_BF16 || (asked != v1::PRECISION_FP32 && gpu.bf16_flops > 0);
  return {.on_gpu = true,
          .precision = is_bf16 ? Element::kBF16 : Element::kF32,
          .free_bytes = gpu.memory_bytes,
          .gpu = gpu};
}

Workload ChooseWorkload(const v1::JobSpec& job, const Room& room,
                        const std::optional<Earlier>& earlier) {
  return Chooser(job).Choose(room, earlier).workload;
}

struct Chooser::Limits {
  int64_t device = 0;
  int64_t host = 0;
  int64_t arena = kMostBytes;
  Speeds speeds;
};

Chooser::Chooser(const v1::JobSpec& job)
    : memory_limit_(job.resources().has_memory_bytes() ? job.resources().memory_bytes()
                                                       : kMostBytes) {
  const v1::TrainSpec& train = job.train();
  const Layout layout{.tensor = DegreeOf(train.parallel().tensor()),
                      .pipeline = DegreeOf(train.parallel().pipeline()),
                      .data = std::max(1, job.replicas() / ReplicasOfACopy(train))};
  const int64_t sequences = CeilDiv(train.batch_size(), layout.data);
  asked_ = {.decoder = DescribeDecoder(train),
            .layout = layout,
            .sequence_length = train.sequence_length(),
            .batch_size = sequences,
            .micro_batch_size = std::min<int64_t>(train.micro_batch_size(), sequences),
            .has_tokenizer = train.data().tokenizer() != "bytes"};
  if (layout.data == 1) {
    shard_ = Sharding::kNone;
  } else if (train.parallel().shard() != v1::SHARDING_UNSPECIFIED) {
    shard_ = static_cast<Sharding>(train.parallel().shard() - v1::SHARDING_NONE);
  }
  if (train.has_recompute()) recompute_ = train.recompute();
  if (train.has_offload()) offload_ = train.offload();
}

Chooser::Limits Chooser::LimitsOf(const Room& room) const {
  const int64_t host = std::min(memory_limit_, room.host_bytes);
  const int64_t device = room.on_gpu ? room.free_bytes : std::min(room.free_bytes, host);
  return {.device = device, .host = room.on_gpu ? host : device, .speeds = room.speeds()};
}

// The plainest first.
std::vector<Workload> Chooser::Candidates(const Room& room) const {
  Workload workload = asked_;
  workload.precision = room.precision;
  workload.on_gpu = room.on_gpu;
  workload.threads = room.threads;
  std::vector<Workload> all;
  for (const bool offload :
       AskedOr(offload_, room.on_gpu ? std::vector{false, true} : std::vector{false})) {
    for (const bool recompute : AskedOr(recompute_, {false, true})) {
      for (const Sharding shard :
           AskedOr(shard_, {Sharding::kNone, Sharding::kOptimizer, Sharding::kAll})) {
        workload.layout.shard = shard;
        workload.layout.recompute = recompute;
        workload.layout.offload = offload;
        all.push_back(workload);
      }
    }
  }
  return all;
}

// Each is larger and faster than the one before, and splits the batch as evenly as can be. Only a
// pipeline gains from more passes.
std::vector<int64_t> Chooser::MicroBatches(Workload workload, const Speeds& speeds) const {
  if (asked_.micro_batch_size > 0) return {asked_.micro_batch_size};
  const int64_t most =
      std::max<int64_t>(1, MostUsefulTokens(workload.on_gpu) / workload.sequence_length);
  std::vector<int64_t> sizes;
  double fastest = 0;
  for (int64_t& size = workload.micro_batch_size = 1; size <= most;
       size = CeilDiv(workload.batch_size, workload.passes() - 1)) {
    const double seconds = workload.layout.pipeline > 1 ? TimeOfAStep(workload, speeds).total() : 0;
    if (sizes.empty() || seconds <= fastest) {
      sizes.push_back(size);
      fastest = seconds;
    }
    if (workload.passes() == 1) break;
  }
  return sizes;
}

Choice Chooser::Try(Workload workload, int64_t micro_batch_size, const Limits& limits) {
  workload.micro_batch_size = micro_batch_size;
  std::vector<Holding>& fullest = fullest_.at(static_cast<size_t>(workload.layout.shard));
  if (fullest.empty()) fullest = FullestHoldings(workload.decoder, workload.layout);
  const Footprint footprint = FootprintOf(workload, fullest);
  return {.workload = workload,
          .footprint = footprint,
          .fits = footprint.memory.total() <= limits.device &&
                  footprint.host_bytes <= limits.host && footprint.arena_bytes <= limits.arena,
          .seconds = TimeOfAStep(workload, limits.speeds).total()};
}

// With the largest micro-batch that fits.
std::optional<Choice> Chooser::Largest(const Workload& candidate, std::span<const int64_t> sizes,
                                       const Limits& limits) {
  const auto fits = [&](int64_t size) { return Try(candidate, size, limits).fits; };
  if (!fits(sizes.front())) return std::nullopt;
  const auto too_large = std::ranges::partition_point(sizes.subspan(1), fits);
  return Try(candidate, *(too_large - 1), limits);
}

std::optional<Choice> Chooser::Fastest(const Room& room, const Limits& limits) {
  const std::vector<Workload> candidates = Candidates(room);
  std::optional<Choice> best;
  const auto is_better = [&](double seconds) {
    return !best || seconds < kWorthAChange * best->seconds;
  };
  for (Workload candidate : candidates) {
    if (FewerBytesThan(candidate) > limits.device) continue;
    const std::vector<int64_t> sizes = MicroBatches(candidate, limits.speeds);
    candidate.micro_batch_size = sizes.back();
    if (!is_better(TimeOfAStep(candidate, limits.speeds).total())) continue;
    const std::optional<Choice> choice = Largest(candidate, sizes, limits);
    if (!choice || !is_better(choice->seconds)) continue;
    best = choice;
    // A job that gives up nothing to fit is left as plain as it was written.
    const bool is_plainest = candidate.layout == candidates.front().layout;
    if (is_plainest && best->workload.micro_batch_size == sizes.back()) break;
  }
  return best;
}

std::optional<Choice> Chooser::Fastest(const Room& room) { return Fastest(room, LimitsOf(room)); }

double Chooser::LeastSeconds(const Room& room) const {
  const Limits limits = LimitsOf(room);
  double least = std::numeric_limits<double>::infinity();
  for (Workload& candidate : Candidates(room)) {
    if (FewerBytesThan(candidate) > limits.device) continue;
    candidate.micro_batch_size = MicroBatches(candidate, limits.speeds).back();
    least = std::min(least, TimeOfAStep(candidate, limits.speeds).total());
  }
  return least;
}

// Of those that the host can hold, or else of those that ask about the least of it.
Choice Chooser::Smallest(const Room& room) {
  const Limits limits = LimitsOf(room);
  std::vector<Choice> all;
  for (const Workload& candidate : Candidates(room)) {
    all.push_back(Try(candidate, std::max<int64_t>(1, asked_.micro_batch_size), limits));
  }
  const auto on_host = [](const Choice& choice) { return choice.footprint.host_bytes; };
  const int64_t least = on_host(std::ranges::min(all, {}, on_host));
  const int64_t allowed = least <= limits.host ? limits.host : least + least / 100;
  return std::ranges::min(all, {}, [&](const Choice& choice) {
    return std::pair(on_host(choice) > allowed, choice.footprint.memory.total());
  });
}

Choice Chooser::Choose(const Room& room, const std::optional<Earlier>& earlier) {
  Limits limits = LimitsOf(room);
  for (int time = 0; time < room.out_of_memory_count; ++time) {
    const std::optional<Choice> failed = Fastest(room, limits);
    if (!failed) break;
    limits.arena = static_cast<int64_t>(kAfterOutOfMemory * failed->footprint.arena_bytes);
  }
  if (earlier && earlier->micro_batch_size > 0) {
    const int64_t size = asked_.micro_batch_size > 0
                             ? asked_.micro_batch_size
                             : std::min(earlier->micro_batch_size, asked_.batch_size);
    for (const Workload& candidate : Candidates(room)) {
      if (candidate.layout != earlier->layout) continue;
      if (Choice same = Try(candidate, size, limits); same.fits) return same;
    }
  }
  const std::optional<Choice> fastest = Fastest(room, limits);
  // It may have been ruled out, and is still worth another try.
  return fastest ? *fastest : Smallest(room);
}

}  // namespace stoker::plan
