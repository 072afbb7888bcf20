#include "libs/plan/timing.h"

#include <algorithm>

namespace stoker::plan {
namespace {

constexpr double kF32Bytes = 4;
constexpr double kOperationsOfABlock = 9;

// What one tensor peer has of a block, or of the head.
struct Unit {
  double weights = 0;     // In products.
  double trained = 0;     // Those, or the adapters'.
  double attended = 0;    // Channels.
  double streamed = 0;    // Elements of activations that a token's forward pass reads or writes.
  double operations = 0;  // Of a forward pass.
};

Unit BlockOf(const Decoder& model, int peers) {
  const double stream = model.hidden_size;
  const double inner = 1.0 * model.matrices_width() / peers;
  // Two norms, the activation function, and the turning of queries and keys.
  const double turned = model.rotary() ? (model.heads + model.kv_heads) * model.head_size : 0;
  Unit block{
      .weights = stream * inner,
      .trained = model.lora ? 0 : stream * inner,
      .attended = 1.0 * model.attended_width() / peers,
      .streamed = 4 * stream + (model.up_width() + model.intermediate_size + 2 * turned) / peers,
      .operations = kOperationsOfABlock};
  for (const Projection& projection : AdaptedProjectionsOf(model)) {
    const bool has_whole_input = projection.layer == "qkv" || projection.layer == "up";
    const double in = 1.0 * projection.width / (has_whole_input ? 1 : peers);
    const double out = 1.0 * projection.rows / (has_whole_input ? peers : 1);
    block.trained += model.lora->rank * (in + out);
    block.streamed += in + 2 * out;
    block.operations += 2;
  }
  return block;
}

Unit HeadOf(const Decoder& model, int peers) {
  const double tokens = 1.0 * model.vocab_size / peers;
  const double weights = tokens * model.hidden_size;
  return {.weights = weights,
          .trained = model.lora ? 0 : weights,
          .streamed = 2 * tokens + 3.0 * model.hidden_size,
          .operations = 3};
}

// Each of `members` sends all but its own part of `bytes` round a ring: half of an all-reduce.
double RingSeconds(const Link& link, int members, double bytes, double messages = 1) {
  return (members - 1) * (bytes / members / link.bandwidth + messages * link.latency);
}

class StepModel {
 public:
  StepModel(const Workload& workload, const Speeds& speeds)
      : workload_(workload),
        model_(workload.decoder),
        layout_(workload.layout),
        speeds_(speeds),
        block_(BlockOf(model_, layout_.tensor)),
        head_(HeadOf(model_, layout_.tensor)),
        element_(SizeOf(workload.precision)),
        keys_(KeysVisited(workload.sequence_length)),
        passes_(workload.passes()),
        tokens_(1.0 * workload.batch_size * workload.sequence_length / passes_) {}

  StepTime Time() const {
    // The last stage has the head, and those in the middle any extra block.
    const double most_layers = CeilDiv(model_.layers, layout_.pipeline);
    const int64_t left_over = model_.layers % layout_.pipeline;
    const double last_layers = most_layers - (left_over > 0 && left_over < layout_.pipeline - 1);
    const StepTime slowest =
        std::ranges::max(Stage(last_layers, 1), Stage(most_layers, 0), {}, &StepTime::total);
    StepTime time = slowest;
    const double through_all = Pass(model_.layers, 1);
    time.bubble = through_all - slowest.compute / passes_;
    if (speeds_.at_once == 0 || layout_.replicas() <= speeds_.at_once) return time;

    // Replicas that take turns on the cores leave no bubble while any of them has work.
    const double turns = layout_.tensor * layout_.data / speeds_.at_once;
    const double work = passes_ * through_all;
    const double waiting = std::max(1.0, turns) * (slowest.compute + time.bubble) - turns * work;
    // A pipeline has too few busy stages for the cores while it fills, and again while it drains.
    double idle = 0;
    for (int busy = 1; busy < std::min<double>(layout_.pipeline, passes_); ++busy) {
      idle += 2 * std::max(0.0, 1 - busy * turns) * through_all / layout_.pipeline;
    }
    return {.compute = turns * work,
            .update = turns * Update(Trained(model_.layers, model_.tied_head ? 1 : 2)),
            .messages = turns * layout_.pipeline * slowest.messages,
            .bubble = std::max(idle, waiting)};
  }

 private:
  double Forward(const Unit& unit) const {
    const double multiplied = unit.weights + (model_.lora ? unit.trained : 0);
    const double unpacked = model_.lora && model_.lora->quantized() && unit.attended > 0 ? 1 : 0;
    // Attention has two products, of which its mask leaves half.
    return tokens_ *
               (2 * multiplied / speeds_.products + 2 * unit.attended * keys_ / speeds_.attention +
                unit.streamed * element_ / speeds_.activations) +
           (1 + unpacked) * unit.weights * element_ / speeds_.weights +
           unit.operations * speeds_.launch;
  }

  // The forward pass's work again for the inputs' gradient, and once more for the weights'.
  // Attention has five products, since it computes its scores again.
  double Backward(const Unit& unit) const {
    return Forward(unit) +
           tokens_ * (2 * unit.trained / speeds_.products +
                      3 * unit.attended * keys_ / speeds_.attention +
                      unit.streamed * element_ / speeds_.activations) +
           2 * kF32Bytes * unit.trained / speeds_.weights + unit.operations * speeds_.launch;
  }

  double Pass(double layers, double heads) const {
    return layers * ((layout_.recompute ? 2 : 1) * Forward(block_) + Backward(block_)) +
           heads * (Forward(head_) + Backward(head_));
  }

  double Trained(double layers, double tables) const {
    return layers * block_.trained + tables * head_.trained;
  }

  // The gradient is zeroed, measured and read; the master and both moments are read and written.
  double Update(double trained) const {
    const double kept = trained / (layout_.shard == Sharding::kNone ? 1 : layout_.data);
    const double rounded = workload_.precision == Element::kF32 ? 0 : element_;
    const double zeroed = layout_.shard == Sharding::kAll ? kept : trained;
    const double here = (zeroed * kF32Bytes + kept * (8 * kF32Bytes + rounded)) / speeds_.state;
    if (!layout_.offload) return here;
    const double journey = kept * (rounded > 0 ? 3 : 2) * kF32Bytes / speeds_.host_link;
    return workload_.on_gpu ? std::max(here, journey) : here + 2 * journey;
  }

  // Between replicas that are among `span` consecutive ranks. A ring leaves a node through as many
  // GPUs' shares of the network as it has members there.
  Link LinkOver(int span, int members_of_a_node = 1) const {
    if (span <= kGpusOfANode) return speeds_.near;
    return {std::min(speeds_.near.bandwidth, speeds_.far.bandwidth * members_of_a_node),
            speeds_.far.latency};
  }

  // What a pass waits for, from tensor peers and from the neighbouring stages.
  double BlockingMessages(double layers) const {
    const double stream = tokens_ * model_.hidden_size * element_;
    const double sums = layers * (layout_.recompute ? 6 : 4) + 2;
    const Link stages = LinkOver(layout_.replicas());
    return sums * 2 * RingSeconds(speeds_.near, layout_.tensor, stream) +
           (layout_.pipeline > 1 ? 2 * (stream / stages.bandwidth + stages.latency) : 0);
  }

  // Between the model's copies. A GPU hides them behind computing, and a CPU has to do both.
  double DataMessages(double layers, double trained, double pass) const {
    const Link link =
        LinkOver(layout_.tensor * layout_.data, std::max(1, kGpusOfANode / layout_.tensor));
    const auto ring = [&](double bytes_each) {
      return RingSeconds(link, layout_.data, trained * bytes_each, layers + 2);
    };
    const auto beside = [&](double seconds, double computing) {
      if (!workload_.on_gpu) return seconds;
      // The last unit's message has nothing to hide behind.
      return std::max(seconds - computing, seconds / (layers + 1));
    };
    switch (layout_.shard) {
      case Sharding::kNone:
        return beside(2 * ring(kF32Bytes), pass * 2 / 3);
      case Sharding::kOptimizer:
        return beside(ring(kF32Bytes), pass * 2 / 3) + ring(element_);
      case Sharding::kAll:
        return passes_ * beside(2 * ring(element_) + ring(kF32Bytes), pass);
    }
    return 0;
  }

  StepTime Stage(double layers, double heads) const {
    const double tables = layout_.pipeline == 1 && !model_.tied_head ? 2 : heads;
    const double trained = Trained(layers, heads * tables);
    const double pass = Pass(layers, heads);
    // The two ends of a pipeline sum the gradient of the table that they share.
    const int ends = layout_.pipeline > 1 && model_.tied_head ? 2 : 1;
    const double tied =
        2 * RingSeconds(LinkOver(layout_.replicas()), ends, head_.trained * kF32Bytes);
    return {.compute = passes_ * pass,
            .update = Update(trained),
            .messages =
                passes_ * BlockingMessages(layers) + DataMessages(layers, trained, pass) + tied};
  }

  const Workload& workload_;
  const Decoder& model_;
  const Layout& layout_;
  const Speeds& speeds_;
  Unit block_;
  Unit head_;
  double element_;  // Its bytes.
  double keys_;
  double passes_;
  double tokens_;  // Of an average pass.
};

}  // namespace

double PeakFlops(const Gpu& gpu, Element precision) {
  return precision == Element::kBF16 && gpu.bf16_flops > 0 ? gpu.bf16_flops : gpu.fp32_flops;
}

Speeds SpeedsOf(const Gpu& gpu, Element precision) {
  const double peak = PeakFlops(gpu, precision);
  const double bandwidth = 0.8 * gpu.bandwidth;
  return {.products = 0.6 * peak,
          .attention = 0.3 * peak,
          .activations = bandwidth,
          .weights = bandwidth,
          .state = bandwidth,
          .launch = 3e-6,
          .host_link = 0.8 * gpu.host_link,
          .near = {0.8 * gpu.link, 2e-6},
          .far = {0.8 * gpu.network, 5e-6}};
}

Speeds SpeedsOfCpu(int threads) {
  const double bandwidth = 15e9 * std::min(threads, 8);
  return {.products = 80e9 * threads,
          .attention = 60e9 * threads,
          .activations = 20e9 * threads,
          .weights = bandwidth,
          .state = bandwidth,
          .launch = 5e-6,
          .host_link = bandwidth / 2,
          .near = {1.5e9, 50e-6},
          .far = {1e9, 100e-6}};
}

StepTime TimeOfAStep(const Workload& workload, const Speeds& speeds) {
  StepTime time = StepModel(workload, speeds).Time();
  for (double* part : {&time.compute, &time.update, &time.messages, &time.bubble}) {
    *part *= speeds.correction;
  }
  return time;
}

}  // namespace stoker::plan
