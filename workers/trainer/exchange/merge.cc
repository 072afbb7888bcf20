#include "workers/trainer/exchange/merge.h"

#include <algorithm>
#include <map>

#include "kernels/quantize.h"
#include "libs/base/status.h"
#include "libs/plan/arena.h"
#include "libs/plan/holding.h"

namespace stoker::trainer {
namespace {

// Offsets of an adapted projection in the flat weights, and of its matrices among the adapters.
struct Update {
  int64_t first;
  int64_t rows;
  int64_t width;
  int64_t a;
  int64_t b;
};

std::vector<Update> ListUpdates(const plan::Decoder& decoder) {
  std::map<std::string, int64_t> offsets;
  for (const auto& table : {plan::ListWeights(decoder), plan::ListParameters(decoder)}) {
    for (const plan::Parameter& parameter : table.parameters) {
      offsets[parameter.name] = parameter.offset;
    }
  }
  const std::vector<plan::Projection> adapted = plan::AdaptedProjectionsOf(decoder);
  std::vector<Update> updates;
  for (int64_t number = 0; number < decoder.layers; ++number) {
    const std::string block = plan::BlockPrefix(number);
    for (const auto& [name, layer, first_row, rows, width] : adapted) {
      updates.push_back({.first = offsets[block + layer + ".weight"] + first_row * width,
                         .rows = rows,
                         .width = width,
                         .a = offsets[block + name + plan::kAdapterA],
                         .b = offsets[block + name + plan::kAdapterB]});
    }
  }
  return updates;
}

struct Merged {
  absl::Status operator()(int64_t first, std::span<float> into) const {
    for (int64_t done = 0; done < std::ssize(into); done += model::kPieceElements) {
      const auto piece =
          into.subspan(done, std::min(model::kPieceElements, std::ssize(into) - done));
      RETURN_IF_ERROR(frozen(first + done, piece));
      RETURN_IF_ERROR(Round(first + done, piece));
      for (const Update& update : updates) Add(update, first + done, piece);
    }
    return absl::OkStatus();
  }

  // A block is rounded as a whole, so this reads again, out to the blocks' ends.
  absl::Status Round(int64_t first, std::span<float> into) const {
    constexpr int64_t kBlock = kernels::kQuantizedBlock;
    const int64_t from = std::max(first, layout.first_quantized);
    const int64_t to =
        std::min(first + std::ssize(into), layout.first_quantized + layout.quantized_elements);
    if (from >= to) return absl::OkStatus();
    const int64_t start = from / kBlock * kBlock;
    std::vector<float> blocks(CeilDiv(to, kBlock) * kBlock - start);
    RETURN_IF_ERROR(frozen(start, blocks));
    kernels::RoundToQuantized(blocks, lora.base_bits);
    std::copy_n(&blocks[from - start], to - from, &into[from - first]);
    return absl::OkStatus();
  }

  void Add(const Update& update, int64_t first, std::span<float> into) const {
    const int64_t end =
        std::min(first + std::ssize(into), update.first + update.rows * update.width);
    for (int64_t at = std::max(first, update.first); at < end;) {
      const auto [row, column] = std::lldiv(at - update.first, update.width);
      const std::span<float> part =
          into.subspan(at - first, std::min<int64_t>(update.width - column, end - at));
      for (int64_t r = 0; r < lora.rank; ++r) {
        const auto b = static_cast<float>(lora.scale() * adapters[update.b + row * lora.rank + r]);
        const float* const a = &adapters[update.a + r * update.width + column];
        for (size_t i = 0; i < part.size(); ++i) part[i] += b * a[i];
      }
      at += std::ssize(part);
    }
  }

  plan::Lora lora;
  plan::FrozenLayout layout;
  std::vector<Update> updates;
  model::FlatReader frozen;
  std::vector<float> adapters;
};

}  // namespace

absl::StatusOr<model::FlatReader> Merge(const plan::Decoder& decoder, model::FlatReader frozen,
                                        const model::FlatReader& adapters) {
  Merged merged{.lora = decoder.lora.value_or(plan::Lora()),
                .layout = plan::HoldingOf(decoder).frozen,
                .updates = ListUpdates(decoder),
                .frozen = std::move(frozen),
                .adapters = std::vector<float>(plan::ListParameters(decoder).elements)};
  RETURN_IF_ERROR(adapters(0, merged.adapters));
  return model::FlatReader(std::move(merged));
}

}  // namespace stoker::trainer
