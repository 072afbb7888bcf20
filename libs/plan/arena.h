#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "libs/plan/holding.h"

// Every buffer of the trainer, laid out by one piece of code for two callers. The planner passes a
// Cursor, which only counts. The trainer passes an allocator that turns the same offsets into
// tensors. So the arena's planned size is exact by construction.

namespace stoker::plan {

enum class Element : uint8_t { kF32, kBF16, kI32, kU8 };

constexpr const char* NameOfPrecision(Element element) {
  return element == Element::kBF16 ? "bf16" : "fp32";
}

constexpr int64_t SizeOf(Element element) {
  return element == Element::kU8 ? 1 : element == Element::kBF16 ? 2 : 4;
}

inline constexpr int64_t kBatchParts = 3;  // Tokens, targets and positions.
// Sizes stop growing here, far past any machine, so that sums of a few cannot overflow.
inline constexpr int64_t kMostBytes = int64_t{1} << 60;

class Cursor {
 public:
  using Buffer = int64_t;

  // The offset of a new, aligned buffer.
  Buffer Take(Element element, std::initializer_list<int64_t> extents);
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// All that decides the memory of a training run's replicas.
struct Workload {
  Decoder decoder;
  Layout layout;
  int64_t sequence_length = 0;
  int64_t batch_size = 0;  // The most sequences of a step that one copy of the model takes.
  int64_t micro_batch_size = 0;
  Element precision = Element::kF32;
  bool on_gpu = false;
  bool has_tokenizer = false;  // Other than bytes.
  int threads = 1;             // That compute, on a CPU.

  int64_t passes() const { return CeilDiv(batch_size, micro_batch_size); }
  // Those that have gone forward through a stage and not yet come back.
  int64_t PassesInFlight(int stage) const {
    return std::min<int64_t>(layout.pipeline - stage, passes());
  }
};

// What blocks keep for a backward pass. Of the rest, they all use the same buffers in turn.
enum class Kept : uint8_t { kNothing, kOutputs, kAllButNorms, kAll };

// What a block computes, in order. The backward pass reads all of it.
template <typename T>
struct BlockActivations {
  Kept kept = Kept::kAll;
  T attention_in, attention_stats, qkv, attended, log_sum_exp, h;
  T mlp_in, mlp_stats, up, hidden, y;
  std::vector<T> narrow;  // Between each adapter's two matrices.
};

template <typename T>
struct Activations {
  T input;  // Embedded tokens, or what the stage before has sent.
  std::vector<BlockActivations<T>> blocks;
  T normed, norm_stats;
};

// Gradients of activations. Every block uses the same ones in turn.
template <typename T>
struct ActivationGradients {
  T stream;  // Of the residual stream.
  T branch;  // Of whatever else is as wide as the stream.
  T attended, qkv, attention_scratch, up, hidden, narrow;
};

// What passes use in turn.
template <typename T>
struct PassScratch {
  ActivationGradients<T> gradients;
  T logits;     // Of a few rows at a time.
  T summaries;  // [tensor peers, those rows, 2], where there are several.
};

// For one forward and backward pass over a micro-batch.
template <typename T>
struct PassBuffers {
  T tokens, targets, positions, losses;  // Always here, so that a GPU can replay the pass.
  Activations<T> activations;
  PassScratch<T> scratch;
};

// Weights that do not train, as a FrozenLayout divides them.
template <typename T>
struct FrozenBuffers {
  T plain, codes, scales;
  T unpacked;  // Each quantized matrix in turn, for its product.
};

// The optimizer's vectors. In fp32 the weights are their own master, and this one is absent.
template <typename T>
struct State {
  T master, first_moment, second_moment;
};

// Offloaded state passes through these: one arrives and one leaves while the third is updated.
inline constexpr int kWindows = 3;

template <typename T>
struct TrainingBuffers {
  T weights;  // In the run's precision.
  FrozenBuffers<T> frozen;
  T gradient;
  State<T> state;  // Absent where it is offloaded.
  std::array<State<T>, kWindows> windows;
  T rotations, loss_scale;
  T squares, squared_norm;       // Of each owned run of the gradient, and of the whole model's.
  T tokens, targets, positions;  // Of all the copy's sequences, which arrive ahead of their pass.
  std::vector<PassBuffers<T>> passes;  // Those in flight, used in turn.
  PassBuffers<T> last_pass;            // For what remains of the batch, in the memory of its turn.
};

// What the trainer keeps on the host, in memory that the device copies fastest.
template <typename T>
struct HostBuffers {
  T staged_state;  // [3, owned]: of the weights and both moments, on their way to a checkpoint.
  State<T> offloaded;
  T prefetched;  // [2 batches, their parts, B, T]
  T validation;  // [a batch's parts, B, T]
  T losses, loss_scale, squares, squared_norm;
};

// How many rows of logits exist at once.
int64_t LogitRows(int64_t vocabulary, int64_t tokens, bool on_gpu);

template <typename Allocator, typename T = typename Allocator::Buffer>
T LayOutRotations(Allocator& arena, const Decoder& decoder, int64_t length) {
  if (!decoder.rotary()) return {};
  return arena.Take(Element::kF32, {length, 2, decoder.head_size / 2});
}

template <typename Allocator, typename T = typename Allocator::Buffer>
Activations<T> LayOutActivations(Allocator& arena, const Decoder& decoder, Element precision,
                                 int64_t sequences, int64_t length, Kept kept) {
  const auto rows = [&](int64_t width) {
    return arena.Take(precision, {sequences, length, width});
  };
  const auto stats = [&] { return arena.Take(Element::kF32, {sequences * length, 2}); };
  const int64_t width = decoder.hidden_size;
  const size_t adapters = AdaptedProjectionsOf(decoder).size();
  const int64_t rank = decoder.lora ? decoder.lora->rank : 0;

  Activations<T> all{.input = rows(width)};
  all.normed = rows(width);
  all.norm_stats = stats();
  const auto normed = [&] { return kept == Kept::kAll ? rows(width) : all.normed; };
  for (int64_t layer = 0; layer < (kept <= Kept::kOutputs ? 1 : decoder.layers); ++layer) {
    all.blocks.push_back({
        .kept = kept,
        .attention_in = normed(),
        .attention_stats = stats(),
        .qkv = rows(decoder.qkv_width()),
        .attended = rows(decoder.attended_width()),
        .log_sum_exp = arena.Take(Element::kF32, {sequences, decoder.heads, length}),
        .h = rows(width),
        .mlp_in = normed(),
        .mlp_stats = stats(),
        .up = rows(decoder.up_width()),
        .hidden = rows(decoder.intermediate_size),
        .y = rows(width),
    });
    for (size_t i = 0; i < adapters; ++i) all.blocks.back().narrow.push_back(rows(rank));
  }
  all.blocks.resize(decoder.layers, all.blocks.front());
  for (int64_t layer = 1; layer < decoder.layers && kept == Kept::kOutputs; ++layer) {
    all.blocks[layer].y = rows(width);
  }
  return all;
}

template <typename Allocator, typename T = typename Allocator::Buffer>
PassScratch<T> LayOutScratch(Allocator& arena, const Workload& workload, const Part& part,
                             int64_t sequences) {
  const Decoder& decoder = part.decoder;
  const int64_t length = workload.sequence_length;
  const auto rows = [&](int64_t width) {
    return arena.Take(workload.precision, {sequences, length, width});
  };
  PassScratch<T> all{
      .gradients = {
          .stream = rows(decoder.hidden_size),
          .branch = rows(decoder.hidden_size),
          .attended = rows(decoder.attended_width()),
          .qkv = rows(decoder.qkv_width()),
          .attention_scratch = arena.Take(Element::kF32, {sequences, decoder.heads, length}),
          .up = rows(decoder.up_width()),
          .hidden = rows(decoder.intermediate_size),
          .narrow = decoder.lora ? rows(decoder.lora->rank) : T{},
      }};
  if (!part.predicts) return all;
  const int peers = workload.layout.tensor;
  const int64_t at_once =
      LogitRows(CeilDiv(workload.decoder.vocab_size, peers), sequences * length, workload.on_gpu);
  all.logits = arena.Take(workload.precision, {at_once, decoder.vocab_size});
  if (peers > 1) all.summaries = arena.Take(Element::kF32, {peers, at_once, 2});
  return all;
}

template <typename Allocator, typename T = typename Allocator::Buffer>
PassBuffers<T> LayOutPass(Allocator& arena, const Workload& workload, const Part& part,
                          int64_t sequences, const PassScratch<T>& scratch) {
  const int64_t length = workload.sequence_length;
  const auto each_token = [&](Element type) { return arena.Take(type, {sequences, length}); };
  // A norm is next to free beside a CPU's products, and not beside a GPU's.
  const Kept most = workload.on_gpu ? Kept::kAll : Kept::kAllButNorms;
  return {
      .tokens = each_token(Element::kI32),
      .targets = each_token(Element::kI32),
      .positions = each_token(Element::kI32),
      .losses = each_token(Element::kF32),
      .activations = LayOutActivations(arena, part.decoder, workload.precision, sequences, length,
                                       workload.layout.recompute ? Kept::kOutputs : most),
      .scratch = scratch};
}

template <typename Allocator, typename T = typename Allocator::Buffer>
FrozenBuffers<T> LayOutFrozen(Allocator& arena, const Workload& workload,
                              const FrozenLayout& frozen) {
  const std::optional<Lora>& lora = workload.decoder.lora;
  if (!lora) return {};
  const int64_t quantized = frozen.quantized_elements;
  const T plain = arena.Take(workload.precision, {frozen.elements - quantized});
  if (quantized == 0) return {.plain = plain};
  return {.plain = plain,
          .codes = arena.Take(Element::kU8, {quantized * lora->base_bits / 8}),
          .scales = arena.Take(Element::kF32, {quantized / kElementsOfAScale}),
          .unpacked = arena.Take(workload.precision, {frozen.largest_quantized})};
}

template <typename Allocator, typename T = typename Allocator::Buffer>
State<T> LayOutState(Allocator& arena, const Workload& workload, int64_t elements) {
  const auto flat = [&] { return arena.Take(Element::kF32, {elements}); };
  return {workload.precision == Element::kF32 ? T{} : flat(), flat(), flat()};
}

// Sets the state or its windows.
template <typename Allocator, typename T>
void LayOutOptimizer(TrainingBuffers<T>& all, Allocator& arena, const Workload& workload,
                     const Holding& holding) {
  if (!workload.layout.offload) {
    all.state = LayOutState(arena, workload, holding.state_elements);
    return;
  }
  // A copy this long hides a GPU's latency, and a CPU has none.
  const int64_t useful = workload.on_gpu ? 1 << 22 : 1 << 17;
  const int64_t elements = std::min(useful, Aligned(CeilDiv(holding.state_elements, 16)));
  for (State<T>& window : all.windows) window = LayOutState(arena, workload, elements);
}

template <typename Allocator, typename T = typename Allocator::Buffer>
TrainingBuffers<T> LayOutTraining(Allocator& arena, const Workload& workload,
                                  const Holding& holding) {
  const auto batch = [&] {
    return arena.Take(Element::kI32, {workload.batch_size, workload.sequence_length});
  };
  TrainingBuffers<T> all{
      .weights = arena.Take(workload.precision, {holding.weight_elements}),
      .frozen = LayOutFrozen(arena, workload, holding.frozen),
      .gradient = arena.Take(Element::kF32, {holding.weight_elements}),
      .rotations = LayOutRotations(arena, workload.decoder, workload.sequence_length),
      .loss_scale = arena.Take(Element::kF32, {1}),
      .squares = arena.Take(Element::kF32, {std::ssize(holding.trained)}),
      .squared_norm = arena.Take(Element::kF32, {1}),
      .tokens = batch(),
      .targets = batch(),
      .positions = batch(),
  };
  LayOutOptimizer(all, arena, workload, holding);

  const Part& part = holding.part;
  const int64_t micro = workload.micro_batch_size;
  const int64_t remainder = (workload.batch_size - 1) % micro + 1;
  Allocator same_scratch = arena;
  const PassScratch<T> scratch = LayOutScratch(arena, workload, part, micro);
  const int64_t in_flight = workload.PassesInFlight(part.place.stage);
  for (int64_t turn = 0; turn < in_flight; ++turn) {
    if (Allocator same = arena; turn == (workload.passes() - 1) % in_flight) {
      all.last_pass = LayOutPass(same, workload, part, remainder,
                                 LayOutScratch(same_scratch, workload, part, remainder));
    }
    all.passes.push_back(LayOutPass(arena, workload, part, micro, scratch));
  }
  return all;
}

template <typename Allocator, typename T = typename Allocator::Buffer>
HostBuffers<T> LayOutHost(Allocator& host, const Workload& workload, const Holding& holding) {
  const int64_t sequences = workload.batch_size;
  const int64_t length = workload.sequence_length;
  return {
      .staged_state = host.Take(Element::kF32, {3, holding.owned_elements}),
      .offloaded = workload.layout.offload ? LayOutState(host, workload, holding.state_elements)
                                           : State<T>{},
      .prefetched = host.Take(Element::kI32, {2, kBatchParts, sequences, length}),
      .validation = host.Take(Element::kI32, {kBatchParts, sequences, length}),
      .losses = host.Take(Element::kF32, {sequences, length}),
      .loss_scale = host.Take(Element::kF32, {1}),
      .squares = host.Take(Element::kF32, {std::ssize(holding.trained)}),
      .squared_norm = host.Take(Element::kF32, {1}),
  };
}

}  // namespace stoker::plan
