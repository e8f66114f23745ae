#pragma once

// Which weights each block of Hopper's skinny GEMM streams. A *pair* is a row from each half of a matrix, such as a
// gate and its partner. An *item* is some pairs against one tile of tokens. Every block has as many items, so the live
// tiles, which only the device knows, decide how tall those are.

#include "backends/cuda/sm90/ring.hpp"
#include "kernels/gemm/sm90/run_tiles.hpp"
#include "kernels/gemm/tile/row_tiles.hpp"

namespace anywarp::gemm {

/// A block's items follow one another, through the tiles that it lists.
struct alignas(16) Share {
  static constexpr int tokens = 16, most_pairs = 32, fewest_pairs = 4, most_tiles = 32;

  struct Item {
    int tile, pair;
  };

  int items;
  int first_pair;
  int height;  // In pairs.

  AW_DEVICE Item first_item() const { return {0, first_pair}; }
  AW_DEVICE Item after(const Item& item, int pairs) const {
    return item.pair + height < pairs ? Item{item.tile, item.pair + height} : Item{item.tile + 1, 0};
  }
};

/// Its calls are by the whole block. An *entry* is a group, or one of contiguous rows, and a warp looks at a *strip*
/// of 32 together. It keeps the list at `base`, and the indices at the start of shared memory until the list is made.
template <int base>
class Shares {
  static constexpr int warps = 8, tokens = Share::tokens, most_strips = 128;
  static constexpr int tiles_at = base + sizeof(Share), votes_at = tiles_at + Share::most_tiles * sizeof(Segment);
  /// Those before the first entry and after the last are -1.
  static constexpr int margin = 64, counts_at = 0, indices_at = counts_at + 4 * (most_strips + margin);

 public:
  static constexpr int threads = 32 * warps, end = votes_at + 4 * warps, most_entries = 32 * most_strips;

  static i64 most_tiles(const Operands& op) {
    if (op.row_map == RowMap::masked) return op.batches() * ceil_div<i64>(op.m(), tokens);
    return op.row_map == RowMap::ragged ? tiled::most_ragged_tiles(op, tokens) : op.m();
  }

  Shares(const Operands& op, int blocks)
      : pairs_(static_cast<int>(ceil_div<i64>(op.n(), 2))),
        blocks_(blocks),
        count_(static_cast<int>(op.row_map == RowMap::ragged ? op.matrices() + 1 : op.indices.elements())),
        most_tiles_(static_cast<int>(most_tiles(op))) {}

  AW_SHARED_CODE int pairs() const { return pairs_; }
  AW_SHARED_CODE int blocks() const { return blocks_; }

  static AW_DEVICE Share share() { return simt::load_shared<Share>(base); }
  static AW_DEVICE Segment tile(int index) { return simt::load_shared<Segment>(tiles_at + 16 * index); }

  /// Copies the indices past the L1, so it may also come before PDL's wait. Returns whether they differ from the last
  /// copy, if there is one.
  AW_DEVICE bool read(const IndexVector& indices, bool is_first) const {
    constexpr int together = 2;
    const int wide = indices.wide ? 1 : 0;
    bool differs = is_first;
    AW_ROLLED
    for (int first = simt::thread_index() - margin; first < count_ + margin; first += together * threads) {
      int low[together], high[together] = {};
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        const int* words =
            static_cast<const int*>(indices.data) + (lesser<u32>(first + i * threads, count_ - 1) << wide);
        low[i] = sm90::peek(words);
        if (indices.wide) high[i] = sm90::peek(words + 1);
      }
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        const int entry = first + i * threads;
        const int own = static_cast<u32>(entry) < static_cast<u32>(count_) && high[i] == 0 ? low[i] : -1;
        differs = differs || index(entry) != own;
        simt::store_shared(indices_at + 4 * entry, own);
      }
    }
    const int vote = simt::any_lane(differs) ? 1 : 0;
    if (tile::lane_index() == 0) simt::store_shared(votes_at + 4 * tile::warp_index(), vote);
    simt::barrier();
    return simt::any_lane(simt::load_shared<int>(votes_at + 4 * (tile::lane_index() % warps)) != 0);
  }

  /// After `read`.
  AW_DEVICE void list(const Scheduler& rows) const {
    const int lane = tile::lane_index(), strips = ceil_div(count_, 32);
    // Each lane tries a height.
    const int height = greater(lane + 1, +Share::fewest_pairs), own_cuts = ceil_div(pairs_, height);
    AW_ROLLED
    for (int strip = tile::warp_index(); strip < strips; strip += warps) {
      const int count = sm90::total_of_warp(tiles_of(rows_of(rows, strip)));
      if (lane == 0) simt::store_shared(counts_at + 4 * strip, count);
    }
    simt::barrier();
    const auto counts = simt::load_shared<Chunk>(counts_at + 16 * lane);
    const auto tiles_before = [&](int strip) {
      int own = 0;
      AW_UNROLL
      for (int i = 0; i < 4; ++i) own += 4 * lane + i < strip ? static_cast<int>(counts.word[i]) : 0;
      return sm90::total_of_warp(own);
    };
    const int tiles = lesser(tiles_before(strips), most_tiles_);  // Stale ragged rows may overlap.
    // The least height that gives no block one more item leaves the fewest blocks idle.
    const int own_each = ceil_div(tiles * own_cuts, blocks_);
    const int each = tile::Warp::of_lane(own_each, 31), best = __popc(__ballot_sync(~0U, own_each > each));
    const int cuts = tile::Warp::of_lane(own_cuts, best), first = simt::block_index() * each;
    const int items = lesser(each, tiles * cuts - first), first_tile = first / cuts,
              skipped = first - first_tile * cuts;
    if (simt::thread_index() == best) simt::store_shared(base, Share{items, skipped * height, height});
    AW_ROLLED
    for (int strip = tile::warp_index(); strip < strips && items > 0; strip += warps) {
      int place = tiles_before(strip) - first_tile;
      if (place * cuts >= skipped + items) break;
      if (place + simt::load_shared<int>(counts_at + 4 * strip) <= 0) continue;
      const Segment all = rows_of(rows, strip);
      place += inclusive_scan(tiles_of(all)) - tiles_of(all);
      AW_ROLLED
      for (int own = greater(-place, 0); own < lesser(tiles_of(all), Share::most_tiles - place); ++own) {
        const int row = all.first + own * tokens;
        simt::store_shared(tiles_at + 16 * (place + own),
                           Segment{all.batch, all.matrix, row, lesser(row + tokens, all.end)});
      }
      __syncwarp();
    }
    simt::barrier();
  }

 private:
  static AW_DEVICE int index(int entry) { return simt::load_shared<int>(indices_at + 4 * entry); }
  static AW_DEVICE int tiles_of(const Segment& rows) {
    return static_cast<u32>(rows.end - rows.first + tokens - 1) / tokens;
  }

  /// By a whole warp: the rows that start at each lane's entry. A bad index has none.
  static AW_DEVICE Segment rows_of(const Scheduler& rows, int strip) {
    const int lane = tile::lane_index(), entry = 32 * strip + lane, own = index(entry);
    const auto is_within = [&](int count) { return static_cast<u32>(count) <= static_cast<u32>(rows.m); };
    if (rows.row_map == RowMap::masked) return {entry, entry, 0, is_within(own) ? own : 0};
    if (rows.row_map == RowMap::ragged) {
      const int next = index(entry + 1);
      return is_within(own) && is_within(next) && own < next ? Segment{0, entry, own, next} : Segment{};
    }
    // A run that is longer than a tile is cut at each multiple of one, which the nearest 16 rows on each side decide.
    const auto changes_at = [](int row) { return __ballot_sync(~0U, index(row) != index(row - 1)); };
    const std::uint64_t changes = std::uint64_t{changes_at(entry + tokens)} << 32 | changes_at(entry - tokens);
    const auto near = static_cast<u32>(changes >> (lane + 1));  // This row's is bit 15.
    const u32 later = near >> 16 | 1U << 16;
    const int behind = __clz(near << 16 | 1U << 15), ahead = __popc(later ^ (later - 1));
    const bool is_long = behind + ahead > tokens;
    const bool starts =
        (behind == 0 || (is_long && lane % tokens == 0)) && static_cast<u32>(own) < static_cast<u32>(rows.matrices);
    return {0, own, entry, entry + (!starts ? 0 : is_long ? lesser(ahead, tokens - lane % tokens) : ahead)};
  }

  int pairs_;
  Divisor blocks_;
  int count_;  // Of the indices.
  int most_tiles_;
};

}  // namespace anywarp::gemm
