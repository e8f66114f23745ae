#pragma once

// The tiles of decodes, of drafts, and of any sequence that would outlast a fair share are *dealt*, as in stream-K:
// they are laid end to end by cost, head after head, and each *worker* has an equal stretch of that line.

#include "kernels/attention/tiles.hpp"

namespace anywarp::attention {

/// What a sequence brings, for each KV head.
struct Load {
  int tiles;
  int cost;  // Of each, in blocks of keys. The last tile stands for all.
  bool is_dealt;
};

/// All lanes of a `Warp` make each call together.
template <class Memory, class Warp>
class Deal {
 public:
  /// Reads all the lengths. Returns where `sequence` starts on the first head's line.
  AW_SHARED_CODE int survey(const Arguments& a, int sequence) {
    const Problem& p = a.problem;
    const Schedule& s = a.schedule;
    Totals dealt{};
    Totals before{};
    // A second time only if the first finds a whole tile that is too long.
    AW_ROLLED
    for (bool again = true; again;) {
      Totals whole{};
      dealt = before = {};
      AW_ROLLED
      for (int index = Warp::lane(); index < p.sequences; index += Warp::lanes) {
        const Load own = load_of(a, p.sequence<Memory>(index));
        const auto cost = static_cast<int>(lesser<i64>(i64{own.tiles} * own.cost, s.most_cost * p.kv_heads));
        whole.add(own, cost, !own.is_dealt);
        dealt.add(own, cost, own.is_dealt);
        before.add(own, cost, own.is_dealt && index < sequence);
      }
      used_ = Warp::total(dealt.cost);
      whole_tiles_ = lesser(Warp::total(whole.tiles), +s.tiles);
      if (whole_tiles_ == 0 || longest_whole_ < INT32_MAX) break;
      const float fair_share = static_cast<float>(used_ + Warp::total(whole.cost)) * static_cast<float>(p.kv_heads) *
                               reciprocal(static_cast<float>(s.resident));
      longest_whole_ = static_cast<int>(lesser(1.25F * fair_share, 0x1p30F));
      again = -Warp::least(-whole.highest) > longest_whole_;
    }
    divide(a, Warp::total(dealt.tiles), -Warp::least(-dealt.highest));
    return Warp::total(even_cost_ > 0 ? before.tiles * even_cost_ : +before.cost);
  }

  AW_SHARED_CODE Load load_of(const Arguments& a, const Sequence& sequence) const {
    const Schedule& s = a.schedule;
    if (sequence.is_bad()) return {1, 0, false};  // So that a block comes to mark it.
    const int tiles = s.tiles_of(a.problem, sequence);
    const int keys = Schedule::keys_seen(a.problem, sequence.prefix + sequence.tokens - sequence.first_key, 1);
    const int cost = s.start_up + ceil_div(greater(keys, 1), s.block_keys);
    const bool is_few = tiles <= 2;
    if (is_few ? cost <= s.longest_few : cost <= longest_whole_ || tiles > Schedule::max_dealt_tiles)
      return {tiles, cost, false};
    const int most = is_few ? s.most_cost / 2 : s.most_cost / Schedule::max_dealt_tiles;
    return {tiles, even_cost_ > 0 ? +even_cost_ : lesser(cost, most), true};
  }

  AW_SHARED_CODE int line() const { return line_; }
  AW_SHARED_CODE int whole_tiles() const { return whole_tiles_; }
  AW_SHARED_CODE int worker() const { return worker_; }
  AW_SHARED_CODE bool has_more() const { return position_ < end_; }

  /// At the start of a worker's stretch. Returns whether that holds anything.
  AW_SHARED_CODE bool start(const Arguments& a, int worker) {
    enter(a, worker);
    if (!has_more()) leave(a, {});
    return has_more();
  }

  /// At the start of a tile. Returns false if a stretch starts there too.
  AW_SHARED_CODE bool start_within(const Arguments& a, int position) {
    enter(a, position / share_);
    const bool is_later = position > position_;
    position_ = tile_start_ = position;
    return is_later;
  }

  /// The tile that the stretch has reached.
  AW_SHARED_CODE TileIndex find(const Arguments& a) {
    const int head = position_ / line_;
    const int offset = cursor_.seek<Warp>(a.problem.sequences, position_ - head * line_, [&](int sequence) {
      const Load own = load_of(a, a.problem.sequence<Memory>(sequence));
      return own.is_dealt ? own.tiles * own.cost : 0;
    });
    const int last = a.problem.sequences - 1;
    const int cost = greater(load_of(a, a.problem.sequence<Memory>(lesser(cursor_.entry, last))).cost, 1);
    tile_start_ = position_ - offset % cost;
    return {cursor_.entry, offset / cost, head, 0};
  }

  /// This worker's part of that tile, and it moves on. On the line a tile's start-up comes first, and then its keys.
  AW_SHARED_CODE Unit cut(const Arguments& a, Unit unit, int cost) {
    const Schedule& s = a.schedule;
    const int keys_start = tile_start_ + s.start_up;
    const int from = greater(position_, keys_start) - keys_start;
    position_ = lesser(end_, greater(tile_start_ + cost, position_ + 1));
    const int to = position_ - keys_start;
    const int span = cost - s.start_up;
    if (to <= from) unit.rows = 0;
    if (to > from && to - from < span) {
      const int blocks = unit.end_block;
      const float ratio = static_cast<float>(blocks) * reciprocal(static_cast<float>(span));
      const auto block_at = [&](int at) {
        return at == span ? blocks : lesser(static_cast<int>(fused(static_cast<float>(at), ratio, 0.5F)), blocks);
      };
      unit.first_block = block_at(from);
      unit.end_block = block_at(to);
      unit.partial_row = s.partial_row_of(worker_, from == 0);
      // The first part counts them all, and a later one those up to itself.
      const int other_end = (from > 0 ? keys_start : tile_start_ + cost - 1) / share_;
      unit.parts = 1 + (from > 0 ? worker_ - other_end : other_end - worker_);
    }
    if (!has_more())
      leave(a, {{from == 0 ? +unit.parts : 0, unit.head, unit.sequence.first, unit.first_row}, unit.rows});
    return unit;
  }

 private:
  /// Over a lane's sequences.
  struct Totals {
    int tiles, cost, highest;

    AW_SHARED_CODE void add(const Load& own, int own_cost, bool counts) {
      if (!counts || own.tiles == 0) return;
      tiles += own.tiles;
      cost += own_cost;
      highest = greater(highest, +own.cost);
    }
  };

  AW_SHARED_CODE void divide(const Arguments& a, int tiles, int highest) {
    const Schedule& s = a.schedule;
    const int heads = a.problem.kv_heads;
    // Tiles of much the same cost are not split, if they come near to filling their last wave.
    const int least = used_ * heads / s.resident;
    if (i64{ceil_div(tiles * heads, +s.resident)} * highest <= i64{least} + least / 8 + 2 * s.start_up) {
      even_cost_ = highest;
      used_ = tiles * highest;
      share_ = ceil_div(tiles * heads, +s.workers) * highest;
    } else {
      share_ = greater(ceil_div(used_ * heads, +s.workers), 2 * s.start_up);
      // Or each is split alike, if that spares every worker a second start-up and gives none more than that.
      const int parts = lesser(s.workers / greater(tiles * heads, 1), highest / (2 * s.start_up));
      if (parts > 1 && ceil_div(highest, parts) <= share_ + s.start_up) {
        share_ = ceil_div(highest, parts);
        even_cost_ = parts * share_;
        used_ = tiles * even_cost_;
      }
    }
    // Where each head has its own workers, its line is padded to their stretches.
    line_ = s.workers % a.problem.kv_heads == 0 ? share_ * (s.workers / a.problem.kv_heads) : +used_;
  }

  AW_SHARED_CODE void enter(const Arguments& a, int worker) {
    const Divisor& heads = a.problem.kv_heads;
    worker_ = worker;
    position_ = worker * share_;
    const int last_head = line_ > used_ ? position_ / line_ : heads - 1;
    end_ = lesser(position_ + share_, last_head * line_ + used_);
  }

  AW_SHARED_CODE void leave(const Arguments& a, const SplitTile& split) const {
    if constexpr (holds_schedule<Memory>) {
      Memory::hold(split);
    } else if (Warp::lane() == 0) {
      a.schedule.template leave<Memory>(worker_, split);
    }
  }

  int longest_whole_ = INT32_MAX;
  int whole_tiles_ = 0;
  int line_ = 0, used_ = 0;  // One head's length of it, with and without its padding.
  int share_ = 0;
  int even_cost_ = 0;  // What every tile counts as, or 0.
  int worker_ = 0, position_ = 0, end_ = 0;
  int tile_start_ = 0;
  Cursor cursor_;
};

}  // namespace anywarp::attention
