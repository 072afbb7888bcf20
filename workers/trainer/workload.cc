#include "workers/trainer/workload.h"

#include <sstream>

#include "kernels/cpu/cpu.h"
#include "libs/base/command_line.h"
#include "libs/base/status.h"
#include "libs/base/text.h"
#include "libs/base/units.h"
#include "libs/plan/advice.h"
#include "libs/plan/timing.h"
#include "stoker/v1/job_spec.pb.h"
#include "workers/trainer/report.h"

namespace stoker::trainer {
namespace {

using plan::Element;

// What a rank has to work with.
struct Means {
  kernels::DeviceInfo device;
  int64_t host_bytes = 0;
  int threads = 1;
  int out_of_memory_count = 0;
};

absl::StatusOr<Means> OwnMeans(const v1::JobSpec& job, const kernels::DeviceInfo& device,
                               LocalRank local) {
  ASSIGN_OR_RETURN(const MemoryAdvice advice, ReadMemoryAdvice());
  ASSIGN_OR_RETURN(const int threads, ConfiguredThreads(job.resources().cpus(), local));
  const auto or_any = [](int64_t bytes) { return bytes > 0 ? bytes : plan::kMostBytes; };
  const int64_t free_on_host = or_any(kernels::AvailableHostBytes() / local.size);
  Means means{.device = device,
              .host_bytes = std::min(free_on_host, or_any(advice.host_bytes)),
              .threads = threads,
              .out_of_memory_count = advice.out_of_memory_count};
  means.device.free_bytes = device.is_gpu ? or_any(device.free_bytes) : free_on_host;
  return means;
}

// What every rank can do. They all get the same answer.
absl::StatusOr<Means> LeastMeans(kernels::Group& group, const Means& own) {
  const auto& [name, is_gpu, has_bf16, free_bytes] = own.device;
  ASSIGN_OR_RETURN(
      const std::vector<std::string> all,
      group.Gather(fmt::format("{:d} {:d} {} {} {} {} {}", is_gpu, has_bf16, free_bytes,
                               own.host_bytes, own.threads, own.out_of_memory_count, name)));
  Means least = own;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    Means other;
    kernels::DeviceInfo& device = other.device;
    std::istringstream fields(all[rank]);
    fields >> device.is_gpu >> device.has_bf16 >> device.free_bytes >> other.host_bytes >>
        other.threads >> other.out_of_memory_count >> std::ws;
    std::getline(fields, device.name);
    if (device.is_gpu != is_gpu) {
      return Refused(
          "rank {} computes on {}, and rank {} on {}\n"
          "hint: give every rank a GPU, or set STOKER_DEVICE=cpu",
          group.self().rank, own.device.name, rank, device.name);
    }
    if (rank == 0) least = other;
    if (least.device.has_bf16 && !device.has_bf16) least.device.name = device.name;
    least.device.has_bf16 &= device.has_bf16;
    least.device.free_bytes = std::min(least.device.free_bytes, device.free_bytes);
    least.host_bytes = std::min(least.host_bytes, other.host_bytes);
    least.threads = std::max(least.threads, other.threads);  // Each takes memory.
    least.out_of_memory_count = std::max(least.out_of_memory_count, other.out_of_memory_count);
  }
  return least;
}

absl::StatusOr<Element> ChoosePrecision(v1::Precision asked, const kernels::DeviceInfo& device,
                                        const std::optional<Checkpoint>& resumed) {
  if (asked == v1::PRECISION_FP32) return Element::kF32;
  if (asked == v1::PRECISION_BF16 && !device.has_bf16) {
    return Refused(
        "`train.precision` is bf16, which {} does not have\n"
        "hint: set it to `auto` or `fp32`, or use a GPU of compute capability 8.0 or later",
        device.name);
  }
  if (!device.has_bf16) return Element::kF32;
  return asked != v1::PRECISION_BF16 && resumed ? resumed->manifest.precision : Element::kBF16;
}

// "tensor 2 × pipeline 1 × data 2, sharding all, recomputing".
std::string Describe(const plan::Layout& layout) {
  const bool shards = layout.shard != plan::Sharding::kNone;
  return fmt::format("{}{}{}{}",
                     layout.replicas() == layout.data
                         ? Count(layout.data, "replica")
                         : fmt::format("tensor {} × pipeline {} × data {}", layout.tensor,
                                       layout.pipeline, layout.data),
                     shards ? fmt::format(", sharding {}", NameOf(layout.shard)) : "",
                     layout.recompute ? ", recomputing" : "", layout.offload ? ", offloading" : "");
}

void NoteOtherRounding(const Manifest& earlier, const plan::Workload& workload) {
  plan::Layout alike = workload.layout;
  alike.recompute = earlier.layout.recompute;  // These two change no bit.
  alike.offload = earlier.layout.offload;
  if (alike == earlier.layout && workload.micro_batch_size == earlier.micro_batch_size &&
      workload.precision == earlier.precision) {
    return;
  }
  Log("note: the run had {} with micro-batches of {} in {}, so from here it rounds differently",
      Describe(earlier.layout), earlier.micro_batch_size, NameOfPrecision(earlier.precision));
}

absl::StatusOr<plan::Workload> ChooseWorkload(const v1::JobSpec& job, const Means& means,
                                              const std::optional<Checkpoint>& resumed) {
  const kernels::DeviceInfo& device = means.device;
  plan::Room room{.on_gpu = device.is_gpu,
                  .free_bytes = device.free_bytes,
                  .threads = means.threads,
                  .out_of_memory_count = means.out_of_memory_count,
                  .host_bytes = means.host_bytes};
  ASSIGN_OR_RETURN(room.precision, ChoosePrecision(job.train().precision(), device, resumed));
  const plan::Catalogue catalogue;
  if (const plan::Gpu* known = catalogue.Find(device.name)) room.gpu = *known;
  std::optional<plan::Earlier> earlier;
  if (resumed) earlier = {resumed->manifest.layout, resumed->manifest.micro_batch_size};

  const plan::Choice choice = plan::Chooser(job).Choose(room, earlier);
  if (room.out_of_memory_count > 0) {
    Log("note: the job has run out of memory {}, so this attempt takes the fastest layout that is "
        "smaller, if there is one",
        Count(room.out_of_memory_count, "time"));
  }
  if (resumed) NoteOtherRounding(resumed->manifest, choice.workload);
  // Only the arena counts here: it is exact, and no job fails on an estimate.
  if (choice.footprint.arena_bytes <= device.free_bytes) return choice.workload;
  return absl::ResourceExhaustedError(fmt::format(
      "the job needs {} of memory ({}), and {} has {} free\nhint: {}",
      FormatBytes(choice.footprint.memory.total()), plan::DescribeParts(choice.footprint.memory),
      device.name, FormatBytes(device.free_bytes),
      plan::DescribeRemedies(
          plan::FindRemedies(job, plan::UpTo(room, plan::kMaxReplicas, plan::kGpusOfANode)))));
}

void LogWorkload(const plan::Workload& workload, const kernels::DeviceInfo& device) {
  Log("device: {}, in {}", device.name, NameOfPrecision(workload.precision));
  if (!device.is_gpu && !GetEnv("CUDA_VISIBLE_DEVICES").empty()) {
    Log("note: the job was given a GPU, but computes on the CPU{}",
        GetEnv("STOKER_DEVICE") == "cpu" ? " because STOKER_DEVICE is cpu" : "");
  }
  const plan::Decoder& decoder = workload.decoder;
  Log("model: {} with {}", NameOf(decoder.family),
      Count(plan::ListWeights(decoder).count, "parameter"));
  if (const std::optional<plan::Lora>& lora = decoder.lora) {
    Log("lora: {} to train{}", Count(plan::ListParameters(decoder).count, "parameter"),
        lora->quantized() ? fmt::format(", on matrices frozen in {} bits", lora->base_bits) : "");
  }
  if (workload.layout != plan::Layout()) Log("layout: {}", Describe(workload.layout));
  Log("memory: about {}{}, with {} of {} in each pass",
      FormatBytes(plan::FootprintOf(workload).memory.total()),
      workload.layout.replicas() > 1 ? " a replica" : "", WithCommas(workload.micro_batch_size),
      Count(workload.batch_size, "sequence"));
}

}  // namespace

absl::StatusOr<plan::Workload> SettleWorkload(const v1::JobSpec& job, kernels::Group& group,
                                              const kernels::DeviceInfo& device, LocalRank local,
                                              const std::optional<Checkpoint>& resumed) {
  ASSIGN_OR_RETURN(const Means own, OwnMeans(job, device, local));
  ASSIGN_OR_RETURN(const Means least, LeastMeans(group, own));
  ASSIGN_OR_RETURN(const plan::Workload workload, ChooseWorkload(job, least, resumed));
  LogWorkload(workload, device);
  if (job.train().batch_size() < workload.layout.data) {
    Log("warning: `train.batch_size` is {}, so some of the {} replicas have nothing to train on",
        job.train().batch_size(), job.replicas());
  }
  return workload;
}

}  // namespace stoker::trainer
