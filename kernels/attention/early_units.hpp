#pragma once

// A persistent block takes up to 5 µs to find its first unit. So it does that before PDL's wait, from a copy of the
// lengths in shared memory, and again only if they then differ.

#include "backends/tile/early_start.hpp"
#include "backends/tile/shared_tile.hpp"
#include "kernels/attention/units.hpp"
#include "platform.hpp"
#if defined(ANYWARP_OVERLAPS_LAUNCHES)
#include "backends/cuda/sm90/early_memory.hpp"
#endif

namespace anywarp::attention {

#if defined(ANYWARP_OVERLAPS_LAUNCHES)
using sm90::EarlyMemory;
#else
using EarlyMemory = tile::GlobalMemory;
#endif

/// The most whose lengths a block holds. Only Hopper has both PDL and the room.
inline constexpr int most_held_sequences = platform.shared_bytes > 200 * KiB ? 256 : 0;

/// For a kernel with `EarlyUnits`. A batch that is not dealt out finds its units sooner than it could copy its lengths,
/// but a single sequence gains by what it can prefetch.
inline Arguments with_held_lengths(Arguments a) {
  a.problem.has_held_lengths = a.problem.sequences <= (a.schedule.workers > 0 ? most_held_sequences : 1);
  return a;
}

/// Global memory, except that a block keeps the lengths and its worker's SplitTile in shared memory from `base`.
template <int base>
struct HeldMemory : tile::GlobalMemory {
  static constexpr int lengths_at = base + 32, end = lengths_at + 16 * most_held_sequences;

  static AW_DEVICE bool holds_lengths(const Problem& p) { return most_held_sequences > 0 && p.has_held_lengths; }
  static AW_DEVICE Lengths lengths(int index) {
    return bit_cast<Lengths>(simt::load_shared<Chunk>(lengths_at + 16 * index));
  }

  static AW_DEVICE void hold(const SplitTile& split) {
    if (simt::thread_index() > 0) return;
    simt::store_shared(base, split.tile);
    simt::store_shared(base + 16, split.rows);
  }
  static AW_DEVICE SplitTile held() {
    return {simt::load_shared<SplitTile::Tile>(base), simt::load_shared<int>(base + 16)};
  }
};

template <int base>
inline constexpr bool holds_schedule<HeldMemory<base>> = true;

/// As `Units`, for all `warps` of a block together, with shared memory from `base`. Its first `next` does the wait.
template <int base, int warps>
class EarlyUnits {
  static constexpr int votes_at = base;
  using Memory = HeldMemory<votes_at + 16 * ceil_div(warps, 4)>;

 public:
  static constexpr int end = Memory::end;

  EarlyUnits() = default;
  explicit AW_DEVICE EarlyUnits(const Problem& p) : passes_(Memory::holds_lengths(p) ? 2 : 1) {}

  /// `wait(guess)` calls `wait_for_earlier_kernels`, and may first prefetch for that unit, if it has rows.
  template <class Wait>
  AW_DEVICE Unit next(const Arguments& a, Wait wait) {
    Unit unit{};
    bool is_known = false;
    AW_ROLLED
    do {
      if (passes_ > 0) {
        const bool is_early = --passes_ > 0;
        if (!is_early) wait(unit);
        // Bad lengths have their rows marked, which must not happen on a guess.
        const bool objects = Memory::holds_lengths(a.problem) && copy_lengths(a.problem, is_early);
        if (is_early ? objects : is_known && !objects) continue;
        units_ = {a, simt::block_index()};
      }
      unit = units_.next(a);
      is_known = true;
    } while (passes_ > 0);
    if (const int worker = a.schedule.worker_of(simt::block_index());
        unit.rows == 0 && worker < a.schedule.workers && simt::thread_index() == 0)
      a.schedule.template leave<Memory>(worker, Memory::held());
    return unit;
  }

 private:
  /// Returns whether any is out of range, if it `is_early`, or else whether any differs from the last copy.
  static AW_DEVICE bool copy_lengths(const Problem& p, bool is_early) {
    simt::barrier();
    bool objects = false;
    AW_ROLLED
    for (int index = simt::thread_index(); index < p.sequences; index += 32 * warps) {
      const Lengths own = p.lengths<EarlyMemory>(index);
      objects |= is_early ? !p.in_range(own) : own != Memory::lengths(index);
      simt::store_shared(Memory::lengths_at + 16 * index, bit_cast<Chunk>(own));
    }
    const int vote = simt::any_lane(objects) ? 1 : 0;
    if (tile::lane_index() == 0) simt::store_shared(votes_at + 4 * tile::warp_index(), vote);
    simt::barrier();
    return simt::any_lane(simt::load_shared<int>(votes_at + 4 * (tile::lane_index() % warps)) != 0);
  }

  Units<Memory, tile::Warp> units_;
  int passes_ = 0;  // Still to come: one before the wait, and one after it.
};

}  // namespace anywarp::attention
