#pragma once

// How decoding totals its sums, in a fixed order: over a block's warps, over a cluster's blocks, and over the clusters
// that share the keys. Row r goes to the block of rank r % parts, and is stored by the last cluster to finish it.

#include "backends/cuda/sm90/ring.hpp"
#include "kernels/attention/softmax.hpp"
#include "platforms/hopper/warpgroup_tile.hpp"

namespace anywarp::attention {

/// Of a tile.
AW_SHARED_CODE int most_rows(const Problem& p) { return lesser(+DecodeTile::rows, p.tokens * p.group); }

/// How many take part in one tile of rows.
struct Sharers {
  Divisor parts;  // The blocks of a cluster.
  Divisor clusters;

  AW_DEVICE int rank() const { return simt::block_index() % parts; }
  AW_DEVICE int cluster() const { return simt::block_index() / parts % clusters; }
  AW_DEVICE int unit() const { return simt::block_index() / parts / clusters; }
};

/// Counts the clusters that have finished a row, in a workspace that may hold anything. While a launch counts, the
/// word's upper bits are a mark; the last to arrive takes that away again.
class Tally {
 public:
  AW_DEVICE explicit Tally(void* word) : word_(word) {}

  /// By each that will arrive, at any time before.
  AW_DEVICE void open() const {
    const std::uint64_t found = sm90::exchange_if(word_, 0, mark);
    if (found != 0 && found >> 8 != mark >> 8) sm90::exchange_if(word_, found, mark);
  }

  /// By a whole warp. The last of `count` is told so, and may read what the others wrote before they arrived.
  AW_DEVICE bool arrive(int count) const {
    __syncwarp();
    bool is_last = false;
    if (tile::lane_index() == 0) {
      is_last = sm90::count_up(word_) == mark + count - 1;
      if (is_last) simt::store_global(word_, std::uint64_t{0});
    }
    __syncwarp();
    return simt::any_lane(is_last);
  }

 private:
  static constexpr std::uint64_t mark = 0x7fd3a91c5e86b700;  // Its upper half is a NaN that no arithmetic makes.

  void* word_;
};

/// Warp w has `room_bytes` of its own from w · `room_bytes` on, which it no longer needs.
template <class T, int head, int warps, int room_bytes>
class DecodeMerge {
  /// A *letter* is a row's denominator, and from 16 bytes on its weighted values. The padding spreads rows over banks.
  static constexpr int letter_bytes = 16 + 4 * head, row_pitch = letter_bytes + 16;
  static constexpr int inbox = warps * room_bytes;
  static constexpr int barrier = inbox + (DecodeTile::rows + DecodeTile::most_parts - 1) * letter_bytes;
  static_assert(DecodeTile::rows * row_pitch <= room_bytes);

 public:
  static constexpr int end = barrier + 16;

  /// By one thread, before a cluster barrier.
  static AW_DEVICE void init() { arrived().init(1); }

  AW_DEVICE DecodeMerge(const Arguments& a, const Unit& unit, const Sharers& sharers, int warp)
      : a_(a), unit_(unit), sharers_(sharers), warp_(warp) {}

  /// By every warp, before `merge`.
  AW_DEVICE void prepare() const {
    const int row = (warp_ + tile::lane_index() * warps) * sharers_.parts + sharers_.rank();
    if (sharers_.clusters > 1 && row < unit_.rows) tally(row).open();
  }

  /// By every warp. It also stores the rows.
  template <class Rows, class Output>
  AW_DEVICE void merge(const Rows& softmax, Output& output) const {
    AW_UNROLL
    for (int held = 0; held < 2; ++held) {
      if (output.row(held) >= unit_.rows) continue;
      const int letter = warp_ * room_bytes + output.row(held) * row_pitch;
      if (tile::lane_index() % 4 == 0) simt::store_shared(letter, softmax.seen(held));
      output.for_each_pair_in_row(held, [&](int col, float left, float right) {
        simt::store_shared(letter + 16 + 4 * col, FloatPair{left, right});
      });
    }
    sm90::wait_at(/*barrier=*/1, 32 * warps);

    const int parts = sharers_.parts;
    const int rank = sharers_.rank();
    AW_ROLLED
    for (int row = warp_; row < unit_.rows; row += warps) {
      const Total own =
          with<warps>(nothing(), warps, [&](int from) { return in_shared(row * row_pitch + from * room_bytes); });
      parts == 1 ? finish(row, own) : send(row, own);
    }
    const int owned = (unit_.rows - rank + parts - 1) / sharers_.parts;
    if (parts == 1 || warp_ >= owned) return;
    if (simt::thread_index() == 0) arrived().arrive_expecting(owned * parts * letter_bytes);
    arrived().wait(0);
    AW_ROLLED
    for (int first = warp_ * parts; first + rank < unit_.rows; first += warps * parts) {
      finish(first + rank, with<DecodeTile::most_parts>(nothing(), parts, [&](int from) {
               return in_shared(inbox + (first + from) * letter_bytes);
             }));
    }
  }

 private:
  /// Of a lane's four columns.
  struct Total {
    Denominator seen;
    float values[4];
  };

  static AW_DEVICE sm90::Barrier arrived() { return {ptx::shared_address(barrier)}; }
  static AW_DEVICE int column() { return 4 * tile::lane_index() % head; }
  static AW_DEVICE bool has_columns() { return 4 * tile::lane_index() < head; }
  /// In the workspace. It does not depend on the lengths, so that wrong ones cannot make two rows share a tally.
  AW_DEVICE float* partial(int row, int cluster) const {
    const int letter = (sharers_.unit() * most_rows(a_.problem) + row) * sharers_.clusters + cluster;
    return a_.schedule.partials + letter * (letter_bytes / 4);
  }
  AW_DEVICE Tally tally(int row) const { return Tally(partial(row, 0) + 2); }

  static AW_DEVICE Total nothing() { return {{lowest_float, 0}, {}}; }
  static AW_DEVICE Total of(Denominator seen, const Chunk& sums) {
    return {seen, {element<float>(sums, 0), element<float>(sums, 1), element<float>(sums, 2), element<float>(sums, 3)}};
  }
  static AW_DEVICE Total in_shared(int letter) {
    return of(simt::load_shared<Denominator>(letter), simt::load_shared<Chunk>(letter + 16 + 4 * column()));
  }

  /// Adds `count` letters, whose loads are all in flight together.
  template <int most, class Letter>
  AW_DEVICE Total with(const Total& before, int count, Letter letter) const {
    Total letters[most];
    Total all{{before.seen.peak, 0}, {}};
    AW_UNROLL
    for (int i = 0; i < most; ++i) {
      letters[i] = letter(lesser(i, count - 1));
      all.seen.peak = running_max(all.seen.peak, letters[i].seen.peak);
    }
    const auto add = [&](const Total& own) {
      const float weight = power_of_two((own.seen.peak - all.seen.peak) * a_.problem.scoring.rate);
      all.seen.sum += own.seen.sum * weight;
      AW_UNROLL
      for (int c = 0; c < 4; ++c) all.values[c] += own.values[c] * weight;
    };
    add(before);
    AW_UNROLL
    for (int i = 0; i < most; ++i) {
      if (i < count) add(letters[i]);
    }
    return all;
  }

  AW_DEVICE void send(int row, const Total& own) const {
    const int owner = row % sharers_.parts;
    const u32 letter =
        sm90::address_in_block(ptx::shared_address(inbox + (row - owner + sharers_.rank()) * letter_bytes), owner);
    const u32 signal = sm90::address_in_block(arrived().address, owner);
    const float seen[4] = {own.seen.peak, own.seen.sum};
    if (tile::lane_index() == 0) sm90::send_floats(letter, seen, signal);
    if (has_columns()) sm90::send_floats(letter + 16 + 4 * column(), own.values, signal);
  }

  /// For a row with all of this cluster's keys.
  AW_DEVICE void finish(int row, Total all) const {
    if (sharers_.clusters > 1) {
      float* own = partial(row, sharers_.cluster());
      if (tile::lane_index() == 0) simt::store_global(own, all.seen);
      if (has_columns())
        simt::store_global(own + 4 + column(), Chunk{{bit_cast<u32>(all.values[0]), bit_cast<u32>(all.values[1]),
                                                      bit_cast<u32>(all.values[2]), bit_cast<u32>(all.values[3])}});
      if (!tally(row).arrive(sharers_.clusters)) return;
      const float* letters = partial(row, 0);
      all = nothing();
      constexpr int batch = 8;
      AW_ROLLED
      for (int first = 0; first < sharers_.clusters; first += batch) {
        all = with<batch>(all, lesser(+batch, sharers_.clusters - first), [&](int from) {
          const float* letter = letters + (first + from) * (letter_bytes / 4);
          return of(simt::load_global<Denominator>(letter), simt::load_global<Chunk>(letter + 4 + column()));
        });
      }
    }
    const RowTarget target = finish_row<tile::GlobalMemory>(a_.problem, unit_, row, all.seen, tile::lane_index() == 0);
    const float factor = target.factor * Softmax<T, 1>::unlift;
    const auto pair = [&](int c) -> std::uint64_t {
      return narrow_pair<T>(all.values[c] * factor, all.values[c + 1] * factor);
    };
    if (has_columns()) simt::store_global(target.address + 2 * column(), pair(0) | pair(2) << 32);
  }

  const Arguments& a_;
  const Unit& unit_;
  const Sharers& sharers_;
  int warp_;
};

}  // namespace anywarp::attention
