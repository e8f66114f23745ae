#pragma once

// Which units a block takes, from the lengths on the device. Every block works that out for itself, from the lengths
// alone, so nothing is shared and the result's bits are the same on every run.
//
// *Whole* tiles go to the blocks in turn: see bands.hpp. The others are dealt out by cost: see deal.hpp.

#include "kernels/attention/bad_lengths.hpp"
#include "kernels/attention/bands.hpp"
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
/// no workers. Without `may_band`, which spares a register, there is one band.
template <class Memory, class Warp, bool may_deal = true, bool may_band = false>
class Units {
 public:
  Units() = default;
  AW_SHARED_CODE Units(const Arguments& a, int block) : own_(block), whole_units_(a.schedule.units(a.problem)) {
    if (deals(a)) {
      deal_.survey(a, 0);
      whole_units_ = deal_.whole_tiles() * a.problem.kv_heads;
      const int worker = a.schedule.worker_of(block);
      if (worker < a.schedule.workers) deal_.start(a, worker);
    }
    if (has_bands(a) && whole_units_ > a.schedule.blocks)
      bands_ = OwnBands::of(a, cursor_, [&](const Sequence& sequence) { return is_whole(a, sequence); });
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
  using OwnBands = Bands<Memory, Warp>;

  static AW_SHARED_CODE bool has_bands(const Arguments& a) { return may_band && a.schedule.has_bands; }
  static AW_SHARED_CODE bool deals(const Arguments& a) { return may_deal && a.schedule.workers > 0; }
  AW_SHARED_CODE bool has_dealt() const { return may_deal && deal_.has_more(); }
  AW_SHARED_CODE bool has_whole() const { return round_ + own_ < static_cast<u32>(whole_units_); }

  AW_SHARED_CODE bool is_whole(const Arguments& a, const Sequence& sequence) const {
    return !deals(a) || !deal_.load_of(a, sequence).is_dealt;
  }

  AW_SHARED_CODE Unit take(const Arguments& a) {
    // Half of the workers start with what is dealt, so that waiting for memory overlaps the others' arithmetic.
    const bool is_dealt = has_dealt() && (deal_.worker() % 2 == 1 || !has_whole());
    const TileIndex own = is_dealt ? deal_.find(a) : next_whole(a);
    const Unit unit = own.unit<Memory>(a);
    if (!is_dealt) return a.schedule.part_of(a.problem, unit, own.part);
    return deal_.cut(a, unit, deal_.load_of(a, unit.sequence).cost);
  }

  AW_SHARED_CODE TileIndex next_whole(const Arguments& a) {
    const auto index = static_cast<int>(round_ + own_);
    // Tiles come longest first, so each round goes the opposite way to the last.
    round_ += a.schedule.blocks;
    own_ = a.schedule.blocks - 1 - own_;
    if (!deals(a) && !has_bands(a)) return TileIndex::of<Memory, Warp>(a, index, cursor_);
    return (may_band ? bands_ : OwnBands{}).find(a, index, cursor_, [&](const Sequence& sequence) {
      return is_whole(a, sequence);
    });
  }

  u32 round_ = 0;
  int own_ = 0, whole_units_ = 0;
  Cursor cursor_;
  OwnBands bands_;
  Deal<Memory, Warp> deal_;
};

}  // namespace anywarp::attention
