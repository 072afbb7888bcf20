#include "workers/trainer/calibrate.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <numeric>

#include "kernels/collectives/gang.h"
#include "libs/base/machine.h"
#include "libs/base/network.h"
#include "libs/base/status.h"
#include "libs/plan/timing.h"
#include "stoker/v1/plan.pb.h"
#include "workers/trainer/environment.h"
#include "workers/trainer/report.h"

namespace stoker::trainer {
namespace {

using kernels::DType;
using kernels::Shape;
using kernels::Tensor;

constexpr int kMostTimedAtOnce = 16;

struct CalibrateFlags {
  std::optional<int> replicas;
  std::optional<int> cpus;
  bool fp32 = false;
};

// Times a block's operations on one device, in the terms of plan::Speeds.
class Stopwatch {
 public:
  // The others of a `group` do the same meanwhile, as the replicas of a job would.
  Stopwatch(kernels::Ops& ops, kernels::Group& group, DType precision)
      : ops_(ops),
        group_(group),
        precision_(precision),
        element_(static_cast<double>(SizeOf(precision))),
        width_(ops.info().is_gpu ? 2048 : 768),
        rows_(ops.info().is_gpu ? 4096 : 512),
        length_(ops.info().is_gpu ? 1024 : 256) {}

  absl::StatusOr<v1::Calibration> Measure() {
    ASSIGN_OR_RETURN(memory_, ops_.Allocate(bytes()));
    ops_.Zero({memory_.get(), DType::kF32, {bytes() / 4}});
    ops_.TakeShortcuts({.dtype = precision_, .deterministic = false});
    TimeProducts();
    TimeAttention();
    TimeActivations();
    TimeUpdate();
    RETURN_IF_ERROR(TimeHostLink());
    if (group_.self().size > 1) RETURN_IF_ERROR(TimeLink());
    RETURN_IF_ERROR(failure_);
    return result_;
  }

 private:
  // Together they outgrow a cache, as a model's do.
  static constexpr int kMatrices = 8;

  int64_t matrix_elements() const { return 4 * width_ * width_; }
  int64_t bytes() const { return 4 * (2 * kMatrices * matrix_elements() + 32 * rows_ * width_); }

  // Each measurement starts over, in the same zeros.
  Tensor Take(DType type, Shape shape) {
    const Tensor taken = {static_cast<std::byte*>(memory_.get()) + used_, type, shape};
    used_ += CeilDiv(taken.bytes(), plan::kAlignment) * plan::kAlignment;
    return taken;
  }
  Tensor TakeRows(int64_t width) { return Take(precision_, {rows_, width}); }

  void WarmUp(absl::FunctionRef<void()> work) {
    Clock(1, work);
    failure_.Update(group_.Gather("").status());
  }

  // The mean: a step is long enough to meet every delay that a median would leave out.
  double Clock(int runs, absl::FunctionRef<void()> work) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) work();
    failure_.Update(ops_.Synchronize());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  }

  double SecondsOf(int runs, absl::FunctionRef<void()> work) {
    WarmUp(work);
    return Clock(runs, work);
  }

  // Few rows and many tell the time of the arithmetic from that of the weights' traffic.
  void TimeProducts() {
    used_ = 0;
    std::vector<std::pair<Tensor, Tensor>> matrices;
    for (int i = 0; i < kMatrices; ++i) {
      const Shape shape = i % 2 == 0 ? Shape{4 * width_, width_} : Shape{width_, 4 * width_};
      matrices.emplace_back(Take(precision_, shape), Take(DType::kF32, shape));
    }
    const std::array<Tensor, 3> activations = {TakeRows(4 * width_), TakeRows(4 * width_),
                                               TakeRows(4 * width_)};
    size_t next = 0;
    const auto multiply = [&](int64_t rows) {
      for (int i = 0; i < 2; ++i) {
        const auto& [weight, gradient] = matrices[next++ % kMatrices];
        const Tensor x = activations[0].View({rows, weight.shape[1]});
        const Tensor y = activations[1].View({rows, weight.shape[0]});
        ops_.Linear(y, x, {weight}, {});
        ops_.LinearBackward(activations[2].View(x.shape), {gradient}, y, x, {weight});
      }
    };
    // Seconds for each weight. They take turns, since a shared host's speed drifts.
    constexpr int kTurns = 8;
    const double weights = 2.0 * kTurns * matrix_elements();
    double few = 0;
    double many = 0;
    WarmUp([&] {
      multiply(rows_);
      multiply(rows_ / 8);
    });
    for (int turn = 0; turn < kTurns; ++turn) {
      few += Clock(1, [&] { multiply(rows_ / 8); }) / weights;
      many += Clock(1, [&] { multiply(rows_); }) / weights;
    }
    // Noise must not leave either of them nothing.
    const double traffic = std::clamp((8 * few - many) / 7, many / 100, many / 2);
    result_.set_products(6.0 * rows_ / (many - traffic));
    result_.set_weights((2 * element_ + 8) / traffic);
  }

  void TimeAttention() {
    used_ = 0;
    constexpr int kSize = 64;
    const int count = static_cast<int>(width_ / kSize);
    const int64_t sequences = rows_ / length_;
    const auto heads = [&](int64_t n) { return Take(precision_, {sequences, length_, n, kSize}); };
    const auto sums = [&] { return Take(DType::kF32, {sequences, count, length_}); };
    const Tensor qkv = heads(3L * count), d_qkv = heads(3L * count), y = heads(count);
    const Tensor log_sum_exp = sums(), scratch = sums();
    const double seconds = SecondsOf(7, [&] {
      ops_.Attention(y, log_sum_exp, qkv, {}, {count, count, kSize});
      ops_.AttentionBackward(d_qkv, scratch, y, y, log_sum_exp, qkv, {}, {count, count, kSize});
    });
    result_.set_attention(7.0 * rows_ * width_ * plan::KeysVisited(length_) / seconds);
  }

  void TimeActivations() {
    used_ = 0;
    constexpr auto kGelu = kernels::Activation::kGelu;
    constexpr kernels::NormOptions kNorm = {kernels::NormKind::kRms, 1e-5F};
    const Tensor x = TakeRows(width_), y = TakeRows(width_), dx = TakeRows(width_);
    const Tensor up = TakeRows(4 * width_), hidden = TakeRows(4 * width_);
    const Tensor d_up = TakeRows(4 * width_), stats = Take(DType::kF32, {rows_, 2});
    const Tensor scales = Take(precision_, {width_}), d_scales = Take(DType::kF32, {width_});
    const double seconds = SecondsOf(15, [&] {
      for (int i = 0; i < 2; ++i) {
        ops_.Norm(y, stats, x, {scales}, kNorm);
        ops_.NormBackward(dx, {d_scales}, y, dx, x, stats, {scales}, kNorm.kind);
      }
      ops_.Activate(hidden, up, kGelu);
      ops_.ActivateBackward(d_up, hidden, up, kGelu);
    });
    result_.set_activations(3.0 * rows_ * 12 * width_ * element_ / seconds);

    constexpr int kLaunches = 100;
    result_.set_launch(SecondsOf(7,
                                 [&] {
                                   for (int i = 0; i < kLaunches; ++i) ops_.Zero(up.View({16384}));
                                 }) /
                       kLaunches);
  }

  void TimeUpdate() {
    used_ = 0;
    const int64_t elements = 3 * matrix_elements();
    const auto vector = [&] { return Take(DType::kF32, {elements}); };
    const bool is_rounded = precision_ != DType::kF32;
    const kernels::AdamWState state = {vector(), vector(), vector(),
                                       is_rounded ? Take(precision_, {elements}) : Tensor()};
    const Tensor gradient = vector(), squared_norm = Take(DType::kF32, {1});
    const double seconds = SecondsOf(7, [&] {
      ops_.Zero(gradient);
      ops_.SumOfSquares(squared_norm, gradient);
      ops_.AdamW(state, gradient, squared_norm, {1e-3F, 0.9F, 0.95F, 1e-8F, 0.1F, 1, 1});
    });
    result_.set_state(elements * (9 * 4 + (is_rounded ? element_ : 0)) / seconds);
  }

  absl::Status TimeHostLink() {
    used_ = 0;
    const Tensor there = Take(DType::kF32, {4 * matrix_elements()});
    ASSIGN_OR_RETURN(const kernels::Memory host, ops_.AllocateHost(there.bytes()));
    const double seconds = SecondsOf(5, [&] {
      ops_.Download(host.get(), there);
      ops_.Upload(there, host.get());
    });
    result_.set_host_link(2.0 * there.bytes() / seconds);
    return absl::OkStatus();
  }

  absl::Status TimeLink() {
    used_ = 0;
    std::vector<int> everyone(group_.self().size);
    std::iota(everyone.begin(), everyone.end(), 0);
    ASSIGN_OR_RETURN(const std::unique_ptr<kernels::Channel> channel,
                     ops_.Connect(group_, everyone));
    const Tensor large = Take(DType::kF32, {matrix_elements()});
    const auto members = static_cast<double>(everyone.size());
    const auto seconds_of_a_message = [&](Tensor x) {
      return SecondsOf(15,
                       [&] {
                         channel->StartSum(x);
                         failure_.Update(channel->Finish());
                       }) /
             (2 * (members - 1));
    };
    result_.set_link_latency(seconds_of_a_message(large.View({1024})));
    result_.set_link_bandwidth(large.bytes() / members / seconds_of_a_message(large));
    return absl::OkStatus();
  }

  kernels::Ops& ops_;
  kernels::Group& group_;
  const DType precision_;
  const double element_;  // Its bytes.
  const int64_t width_;
  const int64_t rows_;
  const int64_t length_;
  kernels::Memory memory_;
  int64_t used_ = 0;
  absl::Status failure_;
  v1::Calibration result_;
};

absl::StatusOr<v1::Calibration> MeasureAsRank(kernels::Ops& ops, DType precision,
                                              const kernels::Invitation& invitation) {
  ASSIGN_OR_RETURN(
      const std::unique_ptr<kernels::Gang> gang,
      kernels::Gang::Join(invitation, [](const absl::Status& loss) { _exit(ExitCodeOf(loss)); }));
  const absl::StatusOr<v1::Calibration> measured =
      Stopwatch(ops, gang->foreground(), precision).Measure();
  if (measured.ok()) RETURN_IF_ERROR(gang->Part());
  return measured;
}

// Replicas on the CPUs slow each other down, so as many are timed together as would run together.
absl::StatusOr<v1::Calibration> Calibrate(int replicas, int cpus, bool in_fp32) {
  const LocalRank local = {.size = replicas};
  ASSIGN_OR_RETURN(const int threads, ConfiguredThreads(cpus, local));
  std::vector<std::unique_ptr<kernels::Ops>> devices;
  ASSIGN_OR_RETURN(devices.emplace_back(), OpenConfiguredDevice(cpus, local));
  const kernels::DeviceInfo device = devices.front()->info();
  const int at_once = device.is_gpu ? 0 : std::min(replicas, std::max(2, UsableCpus() / threads));
  while (std::ssize(devices) < std::min(at_once, kMostTimedAtOnce)) {
    ASSIGN_OR_RETURN(devices.emplace_back(), OpenConfiguredDevice(cpus, local));
  }
  const DType precision = device.has_bf16 && !in_fp32 ? DType::kBF16 : DType::kF32;
  kernels::Invitation invitation = {.size = static_cast<int>(devices.size()),
                                    .master = {"127.0.0.1"},
                                    .patience = absl::Minutes(1)};
  ASSIGN_OR_RETURN(invitation.master.port, FreePort());
  std::vector<std::future<absl::StatusOr<v1::Calibration>>> ranks;
  for (; invitation.rank < invitation.size; ++invitation.rank) {
    ranks.push_back(std::async(std::launch::async, MeasureAsRank,
                               std::ref(*devices[invitation.rank]), precision, invitation));
  }
  ASSIGN_OR_RETURN(v1::Calibration result, ranks.front().get());
  result.set_device(device.name);
  result.set_is_gpu(device.is_gpu);
  result.set_free_bytes(device.free_bytes);
  result.set_precision(precision == DType::kBF16 ? v1::PRECISION_BF16 : v1::PRECISION_FP32);
  result.set_threads(threads);
  result.set_at_once(at_once);
  return result;
}

absl::Status PrintCalibration(const CalibrateFlags& flags) {
  if (flags.replicas.value_or(1) < 1 || flags.cpus.value_or(1) < 1) {
    return Invalid("--replicas and --cpus must be at least 1");
  }
  ASSIGN_OR_RETURN(const v1::Calibration result,
                   Calibrate(flags.replicas.value_or(1), flags.cpus.value_or(0), flags.fp32));
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  google::protobuf::util::MessageToJsonString(result, &json, options);
  return Print(json + "\n");
}

}  // namespace

void AddCalibrateCommand(Command& program) {
  const auto flags = std::make_shared<CalibrateFlags>();
  program
      .Subcommand("calibrate", "Time the kernels on this machine, for `stoker plan`",
                  "stoker-train calibrate --replicas 2")
      .Option("--replicas", flags->replicas, "How many would share this machine")
      .Option("--cpus", flags->cpus, "The cores of each; by default, its share of them")
      .Flag("--fp32", flags->fp32, "Even on a GPU that has bf16")
      .Action([flags] { return ExitCodeOf(PrintCalibration(*flags)); });
}

}  // namespace stoker::trainer
