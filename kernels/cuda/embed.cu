#include <algorithm>
#include <bit>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stoker::kernels::cuda {
namespace {

constexpr int64_t kMostBuckets = 1024;
constexpr int64_t kFewestRowsInBucket = 8;

template <typename P>
__global__ void LookUp(P* y, Stray* stray, const int32_t* tokens, const int32_t* positions,
                       const P* token_table, const P* position_table, int64_t rows, int64_t length,
                       int64_t packs, int64_t vocabulary) {
  const int64_t row = WarpInGrid();
  if (row >= rows) return;
  const int64_t token = tokens[row];
  if (token != kElsewhere && (token < 0 || token >= vocabulary)) {
    *stray = Stray::kToken;
    return;
  }
  const int64_t t = row % length;
  const int64_t position = positions == nullptr ? t : positions[row];
  if (positions != nullptr && position != 0 &&
      (position < 0 || position > t || position - 1 != positions[row - 1])) {
    *stray = Stray::kPosition;
    return;
  }
  const P* const by_token = token == kElsewhere ? nullptr : token_table + token * packs;
  const P* const by_position =
      position_table == nullptr ? nullptr : position_table + position * packs;
  ForEachLoaded<4>(
      {Lane(), kLanes, static_cast<int>(packs)},
      [=](int p) {
        return Pack<P, 2>{LoadOptional(by_token, p), LoadOptional(by_position, p)};
      },
      [&](Pack<P, 2> terms, int p) {
        y[row * packs + p] = Narrow<P>(Plus(Widen(terms[0]), Widen(terms[1])));
      });
}

// A thread looks through as many rows as a word has bits, and then the block lists those it owns.
constexpr int kRowsOfThread = 32;
constexpr int kRowsOfRound = kRowsOfThread * kThreads;

struct OwnedRows {
  int of_warp[kWarps];
  uint16_t rows[kRowsOfRound];
};

// Lists the rows whose bits are set in each thread's `owned`, and returns their number.
__device__ int ListOwned(unsigned owned) {
  auto& list = Shared<OwnedRows>();
  const int count = __popc(owned);
  int place = 0;
  int in_warp = 0;
  // The sums of the earlier lanes' counts and of all, a binary digit at a time.
  for (int weight = 1; weight <= kRowsOfThread; weight *= 2) {
    const unsigned lanes = __ballot_sync(kAllLanes, count & weight);
    place += weight * __popc(lanes & ((1U << Lane()) - 1));
    in_warp += weight * __popc(lanes);
  }
  if (Lane() == 0) list.of_warp[WarpInBlock()] = in_warp;
  __syncthreads();  // Nobody still reads the last list, either.
  int total = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp < WarpInBlock()) place += list.of_warp[warp];
    total += list.of_warp[warp];
  }
  for (; owned != 0; owned &= owned - 1) {
    list.rows[place++] = (__ffs(owned) - 1) * kThreads + threadIdx.x;
  }
  __syncthreads();
  return total;
}

// Many rows add to one entry's gradient. Instead of atomics, whose order varies, entries are dealt
// into buckets, a power of two. A block owns a strip of a bucket's columns, a pack for each thread.
// A sum stays in registers while the entry stays the same, since a few tokens are very common.
template <typename P>
__global__ void AddToEntries(Floats<P>* d_table, Stray* stray, Stray kind, const P* dy,
                             const int32_t* indices, int64_t rows, int64_t packs, int entries,
                             int buckets) {
  struct Term {
    int32_t entry;
    P values;
  };
  const int bucket = blockIdx.x % buckets;
  const int64_t p = int64_t{blockIdx.x} / buckets * kThreads + threadIdx.x;
  int32_t entry = -1;
  Floats<P> sum = {};
  for (int64_t first = 0; first < rows; first += kRowsOfRound) {
    const int count = rows - first < kRowsOfRound ? rows - first : kRowsOfRound;
    unsigned owned = 0;
    ForEachLoaded<8>(
        ShareInBlock(count), [=](int row) { return indices[first + row]; },
        [&](int32_t index, int row) {
          if (index < 0 || index >= entries) {
            if (kind != Stray::kToken || index != kElsewhere) *stray = kind;
          } else if ((index & (buckets - 1)) == bucket) {
            owned |= 1U << (row / kThreads);
          }
        });
    const int listed = ListOwned(owned);
    const auto load = [=](int place) {
      const int64_t row = first + Shared<OwnedRows>().rows[place];
      return Term{indices[row], dy[row * packs + p]};
    };
    ForEachLoaded<8>({0, 1, p < packs ? listed : 0}, load, [&](Term term, int) {
      if (term.entry != entry) {
        if (entry >= 0) d_table[entry * packs + p] = sum;
        entry = term.entry;
        sum = d_table[entry * packs + p];
      }
      sum = Plus(sum, Widen(term.values));
    });
  }
  if (entry >= 0) d_table[entry * packs + p] = sum;
}

// Where each sequence is one record.
template <typename P>
__global__ void AddToPositions(Floats<P>* d_table, const P* dy, int64_t sequences,
                               int64_t sequence_packs) {
  const int64_t i = ThreadInGrid();
  if (i >= sequence_packs) return;
  Floats<P> sum = d_table[i];
  for (int64_t b = 0; b < sequences; ++b) sum = Plus(sum, Widen(dy[b * sequence_packs + i]));
  d_table[i] = sum;
}

}  // namespace

void CudaOps::Embed(Tensor y, ConstTensor tokens, ConstTensor positions, ConstTensor token_table,
                    ConstTensor position_table) {
  WithPack(
      y.dtype, y.columns(), {y.data, token_table.data, position_table.data}, [&]<typename P>(P) {
        Launch(stream(), LookUp<P>, WarpForEach(y.rows()), y.as<P>(), stray(), tokens.as<int32_t>(),
               positions.as<int32_t>(), token_table.as<P>(), position_table.as<P>(), y.rows(),
               tokens.columns(), y.columns() / P::kWidth, token_table.rows());
      });
}

void CudaOps::EmbedBackward(Tensor d_token_table, Tensor d_position_table, ConstTensor dy,
                            ConstTensor tokens, ConstTensor positions) {
  const auto launch = [&]<typename P>(P) {
    const int64_t packs = dy.columns() / P::kWidth;
    const auto add_to = [&](Tensor d_table, ConstTensor indices, Stray kind) {
      const int buckets = std::bit_ceil<uint64_t>(
          std::min({kMostBuckets, d_table.rows(), CeilDiv(dy.rows(), kFewestRowsInBucket)}));
      Launch(stream(), AddToEntries<P>,
             BlocksSharing<OwnedRows>(buckets * CeilDiv(packs, kThreads)), d_table.as<Floats<P>>(),
             stray(), kind, dy.as<P>(), indices.as<int32_t>(), dy.rows(), packs,
             static_cast<int>(d_table.rows()), buckets);
    };
    add_to(d_token_table, tokens, Stray::kToken);
    if (!d_position_table.present()) return;
    if (positions.present()) return add_to(d_position_table, positions, Stray::kPosition);
    const int64_t sequence_packs = tokens.columns() * packs;
    Launch(stream(), AddToPositions<P>, ThreadForEach(sequence_packs),
           d_position_table.as<Floats<P>>(), dy.as<P>(), tokens.rows(), sequence_packs);
  };
  WithPack(dy.dtype, dy.columns(), {d_token_table.data, d_position_table.data, dy.data}, launch);
}

}  // namespace stoker::kernels::cuda
