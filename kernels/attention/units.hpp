#pragma once

// Which units a block takes, from the lengths on the device. Every block works that out for itself, from the lengths
// alone, so nothing is shared and the result's bits are the same on every run.
//
// *Whole* tiles go to the blocks in turn, a sequence at a time, so that those which run together meet the same keys in
// the L2. The others are dealt out by cost: see deal.hpp.

#include "kernels/attention/bad_lengths.hpp"
#include "kernels/attention/deal.hpp"

namespace anywarp::attention {

/// For a kernel whose blocks take one unit each, by a whole `Warp`. The first blocks take what each worker's stretch
/// starts with, and then each tile has a block for itself, or for its first part.
template <class Memory, class Warp>
AW_SHARED_CODE Unit only_unit(const Arguments& a, int block) {
  const Schedule& s = a.schedule;
  const bool leads = block < s.workers;
  Cursor cursor;
  TileIndex own{};
  if (!leads) own = TileIndex::of<Memory, Warp>(a, block - s.workers, cursor);
  if (own.sequence >= a.problem.sequences) return {};
  Deal<Memory, Warp> deal;
  int position = 0;
  if (s.workers > 0) position = deal.survey(a, own.sequence) + own.head * deal.line();
  if (leads) {
    if (!deal.start(a, block)) return {};
    own = deal.find(a);
  }
  const Unit unit = own.unit<Memory>(a);
  if (s.workers == 0 || unit.rows == 0) return s.part_of(a.problem, unit, own.part);
  const Load load = deal.load_of(a, unit.sequence);
  if (!load.is_dealt) return unit;
  if (!leads && !deal.start_within(a, position + own.tile * load.cost)) return {};
  return deal.cut(a, unit, load.cost);
}

/// For a persistent kernel. All lanes of a `Warp` make each call together. Without `may_deal`, the schedule must have
/// no workers.
template <class Memory, class Warp, bool may_deal = true>
class Units {
 public:
  Units() = default;
  AW_SHARED_CODE Units(const Arguments& a, int block) : own_(block), whole_units_(a.schedule.units(a.problem)) {
    if (!deals(a)) return;
    deal_.survey(a, 0);
    whole_units_ = deal_.whole_tiles() * a.problem.kv_heads;
    // Backwards, since the first blocks have the longest whole tiles.
    const int worker = a.schedule.blocks - 1 - block;
    if (worker < a.schedule.workers) deal_.start(a, worker);
  }

  /// It has no rows once there are no more.
  AW_SHARED_CODE Unit next(const Arguments& a) {
    AW_ROLLED
    while (has_dealt() || has_whole()) {
      const Unit unit = take(a);
      if (unit.rows > 0) return unit;
      if (unit.sequence.is_bad())
        mark_bad_lengths<Memory>(a.problem, unit.sequence, unit.head, Warp::lane(), Warp::lanes);
    }
    return {};
  }

 private:
  static AW_SHARED_CODE bool deals(const Arguments& a) { return may_deal && a.schedule.workers > 0; }
  AW_SHARED_CODE bool has_dealt() const { return may_deal && deal_.has_more(); }
  AW_SHARED_CODE bool has_whole() const { return round_ + own_ < static_cast<u32>(whole_units_); }

  AW_SHARED_CODE Unit take(const Arguments& a) {
    // Half of the workers start with what is dealt, so that waiting for memory overlaps the others' arithmetic.
    const bool is_dealt = has_dealt() && (deal_.worker() % 2 == 1 || !has_whole());
    const TileIndex own = is_dealt ? deal_.find(a) : next_whole(a);
    const Unit unit = own.unit<Memory>(a);
    if (!is_dealt) return a.schedule.part_of(a.problem, unit, own.part);
    return deal_.cut(a, unit, deal_.load_of(a, unit.sequence).cost);
  }

  AW_SHARED_CODE TileIndex next_whole(const Arguments& a) {
    const Problem& p = a.problem;
    const auto index = static_cast<int>(round_ + own_);
    // Tiles come longest first, so each round goes the opposite way to the last.
    round_ += a.schedule.blocks;
    own_ = a.schedule.blocks - 1 - own_;
    if (!deals(a)) return TileIndex::of<Memory, Warp>(a, index, cursor_);
    const int tile = cursor_.seek<Memory, Warp>(p, index / p.kv_heads, [&](const Sequence& sequence) {
      const Load own = deal_.load_of(a, sequence);
      return own.is_dealt ? 0 : +own.tiles;
    });
    return {cursor_.sequence, tile, index % p.kv_heads, 0};
  }

  u32 round_ = 0;
  int own_ = 0, whole_units_ = 0;
  Cursor cursor_;
  Deal<Memory, Warp> deal_;
};

}  // namespace anywarp::attention
