#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/cuda_ops.h"

namespace stoker::kernels::cuda {
namespace {

// With the weights p = exp(q kᵀ / √D - log_sum_exp) and δ = Σ dy ⊙ y for each query, the gradient
// of q kᵀ is ds = p ⊙ (dy vᵀ - δ) / √D, and dq = ds k, dk = dsᵀ q, dv = pᵀ dy. Each of the two
// kernels works out ds for itself, so that every output has one owner and needs no atomics.

// A block takes a tile of queries. It also leaves their δ for the other kernel.
template <typename T, int kChunks>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<kChunks>)
    QueryGradients(T* d_qkv, float* deltas, const T* dy, const T* y, const float* log_sum_exp,
                   const T* qkv, AttentionShape shape) {
  const Task task(shape, shape.heads.query);
  const int tile = shape.tiles - 1 - task.turn;
  const int kv_head = task.head / shape.group;
  const auto queries = shape.Queries(qkv, task.sequence, task.head, tile);
  const auto outputs = shape.Outputs(y, task.sequence, task.head, tile);
  const auto d_outputs = shape.Outputs(dy, task.sequence, task.head, tile);
  const int64_t stats = shape.StatsOffset(task.sequence, task.head, tile);

  Quad delta;
  Quad log_sum;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const int row = RowOf(i);
    float own = 0;
#pragma unroll 1
    for (int channel = ScoreColumnOf(0); outputs.Has(row, channel); channel += kSide) {
      own += static_cast<float>(outputs.At(row, channel)) *
             static_cast<float>(d_outputs.At(row, channel));
    }
    delta[i] = ReduceRow<Sum>(own);
    log_sum[i] = row < queries.tokens ? log_sum_exp[stats + row] : 0;
    if (ScoreColumnOf(0) == 0 && row < queries.tokens) deltas[stats + row] = delta[i];
  }

  Patch d_queries[kChunks] = {};
  for (int key_tile = shape.FirstSeenTile(task.sequence, tile); key_tile <= tile; ++key_tile) {
    const auto keys = shape.Keys(qkv, task.sequence, kv_head, key_tile);
    const Patch scores = DotProducts(queries, keys);
    Patch d_scores = DotProducts(d_outputs, shape.Values(qkv, task.sequence, kv_head, key_tile));
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const SeenKeys seen = shape.SeenBy(task.sequence, tile, RowOf(i), key_tile);
      for (int j = 0; j < kPatch; ++j) {
        const bool is_seen = seen.Has(ScoreColumnOf(j));
        const float weight = is_seen ? expf(scores.rows[i][j] * shape.scale - log_sum[i]) : 0;
        d_scores.rows[i][j] = weight * (d_scores.rows[i][j] - delta[i]) * shape.scale;
      }
    }
    AddWeighted(d_queries, d_scores, keys);
  }
  Store(shape.Queries(d_qkv, task.sequence, task.head, tile), d_queries);
}

// A block takes a tile of keys and values through every query that sees them. Its scores are
// transposed: rows are keys, and columns are queries.
template <typename T, int kChunks>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<kChunks>)
    KeyValueGradients(T* d_qkv, const float* deltas, const T* dy, const float* log_sum_exp,
                      const T* qkv, AttentionShape shape) {
  const Task task(shape, shape.heads.key_value);
  const int tile = task.turn;
  const auto keys = shape.Keys(qkv, task.sequence, task.head, tile);
  const auto values = shape.Values(qkv, task.sequence, task.head, tile);

  Patch d_keys[kChunks] = {};
  Patch d_values[kChunks] = {};
  for (int head = task.head * shape.group; head < (task.head + 1) * shape.group; ++head) {
    for (int query_tile = tile; query_tile < shape.tiles; ++query_tile) {
      if (shape.FirstSeenTile(task.sequence, query_tile) > tile) break;
      const auto queries = shape.Queries(qkv, task.sequence, head, query_tile);
      const auto d_outputs = shape.Outputs(dy, task.sequence, head, query_tile);
      const int64_t stats = shape.StatsOffset(task.sequence, head, query_tile);
      Patch weights = DotProducts(keys, queries);
      Patch d_scores = DotProducts(values, d_outputs);
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const int query = ScoreColumnOf(j);
        const bool exists = query < queries.tokens;
        const float log_sum = exists ? log_sum_exp[stats + query] : 0;
        const float delta = exists ? deltas[stats + query] : 0;
        const SeenKeys seen = shape.SeenBy(task.sequence, query_tile, query, tile);
        for (int i = 0; i < kPatch; ++i) {
          const bool is_seen = exists && seen.Has(RowOf(i));
          float& weight = weights.rows[i][j];
          weight = is_seen ? expf(weight * shape.scale - log_sum) : 0;
          d_scores.rows[i][j] = weight * (d_scores.rows[i][j] - delta) * shape.scale;
        }
      }
      AddWeighted(d_values, weights, d_outputs);
      AddWeighted(d_keys, d_scores, queries);
    }
  }
  Store(shape.Keys(d_qkv, task.sequence, task.head, tile), d_keys);
  Store(shape.Values(d_qkv, task.sequence, task.head, tile), d_values);
}

}  // namespace

void CudaOps::AttentionBackward(Tensor d_qkv, Tensor scratch, ConstTensor dy, ConstTensor y,
                                ConstTensor log_sum_exp, ConstTensor qkv, ConstTensor positions,
                                Heads heads) {
  const AttentionCall call = {y, log_sum_exp, qkv, dy, d_qkv, heads};
  if (AttendsFast(call, positions) || AttendsBackwardOnTensorCores(call, scratch, positions))
    return;
  const AttentionShape shape(qkv, positions, heads);
  const int64_t tiles = shape.sequences * shape.tiles;
  WithChunks(qkv.dtype, heads, [&]<typename T, typename Chunks>(T, Chunks) {
    Launch(stream(), QueryGradients<T, Chunks::value>, BlocksSharing<Tiles>(tiles * heads.query),
           d_qkv.as<T>(), scratch.as<float>(), dy.as<T>(), y.as<T>(), log_sum_exp.as<float>(),
           qkv.as<T>(), shape);
    Launch(stream(), KeyValueGradients<T, Chunks::value>,
           BlocksSharing<Tiles>(tiles * heads.key_value), d_qkv.as<T>(), scratch.as<float>(),
           dy.as<T>(), log_sum_exp.as<float>(), qkv.as<T>(), shape);
  });
}

}  // namespace stoker::kernels::cuda
