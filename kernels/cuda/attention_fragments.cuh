#pragma once

#include "kernels/cuda/attention_shape.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// The two products that attention is made of, on tensor cores. Each warp keeps 16 tokens of a head
// in registers. The tokens that they meet pass through shared memory, a stretch at a time, and the
// next stretch arrives while the warps work on one.
//
// kSteps is a head's size in steps of 16 channels, with any padding.

namespace stoker::kernels::cuda {

inline constexpr int kStep = 16;
inline constexpr int kTokensOfBlock = kWarps * kStep;

// A lane's share of a matrix of 16 × 16: four pairs of neighbours, in two rows.
using Fragment = Pack<BFloat16, 8>;
using Sums = Pack<float, 8>;

// Which of the lane's two rows element i is in.
__device__ constexpr int HalfOf(int i) { return i / 2 % 2; }
__device__ inline int FragmentRow(int half) { return Lane() / 4 + 8 * half; }
__device__ inline int FragmentColumn(int i) { return Lane() % 4 * 2 + i % 2 + i / 4 * 8; }
template <typename Combine>
__device__ float ReduceFragmentRow(float value) {
  return ReduceLanes<Combine, 4>(value);
}

// The 16 tokens from `first`, padded with zeros.
template <int kSteps>
__device__ __forceinline__ void LoadOwn(Fragment (&own)[kSteps],
                                        const HeadTile<const BFloat16>& from, int first) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < Fragment::kWidth; i += 2) {
      const int token = first + FragmentRow(HalfOf(i));
      const int channel = step * kStep + FragmentColumn(i);
      own[step].pairs[i / 2] = from.Has(token, channel)
                                   ? *reinterpret_cast<const uint32_t*>(&from.At(token, channel))
                                   : 0;
    }
  }
}

// Each of the lane's two rows is multiplied by its factor.
template <int kSteps>
__device__ __forceinline__ void StoreOwn(const HeadTile<BFloat16>& to, int first,
                                         const Sums (&own)[kSteps], Pack<float, 2> factors) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < Sums::kWidth; i += 2) {
      const int token = first + FragmentRow(HalfOf(i));
      const int channel = step * kStep + FragmentColumn(i);
      const float factor = factors[HalfOf(i)];
      if (!to.Has(token, channel)) continue;
      *reinterpret_cast<uint32_t*>(&to.At(token, channel)) =
          NarrowPair(own[step][i] * factor, own[step][i + 1] * factor);
    }
  }
}

// Some tokens of one head, in shared memory. Four of these fit in what every GPU gives a block.
template <int kSteps>
struct Stretch {
  static constexpr int kTokens = kSteps <= 4 ? 64 : 32;
  static constexpr int kPacks = 2 * kSteps;

  // Pads with zeros.
  __device__ __forceinline__ void StartLoading(const HeadTile<const BFloat16>& from, int first) {
    const int p = threadIdx.x % kPacks;
#pragma unroll 1
    for (int token = threadIdx.x / kPacks; token < kTokens; token += kThreads / kPacks) {
      const bool exists = from.Has(first + token, 8 * p);
      StartCopy<16>(&packs[token][p], exists ? &from.At(first + token, 8 * p) : from.data, exists);
    }
  }

  // The scores of the warp's own tokens, in rows, and of the 16 from `first`, in columns.
  __device__ __forceinline__ Sums DotProducts(const Fragment (&own)[kSteps], int first) const {
    Sums dots = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Fragment others;
      LoadMatrices<false>(others.pairs,
                          &packs[first + Lane() % 8 + Lane() / 16 * 8][2 * step + Lane() / 8 % 2]);
      MultiplyMatrices(dots.elements, own[step].pairs, others.pairs);
    }
    return dots;
  }

  // sums += weights × the 16 tokens from `first`, where `weights` is laid out as scores.
  __device__ __forceinline__ void AddWeighted(Sums (&sums)[kSteps], Sums weights, int first) const {
    const auto rounded = Narrow<Fragment>(weights);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Fragment others;
      LoadMatrices<true>(others.pairs, &packs[first + Lane() % 16][2 * step + Lane() / 16]);
      MultiplyMatrices(sums[step].elements, rounded.pairs, others.pairs);
    }
  }

  Pack<BFloat16, 8> packs[kTokens][kPacks + 1];  // The spare one puts rows in different banks.
};

template <typename Stage>
struct Stages {
  Stage of_turn[2];
};

// Calls start(stage, turn) and later use(stage, turn) for each of `turns`, at least one, in a
// kernel launched with BlocksSharing<Stages<Stage>>.
template <typename Stage, typename Start, typename Use>
__device__ __forceinline__ void ThroughStages(int turns, Start start, Use use) {
  auto& stages = Shared<Stages<Stage>>().of_turn;
  start(stages[0], 0);
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    AwaitCopies();
    __syncthreads();  // This stage is whole, and nobody still reads the other.
    if (turn + 1 < turns) start(stages[(turn + 1) % 2], turn + 1);
    use(stages[turn % 2], turn);
  }
}

template <int kSteps>
struct KeysAndValues {
  Stretch<kSteps> keys;
  Stretch<kSteps> values;
};

// A warp's queries, in a grid where each block takes kTokensOfBlock of one head.
class OwnQueries {
 public:
  __device__ explicit OwnQueries(const AttentionShape& shape)
      : task(shape, shape.heads.query),
        first((CeilDiv(shape.length, kTokensOfBlock) - 1 - task.turn) * kTokensOfBlock +
              WarpInBlock() * kStep) {
    for (int half = 0; half < 2; ++half) {
      first_seen_[half] = shape.FirstSeenBy(task.sequence, Token(half));
    }
    first_of_any_ = shape.FirstSeenBy(task.sequence, first);
    first_of_all_ = shape.FirstSeenBy(task.sequence, min(first + kStep, shape.length) - 1);
    end_ = first < shape.length ? first + kStep : 0;
  }

  __device__ int Token(int half) const { return first + FragmentRow(half); }

  // Of the scores against the 16 keys from `key`, those that are not seen become -∞.
  __device__ __forceinline__ void Mask(Sums& scores, int key) const {
    if (key >= first_of_all_ && key < first) return;
    for (int i = 0; i < Sums::kWidth; ++i) {
      const int column = key + FragmentColumn(i);
      if (column < first_seen_[HalfOf(i)] || column > Token(HalfOf(i))) scores[i] = -INFINITY;
    }
  }

  // Calls use(stage, place in it, key) for each run of kRun keys that the warp sees some of.
  template <int kSteps, int kRun, typename Use>
  __device__ __forceinline__ void ThroughKeys(const BFloat16* qkv, const AttentionShape& shape,
                                              Use use) const {
    using Stage = KeysAndValues<kSteps>;
    constexpr int kTokens = Stretch<kSteps>::kTokens;
    const auto keys = shape.Keys(qkv, task.sequence, task.head / shape.group, 0);
    const auto values = shape.Values(qkv, task.sequence, task.head / shape.group, 0);
    const int block_first = first - WarpInBlock() * kStep;
    const int start = shape.FirstSeenBy(task.sequence, block_first) / kTokens * kTokens;
    ThroughStages<Stage>(
        CeilDiv(min(block_first + kTokensOfBlock, shape.length) - start, kTokens),
        [&](Stage& stage, int turn) {
          stage.keys.StartLoading(keys, start + turn * kTokens);
          stage.values.StartLoading(values, start + turn * kTokens);
        },
        [&](const Stage& stage, int turn) {
#pragma unroll
          for (int place = 0; place < kTokens; place += kRun) {
            const int key = start + turn * kTokens + place;
            if (key < end_ && key + kRun > first_of_any_) use(stage, place, key);
          }
        });
  }

  const Task task;
  const int first;

 private:
  int first_seen_[2];
  int first_of_any_;  // The first key that any of the queries sees.
  int first_of_all_;  // And that all do.
  int end_;           // Of the keys that they see; 0 for a warp that is past the sequence.
};

}  // namespace stoker::kernels::cuda
