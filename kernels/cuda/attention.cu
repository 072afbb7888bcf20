#include <cfloat>

#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/cuda_ops.h"

namespace stoker::kernels::cuda {
namespace {

// A block takes a tile of queries through the keys that it sees. The softmax is kept as a running
// maximum and sum, so no more than one tile of scores ever exists.
template <typename T, int kChunks>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<kChunks>)
    Attend(T* y, float* log_sum_exp, const T* qkv, AttentionShape shape) {
  const Task task(shape, shape.heads.query);
  const int tile = shape.tiles - 1 - task.turn;
  const int kv_head = task.head / shape.group;
  const auto queries = shape.Queries(qkv, task.sequence, task.head, tile);

  Patch outputs[kChunks] = {};
  Quad row_max = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  Quad own_sum = {};
  for (int key_tile = shape.FirstSeenTile(task.sequence, tile); key_tile <= tile; ++key_tile) {
    Patch weights = DotProducts(queries, shape.Keys(qkv, task.sequence, kv_head, key_tile));
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      Quad& row = weights.rows[i];
      const SeenKeys seen = shape.SeenBy(task.sequence, tile, RowOf(i), key_tile);
      float new_max = row_max[i];
      for (int j = 0; j < kPatch; ++j) {
        row[j] = seen.Has(ScoreColumnOf(j)) ? row[j] * shape.scale : -INFINITY;
        new_max = fmaxf(new_max, row[j]);
      }
      new_max = ReduceRow<Max>(new_max);
      const float shrink = expf(row_max[i] - new_max);
      row_max[i] = new_max;
      own_sum[i] *= shrink;
      for (int j = 0; j < kPatch; ++j) {
        row[j] = expf(row[j] - new_max);
        own_sum[i] += row[j];
        for (int chunk = 0; chunk < kChunks; ++chunk) outputs[chunk].rows[i][j] *= shrink;
      }
    }
    AddWeighted(outputs, weights, shape.Values(qkv, task.sequence, kv_head, key_tile));
  }

  log_sum_exp += shape.StatsOffset(task.sequence, task.head, tile);
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    const float sum = ReduceRow<Sum>(own_sum[i]);
    if (ScoreColumnOf(0) == 0 && RowOf(i) < queries.tokens) {
      log_sum_exp[RowOf(i)] = row_max[i] + logf(sum);
    }
    const float inverse_sum = 1 / sum;
    for (int j = 0; j < kPatch; ++j) {
      for (int chunk = 0; chunk < kChunks; ++chunk) outputs[chunk].rows[i][j] *= inverse_sum;
    }
  }
  Store(shape.Outputs(y, task.sequence, task.head, tile), outputs);
}

}  // namespace

void CudaOps::Attention(Tensor y, Tensor log_sum_exp, ConstTensor qkv, ConstTensor positions,
                        Heads heads) {
  if (AttendsFast({.y = y, .log_sum_exp = log_sum_exp, .qkv = qkv, .heads = heads}, positions) ||
      AttendsOnTensorCores(y, log_sum_exp, qkv, positions, heads)) {
    return;
  }
  const AttentionShape shape(qkv, positions, heads);
  WithChunks(qkv.dtype, heads, [&]<typename T, typename Chunks>(T, Chunks) {
    Launch(stream(), Attend<T, Chunks::value>,
           BlocksSharing<Tiles>(shape.sequences * heads.query * shape.tiles), y.as<T>(),
           log_sum_exp.as<float>(), qkv.as<T>(), shape);
  });
}

}  // namespace stoker::kernels::cuda
