#pragma once

#include <type_traits>

#include "kernels/cuda/attention_shape.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// The two products that attention is made of, on tiles of 64 tokens. A head passes through shared
// memory in chunks of 64 channels, so the same 34 KiB serve every head size on every GPU.
//
// The block is a square of 16 × 16 threads, and each holds a patch of 4 × 4 elements of a tile in
// registers. Loops over a patch are unrolled, since an index that varies would move it to memory.

namespace stoker::kernels::cuda {

inline constexpr int kSide = 16;
inline constexpr int kPatch = kTile / kSide;
static_assert(kSide * kSide == kThreads);

// With small heads, two blocks fit in a multiprocessor's registers and hide each other's loads.
template <int kChunks>
inline constexpr int kResidentBlocks = kChunks == 1 ? 2 : 1;

using Quad = Pack<float, kPatch>;

struct Patch {
  Quad rows[kPatch];
};

// A patch's rows are spread over the tile. Of scores so are its columns; of channels they are
// neighbours. The 16 threads that share a row are neighbouring lanes.
__device__ inline int RowOf(int i) { return threadIdx.x / kSide + kSide * i; }
__device__ inline int ScoreColumnOf(int j) { return threadIdx.x % kSide + kSide * j; }
__device__ inline int ChannelOf(int chunk, int j) {
  return chunk * kTile + threadIdx.x % kSide * kPatch + j;
}
template <typename Combine>
__device__ float ReduceRow(float value) {
  return ReduceLanes<Combine, kSide>(value);
}

struct Tile {
  __device__ float& At(int row, int column) { return quads[row][column / kPatch][column % kPatch]; }

  Quad quads[kTile][kSide + 1];  // The spare quad puts a column's rows in different banks.
};
struct Tiles {
  Tile left;
  Tile right;
};

// Pads with zeros.
template <typename T>
__device__ void LoadChunk(Tile& tile, const HeadTile<const T>& from, int chunk) {
  const int column = threadIdx.x % kTile;
  const int channel = chunk * kTile + column;
#pragma unroll 8
  for (int pass = 0; pass < kTile * kTile / kThreads; ++pass) {
    const int token = pass * (kThreads / kTile) + threadIdx.x / kTile;
    tile.At(token, column) =
        from.Has(token, channel) ? static_cast<float>(from.At(token, channel)) : 0;
  }
}

// The scores a bᵀ.
template <typename T>
__device__ __forceinline__ Patch DotProducts(const HeadTile<const T>& a,
                                             const HeadTile<const T>& b) {
  auto& tiles = Shared<Tiles>();
  Patch dots = {};
  for (int chunk = 0; chunk * kTile < a.size; ++chunk) {
    LoadChunk(tiles.left, a, chunk);
    LoadChunk(tiles.right, b, chunk);
    __syncthreads();  // Both chunks are whole.
    const int quads = min(kSide, (a.size - chunk * kTile + kPatch - 1) / kPatch);
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
      Patch of_b;
#pragma unroll
      for (int j = 0; j < kPatch; ++j) of_b.rows[j] = tiles.right.quads[ScoreColumnOf(j)][quad];
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        const Quad of_a = tiles.left.quads[RowOf(i)][quad];
#pragma unroll
        for (int j = 0; j < kPatch; ++j) {
          for (int k = 0; k < kPatch; ++k) dots.rows[i][j] += of_a[k] * of_b.rows[j][k];
        }
      }
    }
    __syncthreads();  // Nobody still reads the chunks.
  }
  return dots;
}

// sums += weights b, where `weights` is laid out as scores.
template <typename T, int kChunks>
__device__ __forceinline__ void AddWeighted(Patch (&sums)[kChunks], const Patch& weights,
                                            const HeadTile<const T>& b) {
  auto& tiles = Shared<Tiles>();
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    for (int j = 0; j < kPatch; ++j) tiles.left.At(RowOf(i), ScoreColumnOf(j)) = weights.rows[i][j];
  }
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    LoadChunk(tiles.right, b, chunk);
    __syncthreads();  // The weights and the chunk are whole.
#pragma unroll 1
    for (int quad = 0; quad * kPatch < min(b.tokens, kTile); ++quad) {
      Patch of_b;
#pragma unroll
      for (int k = 0; k < kPatch; ++k) {
        of_b.rows[k] = tiles.right.quads[quad * kPatch + k][threadIdx.x % kSide];
      }
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        const Quad weight = tiles.left.quads[RowOf(i)][quad];
#pragma unroll
        for (int k = 0; k < kPatch; ++k) {
          for (int j = 0; j < kPatch; ++j) sums[chunk].rows[i][j] += weight[k] * of_b.rows[k][j];
        }
      }
    }
    __syncthreads();  // Nobody still reads the weights or the chunk.
  }
}

template <typename T, int kChunks>
__device__ __forceinline__ void Store(const HeadTile<T>& to, const Patch (&sums)[kChunks]) {
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      for (int j = 0; j < kPatch; ++j) {
        if (!to.Has(RowOf(i), ChannelOf(chunk, j))) continue;
        to.At(RowOf(i), ChannelOf(chunk, j)) = static_cast<T>(sums[chunk].rows[i][j]);
      }
    }
  }
}

// Calls `function` with a value of the element type, and with enough chunks to hold a head.
template <typename Function>
void WithChunks(DType dtype, Heads heads, Function function) {
  WithElement(dtype, [&](auto element) {
    if (heads.size <= kTile) return function(element, std::integral_constant<int, 1>());
    if (heads.size <= 2 * kTile) return function(element, std::integral_constant<int, 2>());
    function(element, std::integral_constant<int, kMaxHeadSize / kTile>());
  });
}

}  // namespace stoker::kernels::cuda
