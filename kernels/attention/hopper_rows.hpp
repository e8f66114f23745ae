#pragma once

// A consumer warp's 16 rows on their way in and out. They pass through its own shared memory, since an SM
// makes a request of the L2 only every few clocks, be it for a whole line or for a part of one.

#include "backends/cuda/sm80/gather.hpp"
#include "backends/cuda/sm90/ring.hpp"
#include "kernels/attention/row_scale.hpp"
#include "kernels/attention/softmax.hpp"

namespace anywarp::attention {

/// A warp's atoms side by side are laid out as a warpgroup product's sums are.
template <class Atoms>
AW_DEVICE auto& flat(Atoms& sums) {
  return reinterpret_cast<float(&)[Atoms::registers]>(sums.atom);
}

/// `Softmax::score`, for a kernel that may be built for `plain` scoring alone.
template <bool plain, class Rows, class Scores>
AW_DEVICE void score(const Rows& softmax, const Problem& p, tile::SharedRecord<Unit> record, int index, int block_keys,
                     bool masked, int first_row, Scores& products) {
  if constexpr (!plain) {
    softmax.score(p, record, index, block_keys, masked, 0, products);
  } else if (masked) {
    const Unit unit = record.load();
    AW_UNROLL
    for (int held = 0; held < 2; ++held) {
      const int position = unit.position(p, first_row + products.row(held));
      Rows::hide_outside(visible_keys(p, unit.block(index, block_keys), position), held, products.first_column(),
                         products);
    }
  }
}

/// Converts a warp's 16 bf16 queries to f16 where they lie, at `offset_of(row, chunk)`. `factors` are for a lane's two
/// rows.
template <int head, class OffsetOf>
AW_DEVICE void convert_queries(OffsetOf offset_of, float (&factors)[2]) {
  const int lane = tile::lane_index();
  const auto own = [&](int i) { return offset_of(lane % 16, 2 * i + lane / 16); };
  RowScale scale;
  AW_UNROLL
  for (int i = 0; i < head / 16; ++i) {
    const auto pairs = simt::load_shared<Chunk>(own(i));
    AW_UNROLL
    for (int w = 0; w < 4; ++w) scale.include(pairs.word[w]);
  }
  scale.agree<16>();
  AW_ROLLED
  for (int i = 0; i < head / 16; ++i) {
    auto pairs = simt::load_shared<Chunk>(own(i));
    AW_UNROLL
    for (int w = 0; w < 4; ++w) pairs.word[w] = scale.as_f16(pairs.word[w]);
    simt::store_shared(own(i), pairs);
  }
  AW_UNROLL
  for (int held = 0; held < 2; ++held)
    factors[held] = bit_cast<float>(simt::shuffle(bit_cast<u32>(scale.factor()), lane / 4 + 8 * held));
  __syncwarp();
}

/// Queries that stay in shared memory, as wgmma's A operand, beside an accumulator that leaves no registers for them.
/// Two warpgroups have 64 each, or the same ones if the tile has only 64 `rows`.
template <int head, int rows>
class SharedQueries {
 public:
  static constexpr int bytes = rows * 2 * head;

  AW_DEVICE SharedQueries(int base, int warpgroup) : base_(base), warpgroup_(warpgroup) {}

  static AW_DEVICE int first_row() { return 16 * tile::warp_index() % rows; }

  /// Once this warp's MMAs have read the last ones.
  AW_DEVICE void fetch_queries(const Problem& p, const Unit& unit) const {
    meet();
    if (uniform(unit.live_rows) == 0 || 64 * warpgroup_ >= rows) return;
    sm80::gather_rows<head / 8, 8>(16, unit.query(p, first_row() + tile::lane_index() % 16),
                                   [&](int row, int chunk) { return offset(row, chunk); });
  }

  AW_DEVICE int offset(u32 row, u32 chunk) const {
    return base_ + first_row() * sm90::box_row_bytes + chunk / 8 * stack_bytes + sm90::box_offset(row, chunk % 8);
  }

  /// Once they have landed.
  AW_DEVICE void publish() const {
    sm90::publish_shared_writes();
    meet();
  }

  /// Of the 16 elements from `d` on.
  AW_DEVICE sm90::SharedOperand operand(int d) const {
    return sm90::SharedOperand::at(base_ + 64 * warpgroup_ % rows * sm90::box_row_bytes)
        .advanced(d / 64 * stack_bytes + d % 64 * 2);
  }

 private:
  static constexpr int stack_bytes = rows * sm90::box_row_bytes;

  AW_DEVICE void meet() const {
    rows == 64 ? sm90::wait_at(/*barrier=*/4, 2 * sm90::warpgroup_threads)
               : sm90::wait_at(4 + warpgroup_, sm90::warpgroup_threads);
  }

  int base_;
  int warpgroup_;
};

template <int head>
class WarpRows {
 public:
  static constexpr int bytes = 16 * 2 * head;
  using Queries = u32[head / 16][4];
  using Output = tile::Sums<tile::Atom, 1, head / 8>;

  /// `base` is the first warp's room.
  AW_DEVICE explicit WarpRows(int base) : base_(base + tile::warp_index() * bytes) {}

  AW_DEVICE void fetch_queries(const Problem& p, const Unit& unit) const {
    if (uniform(unit.live_rows) == 0) return;
    const char* own = unit.query(p, first_row() + tile::lane_index() % 16);
    AW_UNROLL
    for (int first = 0; first < 16; first += rows_a_pass) {
      const int row = first + tile::lane_index() / chunks;
      sm90::copy_chunk(offset(row, own_chunk()), sm80::pointer_of_lane(own, row) + 16 * own_chunk());
    }
  }

  /// Once they have landed.
  AW_DEVICE void take_queries(Queries& queries) const {
    AW_UNROLL
    for (int step = 0; step < head / 16; ++step) {
      const Chunk loaded = ptx::ldmatrix_x4<false>(matrix_row(step));
      AW_UNROLL
      for (int r = 0; r < 4; ++r) queries[step][r] = loaded.word[r];
    }
    __syncwarp();
  }

  /// For whole rows, into an output of aligned chunks.
  template <class T>
  AW_DEVICE void store(const Unit& unit, const Output& output, const RowTarget (&targets)[2]) const {
    AW_UNROLL
    for (int step = 0; step < head / 16; ++step) {
      Chunk pairs;
      AW_UNROLL
      for (int r = 0; r < 4; ++r) {
        const float* pair = &output.atom[0][2 * step + r / 2][r % 2 * 2];
        pairs.word[r] = narrow_pair<T>(pair[0] * targets[r % 2].factor, pair[1] * targets[r % 2].factor);
      }
      sm90::store_matrices(matrix_row(step), pairs);
    }
    __syncwarp();
    Chunk halves[16 / rows_a_pass];
    AW_UNROLL
    for (int first = 0; first < 16; first += rows_a_pass)
      halves[first / rows_a_pass] = simt::load_shared<Chunk>(offset(first + tile::lane_index() / chunks, own_chunk()));
    __syncwarp();
    AW_UNROLL
    for (int first = 0; first < 16; first += rows_a_pass) {
      const int row = first + tile::lane_index() / chunks;
      char* to = sm80::pointer_of_lane(targets[first / 8].address, row % 8 * 4) + 16 * own_chunk();
      if (first_row() + row < unit.live_rows) {
        simt::store_global(to, halves[first / rows_a_pass]);
      } else if (first_row() + row < unit.rows) {
        simt::store_global(to, Chunk{});
      }
    }
  }

  static AW_DEVICE int first_row() { return 16 * tile::warp_index(); }
  AW_DEVICE int offset(int row, int chunk) const { return base_ + 16 * (row * chunks + (chunk ^ (row & 7))); }

 private:
  static constexpr int chunks = head / 8, rows_a_pass = 32 / chunks;

  static AW_DEVICE int own_chunk() { return tile::lane_index() % chunks; }
  AW_DEVICE int matrix_row(int step) const {
    return offset(tile::lane_index() % 16, 2 * step + tile::lane_index() / 16);
  }

  int base_;
};

/// For a pair of blocks that have one unit each, and have shared out its keys. Warp w's rows go to the block of rank
/// w % 2, into the room that warps w and w ^ 1 had there for their queries.
template <int head, int warps>
class PairMerge {
 public:
  static constexpr int shared_bytes = warps / 2 * (16 * 32 + 16) + 16;

  AW_DEVICE PairMerge(int rows_base, int base) : rows_base_(rows_base), base_(base) {}

  /// By one thread, before a cluster barrier.
  AW_DEVICE void init() const {
    for (int pair = 0; pair < warps / 2; ++pair) arrived(pair).init(1);
    room().init(warps);
  }

  /// By every warp, once it has taken its queries.
  AW_DEVICE void make_room() const {
    // A warp reads what lands in its neighbour's room. The other block orders that, which racecheck cannot follow.
    if constexpr (sm90::warp_arrivals > 1) sm90::wait_at(/*barrier=*/3, 32 * warps);
    __syncwarp();
    if (tile::lane_index() == 0) room().arrive_in_block(1 - sm90::rank_in_cluster());
  }

  /// Returns whether this warp now has its rows whole.
  template <class Rows, class Output>
  AW_DEVICE bool merge(Rows& softmax, Output& output, float rate) const {
    const int pair = tile::warp_index() / 2;
    const int owner = uniform(tile::warp_index() % 2);
    const int sums = rows_base_ + pair * partial_bytes + 16 * tile::lane_index();
    const int states = base_ + 16 * (32 * pair + tile::lane_index());
    if (owner != sm90::rank_in_cluster()) {
      softmax.settle(output);
      room().wait(0);
      const auto send = [&](int offset, const float* values) {
        sm90::send_floats(sm90::address_in_block(ptx::shared_address(offset), owner), values,
                          sm90::address_in_block(arrived(pair).address, owner));
      };
      const float seen[4] = {softmax.seen(0).row_max, softmax.seen(0).sum, softmax.seen(1).row_max,
                             softmax.seen(1).sum};
      send(states, seen);
      AW_UNROLL
      for (int j = 0; j < head / 8; ++j) send(sums + 512 * j, output.atom[0][j]);
      return false;
    }
    if (tile::lane_index() == 0) arrived(pair).arrive_expecting(partial_bytes + 512);
    arrived(pair).wait(0);
    const auto seen = simt::load_shared<float4>(states);
    const float weights[2] = {softmax.admit(0, {seen.x, seen.y}, rate), softmax.admit(1, {seen.z, seen.w}, rate)};
    softmax.settle(output);
    AW_UNROLL
    for (int j = 0; j < head / 8; ++j) {
      const auto theirs = simt::load_shared<Chunk>(sums + 512 * j);
      AW_UNROLL
      for (int v = 0; v < 4; ++v) output.atom[0][j][v] += element<float>(theirs, v) * weights[v / 2];
    }
    __syncwarp();
    return true;
  }

 private:
  static constexpr int partial_bytes = 16 * 4 * head;

  AW_DEVICE sm90::Barrier arrived(int pair) const { return {ptx::shared_address(base_ + warps / 2 * 512 + 16 * pair)}; }
  AW_DEVICE sm90::Barrier room() const { return arrived(warps / 2); }

  int rows_base_;
  int base_;
};

}  // namespace anywarp::attention
