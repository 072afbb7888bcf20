#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops.h"

// Where attention's operands lie, and which keys each query sees.

namespace stoker::kernels::cuda {

inline constexpr int kTile = 64;  // Tokens.

// One head's tokens in device memory, from the start of a tile to the end of their sequence.
template <typename T>
struct HeadTile {
  __device__ T& At(int token, int channel) const { return data[token * stride + channel]; }
  __device__ bool Has(int token, int channel) const { return token < tokens && channel < size; }

  T* data;
  int64_t stride;
  int tokens;
  int size;
};

// The keys that one query sees: its own, and as many before it as its position in its record.
struct SeenKeys {
  // Counted from the start of a tile. The distance to a later key wraps around, and is too far.
  __device__ bool Has(int key) const {
    return static_cast<unsigned>(own - key) <= static_cast<unsigned>(position);
  }

  int own;
  int position;
};

// The extents of one call, and where its heads lie.
struct AttentionShape {
  AttentionShape(ConstTensor qkv, ConstTensor all_positions, Heads all_heads)
      : positions(all_positions.as<int32_t>()),
        sequences(qkv.shape[0]),
        length(qkv.shape[1]),
        tiles(CeilDiv(length, kTile)),
        heads(all_heads),
        group(heads.query / heads.key_value),
        scale(1 / sqrtf(heads.size)) {}

  template <typename T>
  __device__ HeadTile<T> Queries(T* qkv, int64_t sequence, int head, int tile) const {
    return TileOf(qkv, heads.query + 2 * heads.key_value, sequence, head, tile);
  }
  template <typename T>
  __device__ HeadTile<T> Keys(T* qkv, int64_t sequence, int kv_head, int tile) const {
    return Queries(qkv, sequence, heads.query + kv_head, tile);
  }
  template <typename T>
  __device__ HeadTile<T> Values(T* qkv, int64_t sequence, int kv_head, int tile) const {
    return Keys(qkv, sequence, heads.key_value + kv_head, tile);
  }
  template <typename T>
  __device__ HeadTile<T> Outputs(T* y, int64_t sequence, int head, int tile) const {
    return TileOf(y, heads.query, sequence, head, tile);
  }
  // Where a tile's tokens start in a tensor [B, H, T].
  __device__ int64_t StatsOffset(int64_t sequence, int head, int tile) const {
    return (sequence * heads.query + head) * length + int64_t{tile} * kTile;
  }

  __device__ SeenKeys SeenBy(int64_t sequence, int tile, int query, int key_tile) const {
    const int token = tile * kTile + query;
    const bool is_packed = positions != nullptr && token < length;
    return {token - key_tile * kTile, is_packed ? positions[sequence * length + token] : token};
  }
  // The first tile of keys that a tile of queries sees. Later queries see none before it.
  __device__ int FirstSeenTile(int64_t sequence, int tile) const {
    return FirstSeenBy(sequence, tile * kTile) / kTile;
  }
  // The first token of a token's record, within bounds whatever its position says.
  __device__ static int StartOf(int token, int position) {
    return token - min(static_cast<unsigned>(position), static_cast<unsigned>(token));
  }
  __device__ int FirstSeenBy(int64_t sequence, int token) const {
    return StartOf(token, SeenBy(sequence, 0, token, 0).position);
  }

  const int32_t* positions;
  int64_t sequences;
  int length;
  int tiles;
  Heads heads;
  int group;  // Query heads for each key/value head.
  float scale;

 private:
  template <typename T>
  __device__ HeadTile<T> TileOf(T* data, int count, int64_t sequence, int head, int tile) const {
    const int64_t stride = int64_t{count} * heads.size;
    const int first = tile * kTile;
    return {data + (sequence * length + first) * stride + head * heads.size, stride, length - first,
            heads.size};
  }
};

// A block's task, in a grid of sequences × heads × tiles. Blocks start roughly in the order of
// `turn`, so kernels give the tiles with the most work the first turns.
struct Task {
  __device__ Task(const AttentionShape& shape, int heads)
      : sequence(blockIdx.x / heads % shape.sequences),
        head(blockIdx.x % heads),
        turn(blockIdx.x / heads / shape.sequences) {}

  int sequence;
  int head;
  int turn;
};

}  // namespace stoker::kernels::cuda
