#pragma once

// A row's way to the output, from its unit or from the merge of a tile's parts.

#include "backends/cpu/elements.hpp"
#include "backends/one_lane.hpp"
#include "kernels/attention/results.hpp"
#include "kernels/attention/units.hpp"
#include "kernels/head_vectors.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// `sums` is its accumulator, in whole vectors.
AW_INLINE void write_row(const attention::Problem& p, const attention::Unit& unit, int row,
                         const attention::RowTarget& target, const float* sums) {
  const Elements out(target.address, target.partial ? DType::f32 : p.half);
  const Elements gate(p.has_gate && !target.partial ? gate_of(p, unit, row) : nullptr, p.half);
  for (int i = 0; i < p.value_size; i += lanes) {
    Floats values = load(sums + i) * target.factor;
    if (gate.present()) values *= sigmoids(gate.load(i, p.value_size - i));
    out.store(i, values, p.value_size - i);
  }
}

/// As `attention::Merge`, but with whole rows, so that each part's weight is computed once.
class RowMerge {
 public:
  static void run(const attention::Arguments& a) {
    const attention::Problem& p = a.problem;
    const attention::Schedule& s = a.schedule;
    const i64 tiles = s.workers > 0 ? s.workers : i64{s.tiles} * p.kv_heads;
    const double rows = 1.0 * p.tokens * p.group * p.kv_heads;
    for_each_item(tiles, 50 + rows / static_cast<double>(tiles) * (s.parts + 1) * p.value_size / 4, [&](i64 index) {
      const attention::Unit unit = first_part(a, static_cast<int>(index));
      for (int row = 0; unit.parts > 1 && row < unit.rows; ++row) merge(a, unit, row);
    });
  }

 private:
  static attention::Unit first_part(const attention::Arguments& a, int index) {
    const attention::Schedule& s = a.schedule;
    const int heads = a.problem.kv_heads;
    if (s.workers == 0)
      return attention::only_unit<PlainMemory, OneLane>(a, index / heads * s.parts * heads + index % heads);
    const attention::SplitTile::Tile& tile = s.splits[index].tile;
    const int rows = s.splits[index].rows;
    return {{0, tile.first_token}, tile.head, tile.first_row, rows, rows, tile.parts, s.partial_row_of(index, true)};
  }

  static void merge(const attention::Arguments& a, const attention::Unit& unit, int row) {
    const attention::Problem& p = a.problem;
    const auto part_at = [&](int part) { return a.schedule.partial(p, unit, row, part); };
    attention::SoftmaxState total{lowest_float, 0};
    for (int part = 0; part < unit.parts; ++part)
      total.row_max = running_max(total.row_max, PlainMemory::load<attention::SoftmaxState>(part_at(part)).row_max);
    alignas(64) float sums[max_value_size];
    for (int part = 0; part < unit.parts; ++part) {
      const auto own = PlainMemory::load<attention::SoftmaxState>(part_at(part));
      const float weight = power_of_two((own.row_max - total.row_max) * p.scoring.rate);
      total.sum += own.sum * weight;
      const Elements values(part_at(part) + 4, DType::f32);
      for (int i = 0; i < p.value_size; i += lanes)
        store(sums + i, (part > 0 ? load(sums + i) : Floats{}) + values.load(i, p.value_size - i) * weight);
    }
    write_row(p, unit, row, attention::finish_row<PlainMemory>(p, unit, row, total, true), sums);
  }
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
