#include "libs/plan/holding.h"

#include <algorithm>
#include <array>

namespace stoker::plan {
namespace {

FrozenLayout LineUpFrozen(const Decoder& decoder, const Part& part) {
  if (!decoder.lora) return {};
  FrozenLayout layout{.portions = PortionsOf(ListWeights(decoder), decoder, part)};
  for (Portion& portion : layout.portions) {
    Parameter& own = portion.own;
    own.offset = layout.elements;
    layout.elements += Aligned(own.elements());
    if (!decoder.lora->quantized() || !own.is_blocks_matrix()) continue;
    if (layout.quantized_elements == 0) layout.first_quantized = own.offset;
    layout.quantized_elements += Aligned(own.elements());
    layout.largest_quantized = std::max(layout.largest_quantized, own.elements());
  }
  return layout;
}

void LineUpTrained(Holding& holding) {
  const Layout& layout = holding.layout;
  for (Held& held : holding.trained) {
    const int64_t rows = held.own.shape[0];
    const bool is_sliced = layout.shard != Sharding::kNone && held.own.is_matrix();
    const int64_t slices = is_sliced ? layout.data : 1;
    const int64_t slice = is_sliced ? holding.part.place.data : 0;
    const int64_t slice_rows = CeilDiv(rows, slices);
    held.slice_elements = slice_rows * held.own.width();
    held.kept.first = std::min(rows, slice * slice_rows);
    held.kept.rows = std::min(slice_rows, rows - held.kept.first);

    held.state_offset = holding.state_elements;
    holding.state_elements += Aligned(held.slice_elements);
    if (held.own.is_matrix()) holding.state_matrix_elements = holding.state_elements;

    const bool has_all_slices = layout.shard != Sharding::kAll;
    held.own.offset = holding.weight_elements;
    held.weights_offset = held.own.offset + (has_all_slices ? slice * held.slice_elements : 0);
    holding.weight_elements += Aligned(held.slice_elements * (has_all_slices ? slices : 1));
  }
}

void MoveMatricesIntoRooms(Holding& holding) {
  std::vector<int64_t> of_unit(holding.part.head_unit() + 1);
  std::array<int64_t, Holding::kRooms> of_room{};
  for (Held& held : holding.trained) {
    if (!held.own.is_matrix()) break;
    held.own.offset = of_unit[held.unit];
    of_unit[held.unit] += Aligned(held.slice_elements * holding.layout.data);
    int64_t& room = of_room[holding.RoomOf(held.unit)];
    room = std::max(room, of_unit[held.unit]);
  }
  std::array<int64_t, Holding::kRooms> starts{};
  for (int room = 0; room < Holding::kRooms; ++room) {
    starts[room] = holding.weight_elements;
    holding.weight_elements += of_room[room];
  }
  for (Held& held : holding.trained) {
    if (held.own.is_matrix()) held.own.offset += starts[holding.RoomOf(held.unit)];
  }
}

// Copies that all keep the same rows own even stretches of them, to within a row.
void AssignOwners(Holding& holding) {
  const Layout& layout = holding.layout;
  const Place& place = holding.part.place;
  const int64_t first_shared = layout.shard == Sharding::kNone ? 0 : holding.state_matrix_elements;
  const auto rows_before = [&](const Held& held, int copy) {
    const auto cut = static_cast<int64_t>(
        first_shared + __int128{holding.state_elements - first_shared} * copy / layout.data);
    return std::clamp<int64_t>((cut - held.state_offset) / held.own.width(), 0, held.kept.rows);
  };
  for (Held& held : holding.trained) {
    if ((held.is_copy && place.tensor > 0) || (held.is_tied && !holding.part.embeds)) continue;
    held.owned = held.kept;
    if (held.state_offset >= first_shared) {
      held.owned.first = rows_before(held, place.data);
      held.owned.rows = rows_before(held, place.data + 1) - held.owned.first;
    }
    holding.owned_elements += held.owned.rows * held.own.width();
  }
}

// Adds those `rows` of the portion's own, which start at the offsets of `start`.
void AddPieces(std::vector<Piece>& pieces, const Portion& portion, Band rows, Run start) {
  const int64_t columns = portion.own.width();
  for (int64_t own_row = 0; const Band& band : portion.bands) {
    const int64_t from = std::max(own_row, rows.first);
    const int64_t to = std::min(own_row + band.rows, rows.first + rows.rows);
    if (from < to) {
      const int64_t skipped = (from - rows.first) * columns;
      pieces.push_back({.whole = portion.whole,
                        .band = {band.first + from - own_row, to - from},
                        .first_column = portion.first_column,
                        .columns = columns,
                        .state_offset = start.state_offset + skipped,
                        .weights_offset = start.weights_offset + skipped});
    }
    own_row += band.rows;
  }
}

Run RunOf(const Held& held, Band rows) {
  const int64_t skipped = (rows.first - held.kept.first) * held.own.width();
  return {held.state_offset + skipped, held.weights_offset + skipped, rows.rows * held.own.width()};
}

// Joins the runs of neighbouring parameters over the zeros that align them. Where the weights have
// other copies' slices in between, each parameter has a run of its own.
std::vector<Run> JoinedRuns(const Holding& holding, Band (*rows_of)(const Held&)) {
  const bool may_join = holding.layout.shard != Sharding::kOptimizer;
  std::vector<Run> runs;
  for (const Held& held : holding.trained) {
    const Run run = RunOf(held, rows_of(held));
    if (run.elements == 0) continue;
    if (may_join && !runs.empty() &&
        run.state_offset == Aligned(runs.back().state_offset + runs.back().elements)) {
      runs.back().elements = run.state_offset + run.elements - runs.back().state_offset;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace

Holding HoldingOf(const Decoder& decoder, const Layout& layout, int rank) {
  Holding holding{.layout = layout, .part = PartOf(decoder, layout, rank)};
  for (Portion& portion : PortionsOf(ListParameters(decoder), decoder, holding.part)) {
    holding.trained.push_back({std::move(portion)});
  }
  if (layout.data == 1) holding.layout.shard = Sharding::kNone;
  holding.frozen = LineUpFrozen(decoder, holding.part);
  LineUpTrained(holding);
  if (holding.layout.shard == Sharding::kAll) MoveMatricesIntoRooms(holding);
  AssignOwners(holding);
  return holding;
}

std::vector<Piece> KeptPieces(const Holding& holding) {
  std::vector<Piece> pieces;
  for (const Held& held : holding.trained) {
    AddPieces(pieces, held, held.kept, RunOf(held, held.kept));
  }
  return pieces;
}

std::vector<Piece> OwnedPieces(const Holding& holding) {
  std::vector<Piece> pieces;
  for (const Held& held : holding.trained) {
    AddPieces(pieces, held, held.owned, RunOf(held, held.owned));
  }
  return pieces;
}

std::vector<Piece> FrozenPieces(const Holding& holding) {
  std::vector<Piece> pieces;
  for (const Portion& portion : holding.frozen.portions) {
    const Parameter& own = portion.own;
    AddPieces(pieces, portion, {0, own.shape[0]}, {own.offset, own.offset});
  }
  return pieces;
}

std::vector<Run> StateRuns(const Holding& holding) {
  return JoinedRuns(holding, [](const Held& held) { return held.kept; });
}

std::vector<Run> OwnedRuns(const Holding& holding) {
  return JoinedRuns(holding, [](const Held& held) { return held.owned; });
}

std::vector<Run> CopiedRuns(const Holding& holding) {
  return JoinedRuns(holding, [](const Held& held) { return held.is_copy ? held.kept : Band{}; });
}

}  // namespace stoker::plan
