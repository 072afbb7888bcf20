// The sums of attention.cu and attention_backward.cu, in the same order every time, for the calls
// in bf16 that cuDNN does not take. Exponents are in base 2 here.

#include <cfloat>
#include <type_traits>

#include "kernels/cuda/attention_fragments.cuh"
#include "kernels/cuda/cuda_ops.h"

namespace stoker::kernels::cuda {
namespace {

using ForRows = Pack<float, 2>;

// With small heads, two blocks fit in a multiprocessor's registers and hide each other's waits.
template <int kSteps>
constexpr int kResidentQueryBlocks = kSteps <= 4 ? 2 : 1;

template <int kSteps>
__global__ void __launch_bounds__(kThreads, kResidentQueryBlocks<kSteps>)
    AttendInFragments(BFloat16* y, float* log_sum_exp, const BFloat16* qkv, AttentionShape shape) {
  constexpr int kParts = 2;
  const OwnQueries own(shape);
  const Task& task = own.task;
  const float scale = shape.scale * kLog2OfE;
  Fragment queries[kSteps];
  LoadOwn(queries, shape.Queries(qkv, task.sequence, task.head, 0), own.first);

  Sums outputs[kSteps] = {};
  ForRows row_max = {-FLT_MAX, -FLT_MAX};
  ForRows own_sum = {};
  own.ThroughKeys<kSteps, kParts * kStep>(qkv, shape, [&](const auto& stage, int place, int key) {
    Sums scores[kParts];
    ForRows most = {-INFINITY, -INFINITY};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      scores[part] = stage.keys.DotProducts(queries, place + part * kStep);
    }
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      own.Mask(scores[part], key + part * kStep);
      for (int i = 0; i < Sums::kWidth; ++i) {
        most[HalfOf(i)] = fmaxf(most[HalfOf(i)], scores[part][i]);
      }
    }
    ForRows shrink;
    for (int half = 0; half < 2; ++half) {
      const float new_max = fmaxf(row_max[half], ReduceFragmentRow<Max>(most[half]) * scale);
      shrink[half] = FastExp2(row_max[half] - new_max);
      row_max[half] = new_max;
      own_sum[half] *= shrink[half];
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      for (int i = 0; i < Sums::kWidth; ++i) outputs[step][i] *= shrink[HalfOf(i)];
    }
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Sums weights;
      for (int i = 0; i < Sums::kWidth; ++i) {
        weights[i] = FastExp2(scores[part][i] * scale - row_max[HalfOf(i)]);
        own_sum[HalfOf(i)] += weights[i];
      }
      stage.values.AddWeighted(outputs, weights, place + part * kStep);
    }
  });

  log_sum_exp += shape.StatsOffset(task.sequence, task.head, 0);
  ForRows inverse_sum;
  for (int half = 0; half < 2; ++half) {
    const float sum = ReduceFragmentRow<Sum>(own_sum[half]);
    inverse_sum[half] = 1 / sum;
    if (FragmentColumn(0) == 0 && own.Token(half) < shape.length) {
      log_sum_exp[own.Token(half)] = row_max[half] / kLog2OfE + logf(sum);
    }
  }
  StoreOwn(shape.Outputs(y, task.sequence, task.head, 0), own.first, outputs, inverse_sum);
}

// It also leaves the queries' δ for the other kernel.
template <int kSteps>
__global__ void __launch_bounds__(kThreads, kResidentQueryBlocks<kSteps>)
    QueryGradientsInFragments(BFloat16* d_qkv, float* deltas, const BFloat16* dy, const BFloat16* y,
                              const float* log_sum_exp, const BFloat16* qkv, AttentionShape shape) {
  const OwnQueries own(shape);
  const Task& task = own.task;
  const float scale = shape.scale * kLog2OfE;
  Fragment queries[kSteps];
  Fragment outputs[kSteps];
  Fragment d_outputs[kSteps];
  LoadOwn(queries, shape.Queries(qkv, task.sequence, task.head, 0), own.first);
  LoadOwn(outputs, shape.Outputs(y, task.sequence, task.head, 0), own.first);
  LoadOwn(d_outputs, shape.Outputs(dy, task.sequence, task.head, 0), own.first);

  ForRows delta = {};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Sums output = Widen(outputs[step]);
    const Sums d_output = Widen(d_outputs[step]);
    for (int i = 0; i < Sums::kWidth; ++i) delta[HalfOf(i)] += output[i] * d_output[i];
  }
  ForRows log_sum = {};
  for (int half = 0; half < 2; ++half) {
    delta[half] = ReduceFragmentRow<Sum>(delta[half]);
    if (own.Token(half) >= shape.length) continue;
    const int64_t at = shape.StatsOffset(task.sequence, task.head, 0) + own.Token(half);
    log_sum[half] = log_sum_exp[at] * kLog2OfE;
    if (FragmentColumn(0) == 0) deltas[at] = delta[half];
  }

  Sums d_queries[kSteps] = {};
  own.ThroughKeys<kSteps, kStep>(qkv, shape, [&](const auto& stage, int place, int key) {
    Sums scores = stage.keys.DotProducts(queries, place);
    Sums d_scores = stage.values.DotProducts(d_outputs, place);
    own.Mask(scores, key);
    for (int i = 0; i < Sums::kWidth; ++i) {
      const float weight = FastExp2(scores[i] * scale - log_sum[HalfOf(i)]);
      d_scores[i] = weight * (d_scores[i] - delta[HalfOf(i)]);
    }
    stage.keys.AddWeighted(d_queries, d_scores, place);
  });
  StoreOwn(shape.Queries(d_qkv, task.sequence, task.head, 0), own.first, d_queries,
           {shape.scale, shape.scale});
}

// Past the sequence's end it is all zeros, and a query whose d_outputs are zero adds nothing.
template <int kSteps>
struct QueryStage {
  static constexpr int kTokens = Stretch<kSteps>::kTokens;

  Stretch<kSteps> queries;
  Stretch<kSteps> d_outputs;
  float log_sum_exp[kTokens];
  float deltas[kTokens];
  int32_t positions[kTokens];
};

// How many stretches of queries, from the one at `first`, see any of a block's keys from there.
__device__ int StretchesThatSee(const AttentionShape& shape, int64_t sequence, int first,
                                int tokens) {
  for (int count = 0;; count += kLanes) {
    const int query = first + (count + Lane()) * tokens;
    const unsigned blind =
        __ballot_sync(kAllLanes, query >= shape.length ||
                                     shape.FirstSeenBy(sequence, query) >= first + kTokensOfBlock);
    if (blind != 0) return count + __ffs(blind) - 1;
  }
}

// A warp takes 16 keys and values through every query that sees them. Its scores are transposed:
// rows are keys, and columns are queries.
template <int kSteps>
__global__ void __launch_bounds__(kThreads, 1)
    KeyValueGradientsInFragments(BFloat16* d_qkv, const float* deltas, const BFloat16* dy,
                                 const float* log_sum_exp, const BFloat16* qkv,
                                 AttentionShape shape) {
  using Stage = QueryStage<kSteps>;
  const Task task(shape, shape.heads.key_value);
  const int block_first = task.turn * kTokensOfBlock;
  const int first_key = block_first + WarpInBlock() * kStep;
  const float scale = shape.scale * kLog2OfE;
  Fragment keys[kSteps];
  Fragment values[kSteps];
  LoadOwn(keys, shape.Keys(qkv, task.sequence, task.head, 0), first_key);
  LoadOwn(values, shape.Values(qkv, task.sequence, task.head, 0), first_key);

  const int stretches = StretchesThatSee(shape, task.sequence, block_first, Stage::kTokens);
  const auto first_query_of = [&](int turn) {
    return block_first + turn % stretches * Stage::kTokens;
  };
  const auto start = [&](Stage& stage, int turn) {
    const int head = task.head * shape.group + turn / stretches;
    const int first = first_query_of(turn);
    stage.queries.StartLoading(shape.Queries(qkv, task.sequence, head, 0), first);
    stage.d_outputs.StartLoading(shape.Outputs(dy, task.sequence, head, 0), first);
    const int i = threadIdx.x;
    if (i >= Stage::kTokens) return;
    const bool exists = first + i < shape.length;
    const int query = exists ? first + i : 0;
    const int64_t at = shape.StatsOffset(task.sequence, head, 0) + query;
    StartCopy<4>(&stage.log_sum_exp[i], log_sum_exp + at, exists);
    StartCopy<4>(&stage.deltas[i], deltas + at, exists);
    if (shape.positions == nullptr) {
      stage.positions[i] = query;
    } else {
      StartCopy<4>(&stage.positions[i],
                   shape.positions + int64_t{task.sequence} * shape.length + query, exists);
    }
  };

  Sums d_keys[kSteps] = {};
  Sums d_values[kSteps] = {};
  ThroughStages<Stage>(shape.group * stretches, start, [&](const Stage& stage, int turn) {
    const int first_query = first_query_of(turn);
    const auto first_seen_by = [&](int i) {
      return AttentionShape::StartOf(first_query + i, stage.positions[i]);
    };
#pragma unroll
    for (int first = 0; first < Stage::kTokens; first += kStep) {
      const int query = first_query + first;
      if (query < first_key || first_seen_by(first) >= first_key + kStep) continue;
      Sums weights = stage.queries.DotProducts(keys, first);
      Sums d_scores = stage.d_outputs.DotProducts(values, first);
      if (query == first_key || first_seen_by(first + kStep - 1) > first_key) {
        for (int i = 0; i < Sums::kWidth; ++i) {
          const int key = first_key + FragmentRow(HalfOf(i));
          const int column = first + FragmentColumn(i);
          if (key < first_seen_by(column) || key > first_query + column) weights[i] = -INFINITY;
        }
      }
      for (int i = 0; i < Sums::kWidth; ++i) {
        const int column = first + FragmentColumn(i);
        weights[i] = FastExp2(weights[i] * scale - stage.log_sum_exp[column] * kLog2OfE);
        d_scores[i] = weights[i] * (d_scores[i] - stage.deltas[column]);
      }
      stage.d_outputs.AddWeighted(d_values, weights, first);
      stage.queries.AddWeighted(d_keys, d_scores, first);
    }
  });
  StoreOwn(shape.Keys(d_qkv, task.sequence, task.head, 0), first_key, d_keys,
           {shape.scale, shape.scale});
  StoreOwn(shape.Values(d_qkv, task.sequence, task.head, 0), first_key, d_values, {1, 1});
}

// Calls `function` with enough steps to hold a head, and says whether tensor cores can take the
// call.
template <typename Function>
bool WithSteps(DType dtype, Heads heads, std::initializer_list<const void*> operands,
               Function function) {
  if (dtype != DType::kBF16 || heads.size > 8 * kStep ||
      !AdmitPacks<BFloat16>(heads.size, operands)) {
    return false;
  }
  heads.size <= 4 * kStep ? function(std::integral_constant<int, 4>())
                          : function(std::integral_constant<int, 8>());
  return true;
}

}  // namespace

// A GPU that has bf16 may be running what was compiled for one that has none.
bool CudaOps::IsBuiltForTensorCores() {
  cudaFuncAttributes kernel = {};
  return cudaFuncGetAttributes(&kernel, AttendInFragments<4>) == cudaSuccess &&
         kernel.ptxVersion >= 80;
}

bool CudaOps::AttendsOnTensorCores(Tensor y, Tensor log_sum_exp, ConstTensor qkv,
                                   ConstTensor positions, Heads heads) {
  if (!is_built_for_tensor_cores_) return false;
  const AttentionShape shape(qkv, positions, heads);
  const int64_t blocks = shape.sequences * CeilDiv(shape.length, kTokensOfBlock);
  return WithSteps(qkv.dtype, heads, {y.data, qkv.data}, [&]<typename Steps>(Steps) {
    Launch(stream(), AttendInFragments<Steps::value>,
           BlocksSharing<Stages<KeysAndValues<Steps::value>>>(blocks * heads.query),
           y.as<BFloat16>(), log_sum_exp.as<float>(), qkv.as<BFloat16>(), shape);
  });
}

bool CudaOps::AttendsBackwardOnTensorCores(const AttentionCall& call, Tensor scratch,
                                           ConstTensor positions) {
  if (!is_built_for_tensor_cores_) return false;
  const AttentionShape shape(call.qkv, positions, call.heads);
  const int64_t blocks = shape.sequences * CeilDiv(shape.length, kTokensOfBlock);
  return WithSteps(
      call.qkv.dtype, call.heads, {call.y.data, call.qkv.data, call.dy.data, call.d_qkv.data},
      [&]<typename Steps>(Steps) {
        Launch(stream(), QueryGradientsInFragments<Steps::value>,
               BlocksSharing<Stages<KeysAndValues<Steps::value>>>(blocks * call.heads.query),
               call.d_qkv.as<BFloat16>(), scratch.as<float>(), call.dy.as<BFloat16>(),
               call.y.as<BFloat16>(), call.log_sum_exp.as<float>(), call.qkv.as<BFloat16>(), shape);
        Launch(stream(), KeyValueGradientsInFragments<Steps::value>,
               BlocksSharing<Stages<QueryStage<Steps::value>>>(blocks * call.heads.key_value),
               call.d_qkv.as<BFloat16>(), scratch.as<float>(), call.dy.as<BFloat16>(),
               call.log_sum_exp.as<float>(), call.qkv.as<BFloat16>(), shape);
      });
}

}  // namespace stoker::kernels::cuda
