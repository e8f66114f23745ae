#pragma once

// How decoding merges its partial results, in a fixed order: over a block's warps, over a cluster's blocks, and over
// all that share the keys. Row r goes to the block of rank r % parts, and is stored by the last of those to finish it.

#include "backends/cuda/sm90/ring.hpp"
#include "kernels/attention/hopper_sharers.hpp"
#include "kernels/attention/hopper_tally.hpp"
#include "kernels/attention/sm80_decode_rows.hpp"
#include "platforms/hopper/warpgroup_tile.hpp"

namespace anywarp::attention {

/// Of a tile.
AW_SHARED_CODE int most_rows(const Problem& p) { return lesser(+DecodeTile::rows, p.tokens * p.group); }

/// Its arguments are those of DecodeRows.
template <int head, bool clustered, int warps, int room_bytes>
class DecodeMerge {
  using Rows = DecodeRows<head, warps, room_bytes>;
  using Total = typename Rows::Total;
  static constexpr int partial_bytes = Rows::partial_bytes, chunks = Rows::chunks;
  static constexpr int received = warps * room_bytes;
  static constexpr int barrier =
      received + (clustered ? DecodeTile::rows + DecodeTile::most_parts - 1 : 0) * partial_bytes;

 public:
  static constexpr int end = barrier + 16;

  /// By one thread, before a cluster barrier.
  static AW_DEVICE void init() { arrived().init(1); }

  AW_DEVICE DecodeMerge(const Arguments& a, const Unit& unit, const Sharers& sharers, int warp)
      : a_(a), unit_(unit), sharers_(sharers), warp_(warp) {}

  /// By every warp, before `merge`.
  AW_DEVICE void prepare() const {
    const int row = (warp_ + tile::lane_index() * warps) * sharers_.own_parts() + sharers_.rank();
    if (members() > 1 && row < unit_.rows) tally(row).open();
  }

  /// By every warp. It also stores the rows.
  template <class Warp>
  AW_DEVICE void merge(Warp& results) const {
    Rows::share(results, warp_, unit_.rows);
    sm90::wait_at(/*barrier=*/1, 32 * warps);

    const int parts = clustered ? sharers_.own_parts() : 1;
    const int rank = sharers_.rank();
    AW_ROLLED
    for (int row = warp_; row < unit_.rows; row += warps) {
      const Total own = Rows::total(row, rate());
      parts == 1 ? finish(row, own) : send(row, own);
    }
    const int owned = (unit_.rows - rank + parts - 1) / sharers_.parts;
    if (parts == 1 || warp_ >= owned) return;
    if (simt::thread_index() == 0) arrived().arrive_expecting(owned * parts * partial_bytes);
    arrived().wait(0);
    AW_ROLLED
    for (int first = warp_ * parts; first + rank < unit_.rows; first += warps * parts) {
      Total all;
      all.template merge<DecodeTile::most_parts>(
          parts, rate(), [&](int from) { return Rows::in_shared(received + (first + from) * partial_bytes); });
      finish(first + rank, all);
    }
  }

 private:
  static AW_DEVICE sm90::Barrier arrived() { return {ptx::shared_address(barrier)}; }
  /// In the workspace. It does not depend on the lengths, so that wrong ones cannot make two rows share a tally.
  AW_DEVICE float* partial(int row, int member) const {
    const int index = (sharers_.unit() * most_rows(a_.problem) + row) * sharers_.members() + member;
    return a_.schedule.partials + index * (partial_bytes / 4);
  }
  AW_DEVICE Tally tally(int row) const { return Tally(partial(row, 0) + 2); }

  AW_DEVICE int members() const { return sharers_.busy_members(ceil_div(unit_.end_block, warps)); }
  AW_DEVICE float rate() const { return a_.problem.scoring.rate; }

  static AW_DEVICE Total in_workspace(const float* floats) {
    Total own{simt::load_global<SoftmaxState>(floats)};
    AW_UNROLL
    for (int c = 0; c < chunks; ++c) own.set_chunk(c, simt::load_global<Chunk>(floats + 4 + Rows::column(c)));
    return own;
  }

  AW_DEVICE void send(int row, const Total& own) const {
    const int owner = row % sharers_.parts;
    const u32 place =
        sm90::address_in_block(ptx::shared_address(received + (row - owner + sharers_.rank()) * partial_bytes), owner);
    const u32 signal = sm90::address_in_block(arrived().address, owner);
    const float state[4] = {own.state.row_max, own.state.sum};
    if (tile::lane_index() == 0) sm90::send_floats(place, state, signal);
    AW_UNROLL
    for (int c = 0; c < chunks; ++c) {
      if (Rows::has_columns()) sm90::send_floats(place + 16 + 4 * Rows::column(c), own.values + 4 * c, signal);
    }
  }

  /// For a row with all of this cluster's keys. Without clusters, parts are left to the second launch.
  AW_DEVICE void finish(int row, Total all) const {
    const Problem& p = a_.problem;
    if (clustered ? members() > 1 : unit_.parts > 1) {
      Rows::store_part(clustered ? partial(row, sharers_.member()) : a_.schedule.partial(p, unit_, row), all);
      if (!clustered || !tally(row).arrive(members())) return;
      const float* first = partial(row, 0);
      all = {};
      all.merge_many(members(), rate(), [&](int from) { return in_workspace(first + from * (partial_bytes / 4)); });
    }
    Rows::store_result(p, unit_, row, all);
  }

  const Arguments& a_;
  const Unit& unit_;
  const Sharers& sharers_;
  int warp_;
};

}  // namespace anywarp::attention
