#include <cfloat>

#include "kernels/cuda/batch.cuh"
#include "kernels/cuda/cuda_ops.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

namespace stoker::kernels::cuda {
namespace {

constexpr int kChannelsOfLane = kMaxHeadSize / kLanes;
static_assert(kMaxHeadSize <= kThreads, "a thread merges a channel");

// Each warp's softmax over its own positions.
struct WarpSoftmaxes {
  float max[kWarps];
  float sum[kWarps];
  float output[kWarps][kMaxHeadSize];
};

// A lane's channels of one position.
template <typename T>
struct CacheEntry {
  T key[kChannelsOfLane];
  T value[kChannelsOfLane];
};

// Copies the keys and values of each new token, which follow its queries.
template <typename T>
__global__ void StoreInCache(T* entries, const T* qkv, int64_t tokens, Heads heads) {
  const int width = 2 * heads.key_value * heads.size;
  const int64_t i = ThreadInGrid();
  if (i < tokens * width) entries[i] = qkv[i + (i / width + 1) * heads.query * heads.size];
}

// A block takes a query head of a new token, and deals the positions to its warps.
template <typename T>
__global__ void AttendToCache(T* y, const T* cache, const T* qkv, int64_t first_position,
                              Heads heads) {
  const int64_t token = blockIdx.x / heads.query;
  const int positions = first_position + token + 1;
  const T* queries = qkv + token * (heads.query + 2 * heads.key_value) * heads.size;
  const int head = blockIdx.x % heads.query;
  const int kv_head = head / (heads.query / heads.key_value);
  float query[kChannelsOfLane];
#pragma unroll
  for (int i = 0; i < kChannelsOfLane; ++i) {
    const int channel = i * kLanes + Lane();
    query[i] = channel < heads.size ? static_cast<float>(queries[head * heads.size + channel]) : 0;
    query[i] *= rsqrtf(heads.size);
  }

  float own_max = -FLT_MAX;
  float own_sum = 0;
  float output[kChannelsOfLane] = {};
  const auto load = [&](int64_t position) {
    const T* key = cache + (position * 2 * heads.key_value + kv_head) * heads.size;
    const T* value = key + heads.key_value * heads.size;
    CacheEntry<T> entry = {};
#pragma unroll
    for (int i = 0; i < kChannelsOfLane; ++i) {
      if (const int channel = i * kLanes + Lane(); channel < heads.size) {
        entry.key[i] = key[channel];
        entry.value[i] = value[channel];
      }
    }
    return entry;
  };
  ForEachLoaded<4>({WarpInBlock(), kWarps, positions}, load, [&](CacheEntry<T> entry, int) {
    float score = 0;
#pragma unroll
    for (int i = 0; i < kChannelsOfLane; ++i) score += query[i] * static_cast<float>(entry.key[i]);
    score = ReduceLanes<Sum>(score);
    const float new_max = fmaxf(own_max, score);
    const float shrink = expf(own_max - new_max);
    const float weight = expf(score - new_max);
    own_max = new_max;
    own_sum = own_sum * shrink + weight;
#pragma unroll
    for (int i = 0; i < kChannelsOfLane; ++i) {
      output[i] = output[i] * shrink + weight * static_cast<float>(entry.value[i]);
    }
  });

  auto& warps = Shared<WarpSoftmaxes>();
  if (Lane() == 0) {
    warps.max[WarpInBlock()] = own_max;
    warps.sum[WarpInBlock()] = own_sum;
  }
#pragma unroll
  for (int i = 0; i < kChannelsOfLane; ++i) {
    warps.output[WarpInBlock()][i * kLanes + Lane()] = output[i];
  }
  __syncthreads();
  const int channel = threadIdx.x;
  if (channel >= heads.size) return;
  float all_max = -FLT_MAX;
  for (const float warp_max : warps.max) all_max = fmaxf(all_max, warp_max);
  float sum = 0;
  float weighted = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    const float shrink = expf(warps.max[warp] - all_max);
    sum += warps.sum[warp] * shrink;
    weighted += warps.output[warp][channel] * shrink;
  }
  y[int64_t{blockIdx.x} * heads.size + channel] = static_cast<T>(weighted / sum);
}

}  // namespace

void CudaOps::AttendCached(Tensor y, Tensor cache, ConstTensor qkv, int64_t position, Heads heads) {
  const int64_t tokens = qkv.shape[1];
  const int64_t width = int64_t{2} * heads.key_value * heads.size;
  WithElement(y.dtype, [&]<typename T>(T) {
    Launch(stream(), StoreInCache<T>, ThreadForEach(tokens * width),
           cache.as<T>() + position * width, qkv.as<T>(), tokens, heads);
    Launch(stream(), AttendToCache<T>, BlocksSharing<WarpSoftmaxes>(tokens * heads.query),
           y.as<T>(), cache.as<T>(), qkv.as<T>(), position, heads);
  });
}

}  // namespace stoker::kernels::cuda
